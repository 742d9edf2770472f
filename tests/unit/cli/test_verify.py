"""`qnnval verify` and `export` on records that were put together by hand. Neither needs an SDK."""

import hashlib
import json
from pathlib import Path

import pytest

from pytest_qnnval import Verdict
from pytest_qnnval.artifacts.sizes import Sizes
from pytest_qnnval.records.results import Footprint, Metric, Point, Run, Sweep
from testbed.containers import litert
from tests.environment import ROOT
from tests.results import PHONE, SETUP, binary, changed, comparison, latency, write_record


def sha(name):
    return hashlib.sha256(name.encode() * 20).hexdigest()


def facts(name, p=6, **fields):
    Path(name).write_bytes(name.encode() * 20)
    return changed(binary(p), sha256=sha(name), files=(str(Path(name).absolute()),), **fields)


def passed(name="p6.bin", **fields):
    return comparison({}, **{"binary": facts(name), "baseline": facts("base.bin", 0), **fields})


@pytest.fixture
def verify(qnnval):
    def run(results, *arguments, **record):
        done = qnnval("verify", "--record", write_record("run/record.json", {"test_a": results}, **record), *arguments)
        assert done.status == (0 if "FAIL" not in done.out else 1), done
        return done.out

    return run


def test_a_pass_lists_checks_devices_and_sdks(verify):
    out = verify([passed(), latency(1, binary=facts("p6.bin"), verdict=Verdict.NOT_JUDGED, asserted=False)], "p6.bin")
    assert out.splitlines()[:5] == [
        "PASS  p6.bin",
        "  net P=6, built with SDK 2.51.0",
        f"  sha256 {sha('p6.bin')}",
        "  pass: bit accuracy of net P=6 on phone (SM8650, hardware, runtime 2.51.0), in test_a",
        "  not judged: latency of net P=6 on phone (SM8650, hardware, runtime 2.51.0), in test_a",
    ]


def test_a_footprint_that_passed_is_not_called_unjudged(verify):
    built = facts("p6.bin")
    footprint = Footprint(verdict=Verdict.PASS, summary="", sizes=Sizes(1), binary=built, binaries=[built])
    out = verify([passed(), footprint], "p6.bin")
    assert "  met without running it: footprint of net P=6 on phone (SM8650, not run on it), in test_a" in out


@pytest.mark.parametrize(
    ("results", "file", "reason"),
    [
        (passed, "base.bin", "it is the baseline of net"),
        (lambda: passed(binary=facts("p6.bin", twins=(facts("twin.bin").sha256,))), "twin.bin", "twin of net P=6"),
        (lambda: Run(verdict=Verdict.PASS, summary="", binary=facts("p6.bin")), "p6.bin", "it was only run"),
        (lambda: [passed(), passed(verdict=Verdict.FAIL, asserted=False)], "p6.bin", "did not pass bit accuracy"),
        (lambda: [passed(), passed("other.bin", verdict=Verdict.FAIL)], "p6.bin", "the run did not pass (fail: test_a"),
        (lambda: passed(binary=facts("p6.bin", graphs=("net", "decode"))), "p6.bin", "graph 'decode' passed no check"),
        (lambda: [passed("a.bin"), passed(verdict=Verdict.NOT_JUDGED, asserted=False)], "p6.bin", "was judged"),
        (lambda: passed(hollow=["constant"]), "p6.bin", "every pass there is hollow"),
        (lambda: latency(1, binary=facts("p6.bin"), source="estimated"), "p6.bin", "that check does not run it"),
    ],
)
def test_reasons_for_a_failure(verify, results, file, reason):
    headline = verify(results(), file, "--require-hardware").splitlines()[0]
    assert headline.startswith(f"FAIL  {file}: ")
    assert reason in headline


def test_an_unfinished_run_passes_nothing(verify, qnnval):
    assert "the run did not finish" in verify(passed(), "p6.bin", complete=False)
    assert "the run did not finish" in qnnval("export", "run", "-o", "out").refusal(1)
    assert not Path("out").exists()


