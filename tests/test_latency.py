"""Budgets, on real samples and real estimates."""

import pytest

from pytest_qnnval.errors import CheckFailed, UsageError, Verdict

from .harness import QUICK, TIMED


def test_a_generous_budget_passes_and_a_tight_one_fails(bench, digits):
    qnn = bench(TIMED)
    binary = qnn.build(digits, p=6)
    budgets = {"median_ms": {"SA8650": 500}, "p99_ms": 2000, "first_ms": 5000, "load_ms": 5000}
    result = qnn.assert_latency(binary, **budgets, plan={"launches": 6, "samples": 120})
    assert [budget.verdict for budget in result.budgets] == [Verdict.PASS] * 4
    assert [len(launch.samples_us) for launch in result.launches] == [120] * 6
    assert all(launch.warmup >= 10 for launch in result.launches)
    assert "emulator time, not device time" in result.summary
    with pytest.raises(CheckFailed, match=r"FAIL.* median .* budget 0\.05 ms"):
        qnn.assert_latency(binary, median_ms=0.05, timer="accelerator", plan=QUICK)


def test_an_estimate_can_fail_a_budget_but_never_pass_one(emulator, digits):
    binary = emulator.build(digits, p=6)
    result = emulator.assert_latency(binary, median_ms=1000)
    assert (result.verdict, result.launches, result.median_ms) == (Verdict.NOT_JUDGED, [], None)
    lower_ms = result.binary.estimate.us_lower / 1e3
    assert emulator.measure(binary, median_ms=lower_ms).verdict is Verdict.NOT_JUDGED
    assert emulator.measure(binary, p99_ms=lower_ms * 0.99).verdict is Verdict.FAIL


def test_ddr_traffic(emulator, digits):
    binary = emulator.build(digits)
    traffic = emulator.assert_latency(binary, max_ddr_mb=1).binary.estimate.ddr_mb
    assert emulator.measure(binary, max_ddr_mb=traffic * 0.99).verdict is Verdict.FAIL


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "no budget"),
        ({"median_ms": -1}, "positive number"),
        ({"median_ms": float("nan")}, "positive number"),
        ({"median_ms": {"SM8650": 1}}, "no entry for device"),
        ({"median_ms": 1, "timer": "acelerator"}, "Did you mean 'accelerator'"),
        ({"median_ms": 1, "plan": {"launchs": 9}}, "Did you mean 'launches'"),
        ({"median_ms": 1, "plan": {"launches": 2}}, ">= 6"),
    ],
)
def test_bad_arguments(emulator, digits, arguments, message):
    with pytest.raises(UsageError, match=message):
        emulator.assert_latency(emulator.build(digits), **arguments)
