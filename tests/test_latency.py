"""Budgets, on real samples and real estimates."""

import pytest

from pytest_qnnval.errors import CheckFailed, UsageError, Verdict
from pytest_qnnval.runners import Launch

from .harness import QUICK, TIMED, Intercept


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
    failure = qnn.visit.results[-1]
    assert any("Conv" in op for op in failure.costliest_ops)
    assert "outside the accelerator" in str(failure)


def test_too_few_samples_for_a_p99_is_said_before_the_run(bench, digits):
    qnn = bench(TIMED, plugin=(spy := Intercept()))
    with pytest.raises(UsageError, match=r"keep at most 90 .* needs 368"):
        qnn.assert_latency(qnn.build(digits), p99_ms=100, plan=QUICK)
    assert spy.jobs == []
    with pytest.raises(UsageError, match="time_limit_s"):
        qnn.assert_latency(qnn.build(digits), p99_ms=100, plan={"time_limit_s": 0.1})
    assert [job.count for job in spy.jobs] == [1, 6]


def test_the_relative_check_takes_turns(bench, digits):
    def scripted(job, launch):
        return Launch(
            job.count,
            execute_us=[{"digits P=6": 1020.0, "digits P=13": 1100.0}.get(job.program.label, 1000.0)] * job.count,
        )

    qnn = bench(TIMED, plugin=(spy := Intercept(scripted)))
    assert qnn.assert_not_slower(qnn.build(digits, p=6), plan=QUICK).slowdown == pytest.approx(0.02)
    assert "".join("AB"["P=" in job.program.label] for job in spy.jobs) == "ABBA" * 3
    with pytest.raises(CheckFailed, match=r"\+10\.0%.*margin 5\.0%"):
        qnn.assert_not_slower(qnn.build(digits, p=13), plan=QUICK)
    with pytest.raises(UsageError, match="same bytes"):
        qnn.assert_not_slower(qnn.build(digits), baseline=qnn.build(digits))


def test_estimates_never_pass_the_relative_check(emulator, digits):
    assert emulator.assert_not_slower(emulator.build(digits, p=6)).verdict is Verdict.NOT_JUDGED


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
