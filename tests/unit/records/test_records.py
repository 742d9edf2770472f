import json
import shutil
from pathlib import Path

import msgspec
import pytest

from pytest_qnnval.artifacts.manifest import read_manifest
from pytest_qnnval.errors import UsageError, Verdict
from pytest_qnnval.records.record import read_record
from pytest_qnnval.records.results import Point, Problem, Sweep
from pytest_qnnval.records.waivers import read_waivers
from tests.environment import ROOT
from tests.results import PHONE, SETUP, binary, changed, comparison, latency, write_record

LAYERS = {"a": "1", "b": "2", "c": "3"}
WAIVER = '[[waiver]]\nmodel = "net"\nsdk = "2.48..2.51"\nmax_ulps = 1\nreason = "why"\n'


@pytest.fixture
def diff(qnnval):
    def run(old, new, device=PHONE):
        as_tests = [side if isinstance(side, dict) else {"t": side} for side in (old, new)]
        return qnnval("diff", write_record("old.json", as_tests[0]), write_record("new.json", as_tests[1], device))

    return run


def sweep(**statuses):
    points = [Point(p=int(name[1:]), status=status) for name, status in statuses.items()]
    return Sweep(verdict=Verdict.PASS, summary="", source="measured", binary=binary(0), points=points)


@pytest.mark.parametrize(
    ("old", "new", "status", "words"),
    [
        (comparison(LAYERS), comparison(LAYERS), 0, "unchanged in 4 tensors"),
        (comparison(LAYERS), comparison({**LAYERS, "b": "x", "c": "x"}), 1, "2 of 4 tensors changed, first 'b'"),
        (comparison(LAYERS), comparison({"a": "1", "z": "9"}), 0, "only in the old record: b, c"),
        (comparison(LAYERS), comparison({}), 1, "layers can no longer be compared"),
        (comparison(LAYERS), comparison(LAYERS, verdict=Verdict.FAIL), 1, "no longer passes"),
        (
            comparison(LAYERS),
            Problem(verdict=Verdict.FAIL, summary="Compiling failed"),
            1,
            "P=6 is no longer checked: Compiling",
        ),
        (comparison(LAYERS), Problem(verdict=Verdict.INFRASTRUCTURE, summary="away"), 3, "no longer checked"),
        ({"t": latency(1), "u": latency(1)}, {"t": latency(1)}, 1, "1 test of the old record vanished: u"),
        (latency(1), latency(1.05), 0, "+5.0% (+4."),
        (latency(1), latency(1.5), 1, "+50.0%"),
        (
            sweep(p2="bit-accurate", p6="bit-accurate"),
            sweep(p2="differs", p6="does not build"),
            1,
            "P=2 differs, P=6 does not build",
        ),
        (comparison(LAYERS), comparison(LAYERS, setup=changed(SETUP, inputs_digest="j")), 2, "other inputs"),
        (comparison(LAYERS), comparison(LAYERS, hash_algorithm="md5"), 2, "with md5 now"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_diff(diff, old, new, status, words):
    done = diff(old, new)
    assert (done.status, words in done.out) == (status, True), done


@pytest.mark.parametrize(
    ("device", "reason"),
    [({"emulated": True, "name": "e"}, "one is emulated"), ({"soc": "SA8650", "soc_model": 52}, "from SA8650")],
)
def test_unlike_set_ups_are_refused(diff, device, reason):
    assert reason in diff(comparison(LAYERS), comparison(LAYERS), changed(PHONE, **device)).refusal()


@pytest.mark.parametrize("path", sorted((ROOT / "tests/stored").glob("record-*.json")), ids=lambda path: path.stem)
def test_a_record_of_every_released_format_opens_whole(qnnval, path):
    def keeps(stored, read):
        if isinstance(stored, dict):
            return all(key in read and keeps(value, read[key]) for key, value in stored.items())
        return (
            len(stored) == len(read) and all(map(keeps, stored, read)) if isinstance(stored, list) else stored == read
        )

    record = read_record(path)
    assert keeps(json.loads(path.read_bytes()), json.loads(msgspec.json.encode(record)))
    kinds, unchanged = {
        "record-1": (9, "unchanged in 16 tensors"),
        "record-2": (1, "metric distinct digits: unchanged at 4"),
        "record-2-search": (2, "each layer alone: unchanged in 15 tensors"),
        "record-3": (2, "footprint of digits P=6: its sizes are unchanged"),
    }[path.stem]
    assert len({check.kind for entry in record.tests for check in entry.checks}) == kinds
    assert qnnval("report", path, "-o", "report.html").status == 0
    assert unchanged in qnnval("diff", path, shutil.copy(path, "copy.json")).out


def test_a_manifest_of_format_1_opens():
    manifest = read_manifest(ROOT / "tests/stored/manifest-1.bin")
    assert (manifest.options.p, len(manifest.graphs["digits"].ops)) == (6, 15)


def test_a_manifest_of_format_2_opens():
    manifest = read_manifest(ROOT / "tests/stored/manifest-2.bin")
    assert (manifest.options.shares_weights, list(manifest.graphs)) == (True, ["prefill", "decode"])


def test_a_damaged_or_later_record(qnnval):
    whole = Path(write_record("whole.json", {"t": comparison(LAYERS)})).read_text()
    Path("cut.json").write_text(whole[:-20])
    Path("later.json").write_text(json.dumps({"qnnval_record": 4, "all": "different"}))
    assert "truncated" in qnnval("diff", "whole.json", "cut.json").refusal()
    assert "format version 4" in qnnval("report", "later.json", "-o", "r.html").refusal()
    assert "given twice" in qnnval("diff", "whole.json", "whole.json").refusal()


def test_waivers_that_are_not_needed_are_pointed_out(diff):
    Path("devices.toml").write_text('waivers = "w.toml"')
    Path("w.toml").write_text(WAIVER + WAIVER.replace('"net"', '"nte"'))
    done = diff(comparison(LAYERS), comparison(LAYERS))
    assert (done.status, done.out.count("waiver unneeded")) == (0, 2)
    assert diff(comparison(LAYERS), comparison({**LAYERS, "a": "x"})).status == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('reason = "why"', "", "has no reason"),
        ('"why"', '" "', "reason"),
        ("max_ulps = 1", "", "needs a tolerance"),
        ("max_ulps", "max_ulp", "Did you mean 'max_ulps'"),
        ("2.48..2.51", ">=2.48", "a release or a range"),
        ("2.48..2.51", "2.51..2.48", "a release or a range"),
        ('"2.48..2.51"', "2.50", "Expected `str`"),
    ],
)
def test_bad_waivers(old, new, message):
    Path("w.toml").write_text(WAIVER.replace(old, new))
    with pytest.raises(UsageError, match=message):
        read_waivers(Path("w.toml"))
