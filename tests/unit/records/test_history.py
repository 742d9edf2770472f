"""`qnnval history` on results folders that are put together by hand."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from pytest_qnnval.artifacts.manifest import Estimate
from pytest_qnnval.errors import Verdict
from pytest_qnnval.records.results import Metric
from testbed.nights import PHONE, steady, timed, write_night
from tests.environment import ROOT

FOLDER = Path("results")
FAST, SLOW = steady(4), steady(6)


def nights(*results, **options):
    first = len(list(FOLDER.glob("*")))
    return [write_night(FOLDER, night, {"test_net": [each]}, **options) for night, each in enumerate(results, first)]


def drift(qnnval, *options):
    return qnnval("history", FOLDER, "--max-drift", 0.1, *options)


def test_a_creep_that_every_night_passes_fails_over_the_nights(qnnval):
    nights(*(timed(steady(4 * 1.04 ** max(0, night - 4))) for night in range(12)))
    assert qnnval("history", FOLDER).status == 0
    assert drift(qnnval, "--last", 2).status == 0
    done = drift(qnnval)
    assert done.status == 1
    assert "FAIL  test_net on phone (SM8650): median latency of net went from" in done.out
    assert "creeping since about the run night-0005" in done.out


def test_a_step_names_its_run_and_what_changed_there(qnnval):
    nights(*[timed(FAST)] * 3, *[timed(SLOW, sdk="v2.51.0.1")] * 2)
    assert "by a step in the run night-0003, where this changed: SDK 2.50.0 to 2.51.0, runtime" in drift(qnnval).out
    fields = json.loads(drift(qnnval, "--json").out)
    assert (fields["verdict"], fields["drifts"][0]["began"]) == ("fail", "night-0003")
    median = fields["series"][0]["samples"][3]
    assert median["lower"] < median["value"] < median["upper"]


def test_memory_and_metrics_drift_in_the_direction_that_is_worse(qnnval):
    def metric(value, **limits):
        return Metric(verdict=Verdict.PASS, summary="", name="top-1", value=value, **limits)

    for results, status in [
        ([timed(FAST), timed(FAST, weights=13_000_000)], 1),
        ([timed(FAST), timed(FAST, weights=5_000_000)], 0),
        ([metric(0.9, at_least=0.5), metric(0.7, at_least=0.5)], 1),
        ([metric(0.7, at_least=0.5), metric(0.9, at_least=0.5)], 0),
        ([metric(0.7, at_most=1), metric(0.9, at_most=1)], 1),
        ([metric(0.9, at_least=0.5), metric(0.7, at_least=0.5, at_most=1)], 1),
        ([metric(value, at_least=0, at_most=2) for value in (1, 1.3, 1)], 0),
    ]:
        shutil.rmtree(FOLDER, ignore_errors=True)
        nights(*results)
        assert drift(qnnval).status == status


ESTIMATED = timed(FAST, source="estimated", budgets=[])
ESTIMATED.binary = replace(ESTIMATED.binary, estimate=Estimate(cycles=900, us=9000))


@pytest.mark.parametrize(
    ("later", "device"),
    [
        (timed(SLOW), replace(PHONE, member="spare")),
        (timed(SLOW), replace(PHONE, identity="serial-2")),
        (timed(SLOW), replace(PHONE, soc="SM8550")),
        (timed(SLOW), replace(PHONE, emulated=True)),
        (timed(SLOW, soak_s=60), PHONE),
        (timed(SLOW, timer="accelerator"), PHONE),
        (ESTIMATED, PHONE),
    ],
)
def test_unlike_times_are_never_compared(qnnval, later, device):
    nights(timed(FAST), timed(FAST))
    nights(later, device=device)
    done = drift(qnnval)
    assert (done.status in (0, 4), "not judged" in done.out, "0 drifted" in done.out) == (True, True, True)


def test_a_figure_that_a_failing_test_no_longer_gives_is_no_pass(qnnval):
    *_, last = nights(*(Metric(verdict=Verdict.PASS, summary="", name="top-1", value=each) for each in (1, 1, None)))
    last.write_text(last.read_text().replace('"pass"', '"fail"'))
    done = drift(qnnval)
    assert (done.status, "there is no top-1 since the run night-0001" in done.out) == (4, True)


def test_a_retired_board_stops_failing_after_a_week(qnnval):
    nights(timed(FAST), timed(SLOW))
    nights(*[timed(FAST)] * 7, device=replace(PHONE, identity="serial-2"))
    assert drift(qnnval).status == 1
    nights(timed(FAST), device=replace(PHONE, identity="serial-2"))
    assert drift(qnnval).status == 0


def test_two_points_of_one_test_are_not_taken_for_each_other(qnnval):
    other = timed(SLOW)
    other.binary = replace(other.binary, p=13, sha256="other")
    for night, checks in enumerate([[timed(FAST), other], [other, timed(FAST)]]):
        write_night(FOLDER, night, {"test_net": checks})
    assert drift(qnnval).status == 0


def test_one_run_is_no_pass(qnnval):
    nights(timed(FAST))
    assert drift(qnnval).status == 4


def test_a_damaged_record_is_named_and_a_copy_counts_once(qnnval):
    first, damaged, last = nights(timed(FAST), timed(SLOW), timed(FAST))
    damaged.write_bytes(damaged.read_bytes()[:200])
    copy = FOLDER / "copy/record.json"
    copy.parent.mkdir()
    copy.write_text(json.dumps({**json.loads(first.read_text()), "diffed_ns": 1}))
    fields = json.loads(drift(qnnval, "--json").out)
    assert fields["runs"] == [first.parent.name, last.parent.name]
    assert str(damaged) in fields["skipped"][0]


def test_records_of_every_released_format_are_read(qnnval):
    stored = list((ROOT / "tests/stored").glob("record-*.json"))
    for file in stored:
        (FOLDER / file.stem).mkdir(parents=True)
        shutil.copy(file, FOLDER / file.stem / "record.json")
    fields = json.loads(qnnval("history", FOLDER, "--json", "-o", "history.html").out)
    assert (len(fields["runs"]), fields["skipped"]) == (len(stored), [])
    assert {"median latency", "lowest SQNR", "memory"} <= {series["name"] for series in fields["series"]}


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--max-drift", 10], "fraction below 1"), (["--last", 0], "1 or more"), (["-o", "h.json"], "use --json")],
)
def test_bad_options_are_named(qnnval, options, words):
    nights(timed(FAST))
    done = qnnval("history", FOLDER, *options)
    assert (done.status, words in done.err) == (2, True)
