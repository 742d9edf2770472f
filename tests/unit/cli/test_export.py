"""What `qnnval export` and `verify` do with files: only bytes that were checked leave, and nothing unannounced."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import onnx
import pytest

from pytest_qnnval.artifacts.manifest import BuildOptions, Manifest, manifest_path
from pytest_qnnval.artifacts.packages import file_hashes
from pytest_qnnval.artifacts.unpacking import cached_layout
from pytest_qnnval.host.cache import Cache
from testbed.containers import archive, ep_context, litert
from tests.entries import BASE, EMULATOR, NET, accuracy, crash, entry, record, sweep, timing
from tests.environment import ROOT
from tests.results import changed, write_record

GOOD, UNCHECKED = b"a good context" * 9, b"another context" * 9
EARLIER, RUN = "results/20260101-000001-abcdef", "results/20260101-000002-abcdef"


def sha(content):
    return hashlib.sha256(content).hexdigest()


def written(name, content=GOOD):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return Path(name)


def seen(path, like=NET, twins=(), **fields):
    """What a run records of the binary in a file or folder, as that is now."""
    layout = cached_layout(path, Cache(Path("cache").absolute()))
    (context,) = layout.contexts.values()
    return changed(
        like,
        sha256=context.digest(),
        files=tuple(str(file.absolute()) for file in (path, *twins)),
        file_hashes=file_hashes(path, layout),
        twins=tuple(sha(twin.read_bytes()) for twin in twins),
        **fields,
    )


def run_passed(*binaries, baseline=None):
    checks = [accuracy(of=binary, baseline=baseline) for binary in binaries]
    write_record(f"{RUN}/record.json", {"test_a": checks}, started_ns=2, deselected=[])


def files_in(folder):
    return sorted(file.relative_to(folder).as_posix() for file in Path(folder).rglob("*") if file.is_file())


def with_manifest(name="net.bin"):
    manifest = Manifest(
        model="net",
        model_sha256="",
        converter=None,
        compiler="builtin",
        sdk_build="v2.51.0.1",
        options=BuildOptions(soc_model=57, o=3, p=6),
        sha256=sha(GOOD),
        twins=(),
        graphs={},
    )
    written(manifest_path(Path(name)), manifest.encode())
    return written(name)


def onnx_container(*other_ops):
    """It names a context binary and a file of weights beside it."""
    model = onnx.load_from_string(ep_context({"embed_mode": 0, "ep_cache_context": "ctx.bin", "source": "Qnn"}))
    model.graph.node.extend(onnx.helper.make_node(op, [], []) for op in other_ops)
    weights = model.graph.initializer.add(name="w", data_location=onnx.TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value="weights.data")
    written("app/ctx.bin")
    written("app/weights.data", b"weights")
    return written("app/m.onnx", model.SerializeToString())


@pytest.fixture
def export(qnnval):
    def run():
        done = qnnval("export", RUN, "-o", "out")
        assert done.status == 0, done
        return done.out

    return run


@pytest.fixture
def verify(qnnval):
    def run(file, record=RUN):
        done = qnnval("verify", file, "--record", record)
        assert (done.status, done.out[:4]) in [(0, "PASS"), (1, "FAIL")], done
        return done.out

    return run


@pytest.mark.parametrize("given", ["app/m.onnx", "app"])
def test_a_container_is_exported_with_every_file_that_it_names(export, verify, given):
    onnx_container()
    run_passed(seen(Path(given)))
    export()
    assert [Path(name).name for name in files_in("out/ship")] == ["ctx.bin", "m.onnx", "weights.data"]
    assert verify("out/ship", record="out").startswith("PASS")


@pytest.mark.parametrize("given", ["app/m.onnx", "app"])
@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("m.onnx", lambda: onnx_container("Neg"), "this one has changed"),
        ("weights.data", lambda: written("app/weights.data", b"retrained"), "this one has changed"),
        ("weights.data", lambda: Path("app/weights.data").unlink(), "weights.data, which is not beside it"),
        ("ctx.bin", lambda: written("app/ctx.bin", UNCHECKED), "the record has no binary with these bytes"),
    ],
)
def test_a_container_that_changed_after_the_run_is_refused(qnnval, verify, given, file, change, cause):
    onnx_container()
    run_passed(seen(Path(given)))
    assert verify(given).startswith("PASS")
    change()
    headline = verify(given).splitlines()[0]
    assert headline.startswith("FAIL")
    assert cause in headline
    assert f"{file} is gone or has changed" in qnnval("export", RUN, "-o", "out").refusal()
    assert not Path("out").exists()


def test_a_manifest_that_changed_after_the_run_is_not_exported(qnnval, verify):
    run_passed(seen(with_manifest("app/net.bin")))
    assert "no check has seen" not in verify("app")
    manifest = Path("app/net.bin.json")
    manifest.write_text(manifest.read_text().replace('"p": 6', '"p": 8'))
    assert "net.bin.json is gone or has changed" in qnnval("export", RUN, "-o", "out").refusal()
    assert "no check has seen 1 other file: net.bin.json" in verify("app")


def test_a_file_that_came_into_a_folder_after_the_run_is_left_out_and_named(export):
    run_passed(seen(onnx_container().parent))
    written("app/secret.txt")
    assert "not there during the run: app/secret.txt" in export()
    assert not list(Path("out").rglob("secret.txt"))


def test_two_containers_round_one_context_are_both_exported_and_a_third_is_refused(export, verify):
    first, second, third = (litert(f"{ops}.tflite", {"p0": GOOD}, [0] * ops) for ops in range(3))
    run_passed(seen(first), seen(second))
    export()
    assert files_in("out/ship") == sorted(f"net-P6-{sha(file.read_bytes())[:8]}/{file}" for file in (first, second))
    assert "passed in another container (0.tflite, 1.tflite)" in verify(third, record="out")


@pytest.mark.parametrize(
    ("field", "values", "marks"),
    [
        ("dims", [{"batch": 1}, {"batch": 4}], ["batch=1", "batch=4"]),
        ("shapes", [("x 1x8",), ("x 4x8",)], ["x 1x8", "x 4x8"]),
        ("sdk_build", ["v2.50.0.1", "v2.51.0.1"], ["SDK 2.50.0", "SDK 2.51.0"]),
        ("model_sha256", ["a" * 64, "b" * 64], ["model aaaaaaaa", "model bbbbbbbb"]),
    ],
)
def test_builds_of_one_name_are_told_apart_by_what_differs(export, field, values, marks):
    files = [written("first/net.bin"), written("second/net.bin", UNCHECKED)]
    run_passed(*(seen(file, **{field: value}) for file, value in zip(files, values, strict=True)))
    out = export()
    for file, mark in zip(files, marks, strict=True):
        copy = f"ship/net-P6-{sha(file.read_bytes())[:8]}/net.bin"
        assert f"{copy} ({mark}): passed" in out
        assert Path("out", copy).read_bytes() == file.read_bytes()


@pytest.fixture
def whole_run():
    """A build with its manifest, its baseline and the twins of both."""
    baseline = seen(written("base.bin", b"baseline"), BASE, [written("base.layers.bin", b"its twin")])
    run_passed(seen(with_manifest(), twins=[written("net.layers.bin", b"a twin")]), baseline=baseline)


@pytest.mark.parametrize("lose", [Path.unlink, lambda file: file.write_text("other")])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("net.layers.bin", "net.layers.bin is left out, because it is gone or has changed"),
        ("base.layers.bin", "base.layers.bin is left out, because it is gone or has changed"),
        ("base.bin", "warning: the baseline of net is left out"),
    ],
)
def test_a_lost_twin_or_baseline_is_said(whole_run, export, lose, name, words):
    lose(Path(name))
    assert words in export()
    assert words in Path("out/README.md").read_text()
    assert not list(Path("out").rglob(name))


def test_the_readme_lists_every_file_and_the_sums_cover_them(whole_run, export):
    assert "warning" not in export()
    files = files_in("out")
    assert [name for name in files if "/" in name] == [
        "not-to-ship/net-P6/net.layers.bin",
        "not-to-ship/net-baseline/base.bin",
        "not-to-ship/net-baseline/base.layers.bin",
        "ship/net-P6/htp_context.json",
        "ship/net-P6/net.bin",
        "ship/net-P6/net.bin.json",
    ]
    listing = Path("out/README.md").read_text().split("The files are:\n\n")[1].split("\n\n")[0]
    assert listing.split() == files
    sums = [f"{sha(Path('out', name).read_bytes())}  {name}" for name in files if name != "SHA256SUMS"]
    assert sorted(Path("out/SHA256SUMS").read_text().splitlines()) == sorted(sums)


def as_folder(files):
    for name, content in files.items():
        written(f"app/{name}", content)
    return "app"


def as_zip(files):
    return archive("app.apk", files)


def as_nested_zip(files):
    return archive("app.zip", {"inner.aar": as_zip(files).read_bytes()})


@pytest.mark.parametrize("pack", [as_folder, as_zip, as_nested_zip])
def test_a_package_passes_only_if_every_binary_in_it_has_and_its_other_files_are_named(verify, pack):
    run_passed(seen(written("net.bin")))
    files = {"assets/renamed": GOOD, "labels.txt": b"cat"}
    headline, *lines = verify(pack(files)).splitlines()
    assert headline.startswith("PASS")
    (warning,) = (line for line in lines if "warning" in line)
    assert "no check has seen 1 other file" in warning
    assert warning.endswith("labels.txt")
    headline = verify(pack({**files, "assets/extra.bin": UNCHECKED})).splitlines()[0]
    assert headline.startswith("FAIL")
    assert "assets/extra.bin: the record has no binary with these bytes" in headline


@pytest.mark.parametrize("pack", [as_folder, as_zip, as_nested_zip])
def test_a_package_without_a_model_has_not_passed(verify, pack):
    run_passed(seen(written("net.bin")))
    headline = verify(pack({"labels.txt": b"cat"})).splitlines()[0]
    assert headline.startswith("FAIL")
    assert "holds no model file" in headline


def test_a_failure_in_another_run_travels_with_an_export(export, verify):
    good, crashed = seen(written("net.bin")), seen(written("crashed.bin", UNCHECKED), p=8)
    write_record(f"{EARLIER}/record.json", {"test_b": crash(crashed)}, started_ns=1)
    run_passed(good, crashed)
    cause = f"in the run {Path(EARLIER).name} it did not pass a run that crashed or hung in test_b"
    assert f"left out: net P=8, because {cause}" in export()
    assert files_in("out/ship") == ["net-P6/net.bin"]
    shutil.rmtree("results")
    assert verify("net.bin", record="out").startswith("PASS")
    assert verify("crashed.bin", record="out").startswith(f"FAIL  crashed.bin: {cause}")


def test_a_record_from_before_files_were_hashed_says_what_it_does_not_know(verify):
    text = (ROOT / "tests/stored/record-2.json").read_text()
    (binary,) = json.loads(text)["tests"][0]["checks"][0]["binaries"]
    written("old/record.json", text.replace(binary["sha256"], sha(GOOD)).encode())
    out = verify(litert("m.tflite", {"p0": GOOD}), record="old")
    assert out.startswith("PASS")
    assert "unknown: whether this is the container that was checked" in out
    assert "unknown: whether tests were deselected" in out
    assert "unknown: whether these bytes failed in other runs" in out


WITH_LITTLE_MEMORY = """
import resource, sys
from pytest_qnnval.cli import commands, main, records
from pytest_qnnval.session import exporting

