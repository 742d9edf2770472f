"""The net-run runner against stand-in tools on the real backend, and the stand-ins against the real tools' output."""

import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_qnnval.artifacts.info import BinaryInfo, GraphInfo
from pytest_qnnval.artifacts.tensors import TensorSpec
from pytest_qnnval.compile.estimate_text import parse_estimates
from pytest_qnnval.config.device import DeviceConfig
from pytest_qnnval.config.sdk import Sdk
from pytest_qnnval.errors import InfrastructureError, UsageError
from pytest_qnnval.runners import net_run
from pytest_qnnval.runners.metadata import parse_metadata
from pytest_qnnval.runners.profile_csv import parse_profile
from pytest_qnnval.targets.deployment import exports, sdk_bundles, target_folder
from tests.environment import sample


def job_with(outputs, graph="g", graphs=1):
    info = GraphInfo(graph, (), tuple(TensorSpec(name, dtype, (1,)) for name, dtype in outputs.items()))
    program = SimpleNamespace(graph=info, info=BinaryInfo(6, (info,) * graphs), label="m")
    return SimpleNamespace(
        program=program, keep_outputs=True, inputs=[None], folder="f", target=SimpleNamespace(shell=0, facts=0)
    )


def test_output_files_are_found_as_the_tool_spells_them():
    outputs = {"/a/b.c:0": "ufixed8", "$(x); é\\*": "float32", "./f//": "float32"}
    paths = ["g/2/Result_0/-a-b.c:0_native.raw", "g/2/Result_0/$(x); é\\*.raw", "g/2/Result_0/.-f--.raw"]
    listing = [
        SimpleNamespace(path=path) for path in (*paths, "g/2/a/b.c:0_native.raw.json", "execution_metadata.yaml")
    ]
    (found,) = net_run._outputs(job_with(outputs, "/g/2", graphs=2), listing)
    assert {name: file.path for name, file in found.items()} == dict(zip(outputs, paths, strict=True))


def test_a_missing_output_is_not_taken_from_another():
    job = job_with({"x": "float32", "x_native": "float32"})
    (found,) = net_run._outputs(job, [SimpleNamespace(path="Result_0/x_native.raw")])
    assert list(found) == ["x_native"]


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (job_with({"../../x": "ufixed8"}), "outside its folder"),
        (job_with({}, "..", graphs=2), "outside its folder"),
        (job_with({"p/q": "ufixed8", "p-q": "ufixed8"}), "'p/q' and 'p-q' of m to one file"),
        (job_with({"x": "ufixed8", "x_native": "float32"}), "'x' and 'x_native' of m to one file"),
        (job_with({"é" * 120: "ufixed8"}), "too long"),
    ],
)
def test_names_that_make_no_file_of_their_own_are_refused_before_the_run(job, message):
    with pytest.raises(UsageError, match=message):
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
    assert {found.mode for found in read} == {"synchronous"}
    assert [(found.completed, found.outputs[-1].dtype, found.outputs[-1].shape) for found in read] == [
        (1, "float32", (1, 3)),
        (1, "float32", (1, 1000)),
        (1, "ufixed8", (1, 768)),
        (400, "float32", (2,)),
    ]


def test_an_empty_perf_profile_is_left_out_of_the_config():
    device = SimpleNamespace(chip=SimpleNamespace(model=52, arch=73), device_id=None, pd_session=None, perf_profile="")
    assert net_run.run_time_config(device, None) == {"devices": [{"soc_model": 52, "dsp_arch": "v73"}]}
