"""The net-run runner against stand-in tools on the real backend, and the stand-ins against the real tools' output."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_qnnval import Model
from pytest_qnnval.artifacts.info import BinaryInfo, GraphInfo
from pytest_qnnval.artifacts.tensors import TensorSpec
from pytest_qnnval.compile.estimate_text import parse_estimates
from pytest_qnnval.config.device import DeviceConfig
from pytest_qnnval.config.sdk import Sdk
from pytest_qnnval.errors import CheckFailed, InfrastructureError, UsageError
from pytest_qnnval.host.digests import file_digest
from pytest_qnnval.runners import net_run
from pytest_qnnval.runners.metadata import parse_metadata
from pytest_qnnval.runners.profile_csv import parse_profile
from pytest_qnnval.targets.deployment import exports, sdk_bundles, target_folder

from . import models
from .environment import sample
from .harness import QUICK, Intercept
from .rigs.boards import table
from .standin.sdk import HOST, PYTHON_FOLDER, disguise, local_phone, make_sdk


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
    qnn.visit.close()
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
    plain.visit.close()
    qnn = bench(local_phone(tmp_path, {"STANDIN_FAULT": fault, "STANDIN_VICTIM": file_digest(binary.path)}))
    with pytest.raises(error, match=message):
        qnn.assert_bit_accurate(binary, layers=False)


def test_op_packages_go_by_target(bench, digits, tmp_path):
    for name in ("x86.so", "arm.so", "dsp.so"):
        Path(name).write_text(name)
    written = ["x86.so:Provider", "arm.so:Provider:CPU", "dsp.so:Provider:HTP"]
    qnn = bench(local_phone(tmp_path, {"STANDIN_JOURNAL": tmp_path / "journal"}))
    binary = qnn.build(digits)
    binary._recipe = replace(binary._recipe, model=Model(digits.path, op_packages=written))
    qnn.run(binary)
    seen = json.loads(Path("journal").read_text())
    assert seen["op_packages"] == "arm.so:Provider:CPU,dsp.so:Provider:HTP"
    assert str(tmp_path) in seen["env"]["ADSP_LIBRARY_PATH"].split(";")


def test_the_builtin_runner_drops_no_setting(bench, digits):
    qnn = bench(table("a", transport="local", soc=52, perf_profile="burst"), plugin=Intercept())
    with pytest.raises(UsageError, match="cannot honour perf_profile"):
        qnn.run(qnn.build(digits))


def job_with(outputs, graph="g", graphs=1):
    info = GraphInfo(graph, (), tuple(TensorSpec(name, dtype, (1,)) for name, dtype in outputs.items()))
    program = SimpleNamespace(graph=info, info=BinaryInfo(6, (info,) * graphs), label="m")
    return SimpleNamespace(
        program=program, keep_outputs=True, inputs=[None], folder="f", target=SimpleNamespace(shell=0, facts=0)
    )


def test_output_files_are_found_under_uncleaned_names(monkeypatch):
    paths = ["g 2/Result_0/a/b.c:0_native.raw", "g 2/Result_0/$(x); é.raw", "execution_metadata.yaml"]
    monkeypatch.setattr(net_run, "list_files", lambda *_: [SimpleNamespace(path=path) for path in paths])
    (found,) = net_run._outputs(job_with({"/a/b.c:0": "ufixed8", "$(x); é": "float32"}, "g 2", graphs=2))
    assert {name: file.path for name, file in found.items()} == {"/a/b.c:0": paths[0], "$(x); é": paths[1]}


@pytest.mark.parametrize("job", [job_with({"../../x": "float32"}), job_with({}, "..", graphs=2)])
def test_names_that_would_leave_the_folder_are_refused(job):
    with pytest.raises(UsageError, match="outside its folder"):
        net_run.NetRunRunner().launch(job)


@pytest.mark.parametrize(
    ("soc", "system", "folder"),
    [
        ("SM8650", {"os": "android"}, "lib/aarch64-android"),
        ("SA8650", {}, "lib/aarch64-oe-linux-gcc9.3"),
        ("SA8797", {}, "lib/aarch64-oe-linux-gcc11.2"),
        ("QCS9100", {}, "lib/aarch64-oe-linux-gcc11.2"),
        ("QCM6490", {"distribution": "ubuntu"}, "lib/aarch64-ubuntu-gcc9.4"),
        ("SA8295", {"os": "qnx", "release": "7.1.0"}, "lib/aarch64-qnx"),
        ("SA8797", {"os": "qnx", "release": "8.0.0"}, "lib-safe/aarch64-qnx800"),
    ],
)
def test_each_system_gets_its_files(tmp_path, soc, system, folder):
    device = DeviceConfig(name="d", transport="ssh", soc=soc)
    facts = SimpleNamespace(**{"os": "linux", "release": "6", "distribution": "", "emulated": False, **system})
    stub, skel = (f"libQnnHtpV{device.chip.arch}{kind}.so" for kind in ("Stub", "Skel"))
    others = ("lib/aarch64-android", "lib/aarch64-oe-linux-gcc9.3", "lib/aarch64-oe-linux-gcc11.2")
    for path in [
        tmp_path / each / name for each in (folder, *others) for name in ("libQnnHtp.so", "libQnnSystem.so", stub)
    ]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    sdk = Sdk.at(tmp_path)
    assert target_folder(sdk, device, facts) == Path(folder).name
    with pytest.raises(UsageError, match=f"has no {skel}"):
        sdk_bundles(sdk, device, facts, ["libQnnHtp.so"])
    script = exports(device, facts, ["/a b", "/c"]) + '\nprintf %s "$ADSP_LIBRARY_PATH"'
    assert subprocess.check_output(["sh", "-c", script], text=True).startswith("/a b;/c;/")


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


@pytest.mark.parametrize(
    ("name", "first_us", "count", "accelerator", "ops"),
    [
        ("sdk-tools/profile_basic_400.csv", [7494], 400, [7428], 0),
        ("sdk-tools/profile_detailed.csv", [9774], 3, [9630], 3),
        ("sdk-tools/profile_client_first_rows.csv", [9562], None, [], 0),
        ("profile_csv/v2.47_w8a8_detailed.csv", [4815], None, [2110], 4),
        ("profile_csv/v2.47_matmul_fp16_detailed.csv", None, None, None, None),
        ("profile_csv/onnxruntime_ep_resnet50.csv", [], 0, None, None),
    ],
)
def test_real_profiles(name, first_us, count, accelerator, ops):
    text = sample(name).read_text()
    profile = parse_profile(text)
    assert len(profile.execute_us) == len(re.findall(r",EXECUTE,\d+,US,NETRUN,", text))
    assert len(profile.accelerator_us) == len(re.findall(r"(?m),US,.*,Accelerator \(execute\) time$", text))
    found = (profile.execute_us[:1], len(profile.execute_us), profile.accelerator_us[:1], len(profile.op_cycles))
    assert all(want in (None, got) for want, got in zip((first_us, count, accelerator, ops), found, strict=True))


def test_the_viewers_text_summary_passes_for_neither_samples_nor_estimates():
    text = sample("profile_text/v2.45_context_binary_basic.txt").read_text()
    assert parse_estimates(text) == []
    with pytest.raises(InfrastructureError, match="no header line"):
        parse_profile(text)


def test_real_metadata():
    files = [*sorted(sample("execution_metadata").iterdir()), sample("sdk-tools/execution_metadata.yaml")]
    read = [parse_metadata(path.read_text()) for path in files]
    assert [(found.completed, found.outputs[-1].dtype, found.outputs[-1].shape) for found in read] == [
        (1, "float32", (1, 3)),
        (1, "float32", (1, 1000)),
        (1, "ufixed8", (1, 768)),
        (400, "float32", (2,)),
    ]
