"""The net-run runner against stand-in tools on the real backend, and the stand-ins against the real tools' output."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import Model
from pytest_qnnval.errors import CheckFailed, InfrastructureError, UsageError
from pytest_qnnval.host.digests import file_digest
from testbed import models
from testbed.bench import Intercept
from testbed.rigs.boards import table
from tests.environment import sample
from tests.harness import QUICK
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


def test_the_stand_ins_behave_like_the_real_tools(tmp_path, digits):
    sdk = make_sdk(tmp_path / "sdk")
    env = {"PATH": f"{sdk}/bin/{HOST}:{PYTHON_FOLDER}:/usr/bin:/bin", "LD_LIBRARY_PATH": f"{sdk}/lib/{HOST}"}
    shutil.copy(sample("context_binary/litert_simple_model.bin"), "simple.bin")
    for name, values in {"x": [1, 2], "y": [10, 20], "half": [1], "double": [1] * 4}.items():
        np.array(values, "f").tofile(f"{name}.raw")
    lists = {
        "list": "x.raw y.raw\n" * 2,
        "short": "x.raw half.raw",
        "long": "x.raw double.raw",
        "missing": "x.raw nope.raw",
    }
    for name, text in {
        **lists,
        "few": "x.raw",
        "names": "a:=x.raw b:=y.raw",
        "empty": "",
        "crlf": "x.raw y.raw\r\n",
    }.items():
        Path(f"{name}.txt").write_text(text)
    transcript = sample("sdk-tools/transcript.txt").read_text()
    commands = re.findall(
        r"(?m)^\$ (qnn-(?:net-run|profile-viewer) .*)\n((?:(?:out|err)\|.*\n)*)exit (\d+)", transcript
    )
    assert len(commands) == 15
    for command, printed, status in (found for found in commands if "newer.bin" not in found[0]):
        done = subprocess.run(command.split(), env=env, capture_output=True, text=True)
        assert done.returncode == int(status), command
        assert all(line in done.stderr for line in re.findall(r"(?m)^err\| (.*)", printed))
    listing = set(re.findall(r"(?m)^out\| (ok/\S+) [fl]", transcript))
    assert {str(path) for path in Path("ok").rglob("*") if not path.is_dir()} == listing
    ours, theirs = Path("ok/execution_metadata.yaml"), sample("sdk-tools/execution_metadata.yaml")
    assert ours.read_text().splitlines()[2:] == theirs.read_text().splitlines()[2:]
    real = sample("sdk-tools/profile_basic_400.csv")
    shapes = [
        set(re.sub(r"(?m)^\d+,([\w -]+),[\d.]+", r"\1", path.read_text()).splitlines())
        for path in (Path("basic.csv"), real)
    ]
    assert {line for line in shapes[0] if "Backend version" not in line} <= shapes[1]
