"""The generator path against a stand-in for the tool."""

import json
import os
from contextlib import closing
from pathlib import Path

import onnx
import pytest

from pytest_qnnval import Model
from pytest_qnnval.artifacts.manifest import read_manifest
from pytest_qnnval.errors import UsageError
from testbed import loops, models
from tests.environment import DIGIT_INPUTS, DIGITS
from tests.standin.models import quantized_difference
from tests.standin.sdk import BUILD_TOOLS, HOST, PYTHON_FOLDER, local_phone, make_sdk, model_library

OWN_CACHE = 'cache_dir = "cache"'


@pytest.fixture
def sdk(tmp_path, monkeypatch):
    root = make_sdk(tmp_path / "sdk", tools=BUILD_TOOLS)
    for name in ("ModelDlc", "HtpProfilingReader", "HtpMcpProfilingReader", "HtpMcpNetRunExtensions"):
        (root / f"lib/{HOST}/libQnn{name}.so").touch()
    (root / f"lib/{HOST}/libQnnHtpMcp.so").symlink_to("libQnnHtp.so")
    (root / "lib/hexagon-v68/unsigned").mkdir(parents=True)
    (root / "lib/hexagon-v68/unsigned/libQnnHtpMcpV68.elf").touch()
    monkeypatch.setenv("STANDIN_JOURNAL", str(tmp_path / "journal"))
    monkeypatch.setenv("PATH", f"{PYTHON_FOLDER}:{os.environ['PATH']}")
    return root


@pytest.fixture
def tiny(sdk):
    return quantized_difference("tiny.onnx", {"y": "quantized"})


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


def test_a_model_library_whose_graph_has_another_name(bench, sdk, tiny, tmp_path):
    model_library("libdigits.so", tiny, "another name")
    Path("libops.so").touch()
    qnn = bench(OWN_CACHE, sdk=sdk)
    binary = qnn.build(Model("libdigits.so", op_packages=["libops.so:Provider"]), p=6, layers=False)
    first, second = calls()
    assert first["config"]["graphs"][0]["graph_names"] == ["digits"]
    assert second["config"]["graphs"][0]["graph_names"] == list(read_manifest(binary.path).graphs) == ["another name"]
    assert (second["model"], second["op_packages"]) == (f"{tmp_path}/libdigits.so", f"{tmp_path}/libops.so:Provider")
    with pytest.raises(UsageError, match="would be ignored"):
        qnn.build(Model("libdigits.so", htp_config=write_config()), layers=False)


def test_an_unknown_key_is_an_error(bench, sdk):
    with pytest.raises(UsageError, match="Unknown Key: graph_configs_extra"):
        bench(OWN_CACHE, sdk=sdk).build(Model(DIGITS, htp_config=write_config(graph_configs_extra={})), layers=False)


def test_several_model_libraries_reveal_their_names_in_turn(bench, sdk, tiny):
    libraries = [model_library("libone.so", tiny, "one"), model_library("libtwo.so", tiny, "second")]
    binary = bench(OWN_CACHE, sdk=sdk).build(Model(libraries), p=6, layers=False)
    assert list(read_manifest(binary.path).graphs) == ["one", "second"]
    assert sorted(calls()[-1]["config"]["graphs"][0]["graph_names"]) == ["one", "second"]


def test_a_layer_that_the_generator_leaves_unexposed_is_an_error(bench, sdk, tiny):
    model = Model(model_library("libtiny.so", tiny, "tiny"))
    with pytest.raises(UsageError, match="did not expose diference"):
        bench(OWN_CACHE, sdk=sdk).build(model, layers=["difference", "diference"])


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("STANDIN_OLD", "P", r'cannot set P=6 \(finalizeConfig unsupported\).*compiler = "builtin"'),
        ("STANDIN_OLD", "DLCs", r'cannot open the DLC that onnxruntime-qnn .* wrote for tiny.*compiler = "builtin"'),
        ("STANDIN_SAYS", "dlbc weights unsupported", "does not take a setting.*dlbc weights unsupported"),
        ("STANDIN_SAYS", "Error invalid Option: x", "does not take a setting.*invalid Option: x"),
    ],
)
def test_what_the_generator_cannot_do_counts_against_no_p(bench, sdk, tiny, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(UsageError, match=message):
        bench(sdk=sdk).build(tiny, p=6, layers=False)


def test_the_backends_own_complaints_are_no_dropped_setting(bench, sdk, tiny, monkeypatch):
    monkeypatch.setenv("STANDIN_SAYS", " <E> this tiling is not supported")
    assert read_manifest(bench(sdk=sdk).build(tiny, p=8, layers=False).path).options.p == 8


def test_a_value_of_the_wrong_type_is_the_configs_fault(bench, sdk, tiny):
    Path("htp.json").write_text('{"graphs": [{"graph_names": ["tiny"], "dlbc": "yes"}]}')
    with pytest.raises(UsageError, match=r"htp\.json.*graphs/0/dlbc"):
        bench(sdk=sdk).build(Model(tiny, htp_config="htp.json"), layers=False)


def test_the_compiler_can_be_chosen(bench, sdk, tiny):
    def built_by(compiler, sdk, **options):
        with closing((qnn := bench(f'compiler = "{compiler}"', sdk=sdk)).test_run):
            return read_manifest(qnn.build(Model(tiny, **options), layers=False).path).compiler

    assert [built_by("generator", sdk), built_by("builtin", sdk)] == ["qnn-context-binary-generator", "builtin"]
    assert len(calls()) == 1
    with pytest.raises(UsageError, match=r'compiler = "generator".* has no qnn-context-binary-generator'):
        built_by("generator", None)
    Path("libops.so").touch()
    with pytest.raises(UsageError, match=r'cannot honour op packages.*Remove compiler = "builtin"'):
        built_by("builtin", sdk, op_packages=["libops.so:Provider"])
    with pytest.raises(UsageError, match="compiler"):
        built_by("gcc", sdk)


def test_fewer_hvx_threads_than_asked_for_are_reported(emulator):
    emulator.build(Model(quantized_difference("tiny.onnx", {"y": "quantized"}), hvx_threads=64), layers=False)
    assert any("hvx_threads is 64, but the binary states 4" in line for line in emulator.progress)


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


def test_several_onnx_files_of_one_folder_go_by_their_files_names(bench, sdk, tmp_path):
    qnn = bench(OWN_CACHE, sdk=sdk)
    files = loops.prefill_and_decode(tmp_path / "net")
    onnx.save(onnx.load(files[1]), files[1], save_as_external_data=True, location="decode.data", size_threshold=1024)
    binary = qnn.build(Model(files), layers=False)
    assert qnn.run_loop(binary, loops.decoding(2)).shape == (1, loops.WIDTH)
    inputs = {"prefill": loops.start(4), "decode": loops.start()}
    result = qnn.assert_close(binary, inputs=inputs, graph="decode", layers=False, min_sqnr_db=40)
    assert (result.binary.compiler, result.binary.shapes) == ("qnn-context-binary-generator", ("state 1x32",))


@pytest.mark.parametrize("runner", ["builtin", "net-run"])
def test_several_graphs_in_one_binary(bench, digits, tmp_path, runner):
    qnn = bench(local_phone(tmp_path) if runner == "net-run" else None)
    binary = qnn.build(Model([models.float_cnn("other.onnx"), DIGITS], inputs=DIGIT_INPUTS), p=6)
    with pytest.raises(UsageError, match="holds 2 graphs"):
        qnn.run(binary)
    binary.graph = "digits"
    assert "15 of 15 layers" in qnn.assert_bit_accurate(binary).summary
