"""Small results, entries and records in memory, for the code that decides verdicts."""

from pytest_qnnval.errors import Verdict
from pytest_qnnval.records.record import Entry, Record
from pytest_qnnval.records.results import Comparison, Divergence, Latency, Point, Problem, Run, Sweep, Upgrade
from tests.results import PHONE, SETUP, binary, changed

FAIL, ERROR, INFRASTRUCTURE, INCONCLUSIVE, NOT_JUDGED, PASS = Verdict
NET, OTHER, BASE = binary(6), binary(8), binary(0)
EMULATOR = changed(PHONE, name="emulator", member=None, emulated=True)


def accuracy(verdict=PASS, of=NET, **fields):
    return Comparison(**{"verdict": verdict, "summary": "compared", "binary": of, "setup": SETUP, **fields})


def mismatch(of=NET, **fields):
    return accuracy(FAIL, of, divergences=[Divergence(layer="y", pair="outputs", position=0)], **fields)


def timing(verdict=PASS, of=NET, source="measured", **fields):
    return Latency(verdict=verdict, summary="timed", binary=of, setup=SETUP, source=source, **fields)


def estimate(verdict=PASS, of=NET, **fields):
    """A check that does not run its binary."""
    return timing(verdict, of, "estimated", **fields)


def plain_run(of=NET, **fields):
    return Run(verdict=PASS, summary="ran", binary=of, setup=SETUP, **fields)


def upgrade(verdict=PASS, of=NET):
    return Upgrade(verdict=verdict, summary="upgraded", binary=of, setup=SETUP, from_sdk="2.50", to_sdk="2.51")


def sweep(*statuses, **fields):
    """Its points are NET and then OTHER, and it recommends neither."""
    points = [
        Point(p=each.p, status=status, sha256=each.sha256) for each, status in zip((NET, OTHER), statuses, strict=False)
    ]
    usual = {"verdict": PASS, "summary": "swept", "source": "measured", "binary": BASE, "setup": SETUP}
    return Sweep(**{**usual, "points": points, **fields})


def trouble(verdict=FAIL, **fields):
    return Problem(**{"verdict": verdict, "summary": "trouble", **fields})


def crash(of=NET):
    return trouble(binary=of, fault="crash")


def entry(*results, verdict=PASS, test="test_a", device=PHONE, **fields):
    runs = [result for result in results if isinstance(result, Run)]
    checks = [result for result in results if not isinstance(result, Run)]
    return Entry(test=test, device=device, verdict=verdict, checks=checks, runs=runs, **fields)


def record(*entries, **fields):
    usual = {"version": "0", "started": "then", "complete": True, "verdict": PASS, "deselected": []}
    return Record(**{**usual, "tests": list(entries), **fields})
