"""The generator path, against a stand-in that follows the vendor's pages, and against a real SDK where there is one."""

import json
import os
import shutil
from pathlib import Path

import pytest

from pytest_qnnval import Model
from pytest_qnnval.artifacts.manifest import read_manifest
from pytest_qnnval.compile.conversion import Fitting, whole_dlc
from pytest_qnnval.errors import UsageError
from pytest_qnnval.host.cache import Cache
from testbed import models
from tests.environment import DIGIT_INPUTS, DIGITS
from tests.standin.sdk import HOST, PYTHON_FOLDER, local_phone, make_sdk

REAL_SDK = os.environ.get("QNN_SDK_ROOT")
OWN_CACHE = 'cache_dir = "cache"'


@pytest.fixture
def sdk(tmp_path, monkeypatch):
    tools = {"qnn-context-binary-generator": "generator.generate", "qnn-profile-viewer": "generator.view_estimates"}
    root = make_sdk(tmp_path / "sdk", tools=tools)
    for name in ("ModelDlc", "HtpProfilingReader", "HtpMcpProfilingReader", "HtpMcpNetRunExtensions"):
        (root / f"lib/{HOST}/libQnn{name}.so").touch()
    (root / f"lib/{HOST}/libQnnHtpMcp.so").symlink_to("libQnnHtp.so")
    (root / "lib/hexagon-v68/unsigned").mkdir(parents=True)
    (root / "lib/hexagon-v68/unsigned/libQnnHtpMcpV68.elf").touch()
    monkeypatch.setenv("STANDIN_JOURNAL", str(tmp_path / "journal"))
    monkeypatch.setenv("PATH", f"{PYTHON_FOLDER}:{os.environ['PATH']}")
    return root


def calls():
    return [json.loads(line) for line in Path("journal").read_text().splitlines()]


def write_config(**extra):
    graph = {"graph_names": ["digits"], "O": 3, "vtcm_mb": 4, "dlbc": 0}
    Path("htp.json").write_text(json.dumps({"graphs": [graph], "devices": [{"soc_id": 52}], **extra}))
    return "htp.json"


def test_onnx_with_a_users_config(bench, sdk):
    qnn = bench(OWN_CACHE, sdk=sdk)
    model = Model(DIGITS, inputs=DIGIT_INPUTS, htp_config=write_config(context={"weight_sharing_enabled": True}))
    result = qnn.assert_bit_accurate(qnn.build(model, p=6))
    assert (result.binary.compiler, result.layers_total, result.binary.vtcm_mb) == (
        "qnn-context-binary-generator",
        15,
        4,
    )
    assert result.binary.estimate.cycles > 0
    twin = next(call for call in calls() if call["enable_intermediate_outputs"])
    assert twin["model"].endswith("libQnnModelDlc.so")
    assert twin["wrapper"]["backend_extensions"]["shared_library_path"].endswith("libQnnHtpNetRunExtensions.so")
    graph = {"graph_names": [result.binary.graph], "O": 3, "vtcm_mb": 4, "dlbc": 0, "finalize_config": {"P": 6}}
    devices = [{"soc_id": 52, "dsp_arch": "v73"}]
    assert twin["config"] == {"graphs": [graph], "devices": devices, "context": {"weight_sharing_enabled": True}}
    qnn.build(model, layers="/block1/Add")
    assert calls()[-1]["set_output_tensors"] == f"{result.binary.graph}:_block1_Relu_1_output_0_QuantizeLinear"


def test_a_model_library_whose_graph_has_another_name(bench, sdk, tmp_path):
    shutil.copy(whole_dlc(DIGITS, Fitting(52), Cache(tmp_path), 60)[0], "libdigits.so")
    Path("libops.so").touch()
    qnn = bench(OWN_CACHE, sdk=sdk)
    binary = qnn.build(Model("libdigits.so", op_packages=["libops.so:Provider"]), p=6, layers=False)
    first, second = calls()
    assert first["config"]["graphs"][0]["graph_names"] == ["digits"]
    assert second["config"]["graphs"][0]["graph_names"] == list(read_manifest(binary.path).graphs)
    assert (second["model"], second["op_packages"]) == (f"{tmp_path}/libdigits.so", f"{tmp_path}/libops.so:Provider")
    with pytest.raises(UsageError, match="would be ignored"):
        qnn.build(Model("libdigits.so", htp_config=write_config()), layers=False)


def test_an_unknown_key_is_an_error(bench, sdk):
    with pytest.raises(UsageError, match="Unknown Key = graph_configs_extra"):
        bench(OWN_CACHE, sdk=sdk).build(Model(DIGITS, htp_config=write_config(graph_configs_extra={})), layers=False)


def test_mcp(qnnval, sdk):
    Path("devices.toml").write_text(OWN_CACHE)
    Path("graph_prepare.conf").write_text('{"graphs": [{"graph_names": ["digits"], "O": 3}]}')
    extensions = {"shared_library_path": "libQnnHtpMcpNetRunExtensions.so", "config_file_path": "graph_prepare.conf"}
    Path("graph_prepare.json").write_text(json.dumps({"backend_extensions": extensions}))
    command = ["build", DIGITS, "-o", "m.bin", "--p", 1, "--htp-config", "graph_prepare.json"]
    assert "cannot honour the MCP backend" in qnnval(*command).refusal()
    assert "core 1:" in qnnval(*command, "--sdk", sdk).out
    (call,) = calls()
    assert (Path(call["backend"]).name, call["config_file"]) == ("libQnnHtpMcp.so", "graph_prepare.json")
    assert {"network.elf", "graph_prepare.conf"} <= set(call["files"])
    assert (list(call["config"]), call["config"]["graphs"][0]["finalize_config"]) == (["graphs"], {"P": 1})


@pytest.mark.parametrize("runner", ["builtin", "net-run"])
def test_several_graphs_in_one_binary(bench, digits, tmp_path, runner):
    qnn = bench(local_phone(tmp_path) if runner == "net-run" else None)
    binary = qnn.build(Model([models.float_cnn("other.onnx"), DIGITS], inputs=DIGIT_INPUTS), p=6)
    with pytest.raises(UsageError, match="holds 2 graphs"):
        qnn.run(binary)
    binary.graph = "digits"
    assert "15 of 15 layers" in qnn.assert_bit_accurate(binary).summary


@pytest.mark.skipif(
    not (REAL_SDK and Path(REAL_SDK, "bin", HOST, "qnn-context-binary-generator").exists()),
    reason="QNN_SDK_ROOT does not name an SDK with qnn-context-binary-generator",
)
def test_a_real_sdk(bench, digits):
    qnn = bench(OWN_CACHE, sdk=REAL_SDK)
    result = qnn.assert_bit_accurate(qnn.build(digits, p=6))
    assert (result.binary.compiler, result.layers_compared >= 10) == ("qnn-context-binary-generator", True)