def test_emulation_counts_unless_hardware_is_required(verify):
    emulator = changed(PHONE, emulated=True)
    assert verify(passed(), "p6.bin", device=emulator).startswith("PASS")
    assert "passed only in emulation" in verify(passed(), "p6.bin", "--require-hardware", device=emulator)


def test_one_bad_file_among_good_ones_fails(verify):
    Path("empty.bin").touch()
    assert "FAIL  empty.bin" in verify(passed(), "p6.bin", "empty.bin", "p6.bin")


def test_every_context_of_a_container_must_have_passed(verify):
    litert("m.tflite", {"first": b"a.bin" * 20, "second": b"b.bin" * 20}, [0])
    assert "context 'second': the record has no binary" in verify(passed("a.bin"), "m.tflite")
    out = verify([passed("a.bin"), passed("b.bin")], "m.tflite")
    assert (out[:4], "1 op outside QNN" in out) == ("PASS", True)
    Path("m.tflite").write_bytes(Path("m.tflite").read_bytes()[:40])
    assert "none can be found in them" in verify(passed(), "m.tflite")


def test_a_metric_and_a_sweep_vouch_for_their_binaries(verify, qnnval):
    metric = Metric(verdict=Verdict.PASS, summary="", name="top-1", value=1, binaries=[facts("m.bin")], setup=SETUP)
    points = [Point(p=p, status=s, sha256=facts(f"{p}.bin").sha256) for p, s in ((2, "bit-accurate"), (3, "differs"))]
    sweep = Sweep(verdict=Verdict.PASS, summary="", source="measured", binary=facts("base.bin", 0), points=points)
    out = verify([metric, sweep], "m.bin", "2.bin", "3.bin")
    assert [line[:4] for line in out.splitlines() if ".bin" in line] == ["PASS", "PASS", "FAIL"]
    assert qnnval("export", "run", "-o", "out").status == 0
    assert [path.name for path in Path("out/ship").glob("*/*")] == ["m.bin"]


def test_export_refuses_a_changed_file_and_a_used_folder(verify, qnnval):
    verify(passed(), "p6.bin")
    assert "not an empty folder" in qnnval("export", "run", "-o", ".").refusal()
    Path("p6.bin").write_text("other")
    assert "p6.bin is gone or has changed" in qnnval("export", "run", "-o", "out").refusal()
    assert sorted(path.name for path in Path().iterdir()) == ["base.bin", "p6.bin", "run"]


def test_export_keeps_builds_of_one_name_apart_and_leaves_out_what_failed(verify, qnnval):
    lean = passed(binary=facts("b.bin", o=3, vtcm_mb=2))
    verify([passed("a.bin"), lean, passed("c.bin", verdict=Verdict.FAIL, asserted=False)], "a.bin")
    out = qnnval("export", "run", "-o", "out").out
    assert "left out: net P=6, because it did not pass" in out
    assert "/b.bin (O=3, VTCM 2 MB): passed" in out
    assert {str(path) for path in Path("out").glob("*/*/*.bin")} == {
        "out/not-to-ship/net-baseline/base.bin",
        f"out/ship/net-P6-{sha('a.bin')[:8]}/a.bin",
        f"out/ship/net-P6-{sha('b.bin')[:8]}/b.bin",
    }


def test_a_record_of_the_first_release(qnnval):
    record = json.loads((ROOT / "tests/stored/record-1.json").read_text())
    old = next(check for check in record["tests"][0]["checks"] if check["kind"] == "bit_accuracy")["binary"]["sha256"]
    record |= {"tests": record["tests"][:1], "verdict": "pass", "findings": []}
    Path("record.json").write_text(json.dumps(record).replace(old, facts("p6.bin").sha256))
    done = qnnval("verify", "p6.bin", "--record", "record.json")
    assert (done.status, "pass: bit accuracy of digits" in done.out) == (0, True)
    assert qnnval("verify", "p6.bin", "--record", "record.json", "--require-hardware").status == 1
    assert "does not say where it is" in qnnval("export", "record.json", "-o", "out").refusal()
