"""The net-run runner against stand-in tools on the real backend."""

import json
import re
import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from shlex import quote

import numpy as np
import pytest

from pytest_qnnval import Binary, Model
from pytest_qnnval.errors import CheckFailed, InfrastructureError, UsageError
from pytest_qnnval.host.digests import file_digest
from testbed import models
from testbed.bench import Intercept, executor_of
from testbed.rigs.boards import table
from tests.harness import QUICK
from tests.standin.models import compiled_by_onnx_runtime, quantized_difference
from tests.standin.sdk import HOST, PYTHON_FOLDER, disguise, local_phone, make_sdk


def test_on_hardware_it_is_the_default_and_gets_the_devices_settings(bench, digits, tmp_path):
    env = {"STANDIN_JOURNAL": tmp_path / "journal", "ADSP_LIBRARY_PATH": "/mine", "MODE": "a b"}
    qnn = bench(
        "require_hardware = true\n" + local_phone(tmp_path, env, perf_profile="Burst", device_id=1, pd_session="signed")
    )
    result = qnn.assert_latency(qnn.build(digits), median_ms=500, plan=QUICK)
    assert (qnn.device.emulated, result.source, result.setup.runner) == (False, "measured", "net-run")
    seen = json.loads(Path("journal").read_text())
    cores = [{"core_id": 0, "perf_profile": "burst"}]
    device = {"soc_model": 52, "dsp_arch": "v73", "device_id": 1, "pd_session": "signed", "cores": cores}
    assert seen["config"] == {"devices": [device]}
    assert seen["wrapper"]["shared_library_path"].endswith("aarch64-android/libQnnHtpNetRunExtensions.so")
    assert (seen["use_native_input_files"], seen["use_native_output_files"], seen["env"]["MODE"]) == (True, True, "a b")
    assert re.search(r"hexagon-v73/unsigned;.*;/mine;/vendor/dsp/cdsp", seen["env"]["CDSP1_LIBRARY_PATH"])
    assert "/vendor/lib64" in seen["env"]["LD_LIBRARY_PATH"]


def test_the_hosts_viewer_serves_a_target_without_one(bench, digits, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{PYTHON_FOLDER}:/usr/bin:/bin")
    qnn = bench(local_phone(tmp_path))
    (tmp_path / "sdk/bin/aarch64-android/qnn-profile-viewer").unlink()
    assert qnn.measure(qnn.build(digits), plan={"launches": 6, "samples": 4}).median_ms > 0


def test_the_runtime_on_the_board(bench, digits, tmp_path):
    sdk = make_sdk(tmp_path / "sdk")
    env = {"PATH": f"{sdk}/bin/{HOST}:{PYTHON_FOLDER}", "LD_LIBRARY_PATH": f"{sdk}/lib/{HOST}"}
    keys = {"transport": "local", "soc": 52, "runtime": "board", "runner": "net-run"}
    qnn = bench(
        table("old", env=env, **keys) + table("new", env={**env, "STANDIN_VERSION": "v2.51.0.1"}, **keys), "old"
    )
    with pytest.raises(UsageError, match=r"newer than the runtime 2\.25\.0"):
        qnn.run(binary := qnn.build(digits))
    qnn.test_run.close()
    assert bench(device="new").run(binary)[0]["logits"].argmax() == 2


def test_a_release_gate_fails_what_is_hollow(bench, digits, tmp_path):
    qnn = bench("require_hardware = true\n" + local_phone(tmp_path))
    assert qnn.assert_bit_accurate(qnn.build(digits, p=6))
    with pytest.raises(CheckFailed, match="not judged"):
        qnn.assert_bit_accurate(qnn.build(digits, p=0))
    with pytest.raises(CheckFailed, match="ignore their inputs"):
        qnn.assert_bit_accurate(qnn.build(models.ignores_its_input("m.onnx"), p=6), inputs="random")


def test_the_configured_soc_is_held_to_the_reported_one(bench, digits, tmp_path):
    devices = local_phone(tmp_path)
    disguise(tmp_path / "disguise", soc="SM8650")
    with pytest.raises(UsageError, match="configured as SA8650, but it reports SM8650"):
        bench(devices).build(digits)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("missing", InfrastructureError, "logits is missing"),
        ("short", InfrastructureError, "39 bytes, not 40"),
        ("stops early", InfrastructureError, "after 3 of 4 inferences"),
        ("say:SSR detected 1007", CheckFailed, "the DSP crashed"),
        ("say:No space left on device", InfrastructureError, "work folder is full"),
        ("say:Failed to find available PD", UsageError, "partial twins"),
    ],
)
def test_faults_of_the_candidates_run(bench, digits, tmp_path, fault, error, message):
    plain = bench()
    binary = plain.build(digits, p=6, layers=False)
    plain.test_run.close()
    qnn = bench(local_phone(tmp_path, {"STANDIN_FAULT": fault, "STANDIN_VICTIM": file_digest(binary.path)}))
    with pytest.raises(error, match=message):
        qnn.assert_bit_accurate(binary, layers=False)