in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**27, in_use + 2**27))
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on a process's memory")
@pytest.mark.parametrize("arguments", [["verify", "net.bin", "--record", RUN], ["export", RUN, "-o", "out"]])
def test_a_record_that_does_not_fit_in_memory_is_an_error_and_no_verdict(arguments):
    run_passed(seen(written("net.bin")))
    with Path(RUN, "record.json").open("ab") as record:
        record.truncate(2**29)  # a hole, which takes no room on disk
    done = subprocess.run([sys.executable, "-c", WITH_LITTLE_MEMORY, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    (message,) = done.stderr.splitlines()
    assert "record.json (512 MB) does not fit in the memory" in message


def test_a_check_that_passed_only_in_emulation_is_not_credited_to_hardware(export):
    binary = seen(written("net.bin"))
    kept = record(entry(accuracy(of=binary)), entry(timing(of=binary), device=EMULATOR))
    written(f"{RUN}/record.json", msgspec.json.encode(kept))
    assert "passed bit accuracy, latency; on hardware, except latency" in export()


def test_a_sweep_that_keeps_its_baseline_says_why_nothing_is_exported(qnnval):
    write_record(f"{RUN}/record.json", {"test_a": sweep("bit-accurate")})
    done = qnnval("export", RUN, "-o", "out")
    assert done.status == 1
    assert "the sweep of net, because no point won" in done.out + done.err