def test_op_packages_go_by_target(bench, digits, tmp_path):
    for name in ("x86.so", "arm.so", "dsp.so"):
        Path(name).write_text(name)
    written = ["x86.so:Provider", "arm.so:Provider:CPU", "dsp.so:Provider:HTP"]
    qnn = bench(local_phone(tmp_path, {"STANDIN_JOURNAL": tmp_path / "journal"}))
    binary = qnn.build(digits)
    binary.recipe = replace(binary.recipe, model=Model(digits.path, op_packages=written))
    qnn.run(binary)
    seen = json.loads(Path("journal").read_text())
    assert seen["op_packages"] == "arm.so:Provider:CPU,dsp.so:Provider:HTP"
    assert str(tmp_path) in seen["env"]["ADSP_LIBRARY_PATH"].split(";")


def test_the_builtin_runner_drops_no_setting(bench, digits):
    qnn = bench(table("a", transport="local", soc=52, device_id=1), plugin=Intercept())
    with pytest.raises(UsageError, match="cannot honour device_id"):
        qnn.run(qnn.build(digits))


def test_a_soak_has_its_output_folder(bench, digits, tmp_path):
    qnn = bench(local_phone(tmp_path))
    result = qnn.measure(qnn.build(digits, layers=False), soak_s=0.05, plan={"launches": 6, "samples": 4})
    assert (result.soak_s, result.median_ms > 0) == (0.05, True)


def test_a_binary_of_onnx_runtime_has_slashes_in_its_names(bench, tmp_path):
    source = quantized_difference("m.onnx", outputs={"logits.f/x": "float", "/head/Relu:0": "quantized"})
    binary = Binary(compiled_by_onnx_runtime(source), inputs="random")
    emulator = bench()
    expected = emulator.run(binary)
    emulator.test_run.close()
    qnn = bench(local_phone(tmp_path))
    np.testing.assert_equal(qnn.run(binary), expected)
    assert set(expected[0]) == {"logits.f/x", "/head/Relu:0"}
    assert executor_of(qnn, binary).warnings == []


@pytest.mark.parametrize(
    ("version", "fault", "refusal"),
    [
        ("unstated", "", None),
        ("v2.51.0.1", "", "ran in asynchronous mode"),
        ("unstated", "states no mode", "does not state its execution mode"),
    ],
)
def test_only_synchronous_timings_are_believed(bench, digits, tmp_path, version, fault, refusal):
    sdk = make_sdk(tmp_path / "sdk")
    env = {"PATH": f"{sdk}/bin/{HOST}:{PYTHON_FOLDER}", "LD_LIBRARY_PATH": f"{sdk}/lib/{HOST}"}
    env |= {"STANDIN_ASYNCHRONOUS": "1", "STANDIN_VERSION": version, "STANDIN_FAULT": fault}
    qnn = bench(table("a", transport="local", soc=52, runtime="board", runner="net-run", latency="measured", env=env))
    binary = qnn.build(digits, layers=False)
    with pytest.raises(InfrastructureError, match=refusal) if refusal else nullcontext():
        assert qnn.measure(binary, plan={"launches": 6, "samples": 4}).median_ms > 0


def test_a_perf_profile_that_the_tool_replaces_is_refused(bench, digits, tmp_path):
    qnn = bench(local_phone(tmp_path, perf_profile="extreme_power_saver"))
    with pytest.raises(UsageError, match="Invalid perf_profile extreme_power_saver"):
        qnn.run(qnn.build(digits, layers=False))


def test_the_targets_own_tools_never_get_our_libraries(bench, digits, tmp_path):
    qnn = bench(local_phone(tmp_path))
    unlinkable = 'case $LD_LIBRARY_PATH in *aarch64-android*) echo "$0" >>{log};; esac; exec {tool} "$@"'
    tools = ("cat", "mkdir", "grep", "find", "sha256sum", "head", "tail", "wc", "rm")
    log = tmp_path / "under our libraries"
    disguise(tmp_path / "disguise", **{t: unlinkable.format(log=quote(str(log)), tool=shutil.which(t)) for t in tools})
    assert qnn.run(binary := qnn.build(digits, layers=False))[0]["logits"].argmax() == 2
    assert qnn.measure(binary, plan={"launches": 6, "samples": 4}).median_ms > 0
    assert not log.exists()
