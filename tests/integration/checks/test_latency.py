"""Budgets, on real samples and real estimates."""

import shutil
import time

import msgspec
import numpy as np
import pytest

from pytest_qnnval import Binary, Model
from pytest_qnnval.errors import CheckFailed, InfrastructureError, LaunchError, UsageError, Verdict
from pytest_qnnval.runners import Launch
from testbed.bench import TIMED, Intercept
from tests.harness import QUICK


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
    failure = qnn.test_run.results[-1]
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
    assert "".join("AB"["P=" in job.program.label] for job in spy.jobs) == "ABBA" * 3 + "B"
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


def test_a_result_names_the_graphs_that_it_left_out(emulator, digits, tmp_path):
    both = Model([shutil.copy(digits.path, tmp_path / f"{name}.onnx") for name in ("left", "right")])
    old, new = (Binary(emulator.build(both, p=p, layers=False).path, graph="left") for p in (0, 6))
    for result in (emulator.measure(new, max_ddr_mb=1), emulator.assert_not_slower(new, baseline=old)):
        assert "graph 'left' only (not 'right')" in result.summary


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
        *(({"p99_ms": bad}, "positive number") for bad in (True, np.True_, np.inf, 10**400, "4", np.ones(2))),
        ({"median_ms": {"SA8650": np.ones(2)}}, "positive number"),
        ({"median_ms": 1, "soak_s": np.float32("nan")}, "soak_s"),
        ({"median_ms": 1, "soak_s": 1e200}, "at most 1,000,000"),
        ({"median_ms": 1, "timer": np.array(["execute"] * 2)}, "not a timer"),
        *(({"median_ms": 1, "background": bad}, "background") for bad in (np.int8(1), ["a"], " ", "a\0", "\udc80")),
        *(({"median_ms": 1, "plan": {"cool_to_c": bad}}, "cool_to_c") for bad in (np.nan, "-inf", np.True_)),
        ({"median_ms": 1, "plan": {"time_limit_s": np.nan}}, "time_limit_s"),
        ({"median_ms": 1, "plan": {"samples": np.inf}}, "samples"),
    ],
)
def test_bad_arguments(emulator, digits, arguments, message):
    with pytest.raises(UsageError, match=message):
        emulator.assert_latency(emulator.build(digits), **arguments)


def scripted(fails=lambda job: False, inference_us=1000.0, hang_s=0):
    """A runner that gives timings only, and that crashes or hangs where `fails` says so."""

    def change(job, launch):
        if fails(job):
            time.sleep(hang_s)
            raise LaunchError(f"{job.program.label} died")
        return Launch(job.count, execute_us=[inference_us] * job.count)

    return Intercept(change)


def is_candidate(job):
    return "P=" in job.program.label


def test_numpy_values_work_and_are_recorded_as_plain_ones(bench, digits):
    qnn = bench(TIMED, plugin=scripted())
    binary, plan = qnn.build(digits, p=6), {"launches": np.int64(6), "samples": np.uint8(20)}
    words = {"timer": np.str_("execute"), "background": np.str_("sleep 300")}
    latency = qnn.assert_latency(binary, median_ms=np.float32(2), soak_s=np.int8(1), plan=plan, **words)
    relative = qnn.assert_not_slower(binary, margin=np.float64(0.1), plan=plan)
    stored = msgspec.json.decode(msgspec.json.encode([latency, relative]))
    assert (stored[0]["budgets"][0]["limit"], stored[0]["background"], stored[1]["margin"]) == (2, "sleep 300", 0.1)


def test_a_long_warm_up_is_reported(bench, digits):
    qnn = bench(TIMED, plugin=Intercept(lambda job, _: Launch(job.count, execute_us=[2000.0] * 45 + [1000.0] * 55)))
    result = qnn.measure(qnn.build(digits), plan={"launches": 6, "samples": 100})
    assert "330 steady samples after 270 of warm-up (45% dropped, at most 45 a launch)" in str(result)
    assert "the slowest of them took 2 ms" in result.warnings[0]


@pytest.mark.parametrize(
    ("check", "arguments", "is_fatal"),
    [
        ("measure", {"plan": QUICK}, lambda job: job.count == 20),
        ("measure", {"plan": QUICK, "soak_s": 3}, lambda job: job.seconds),
        ("measure", {}, lambda job: job.count == 6),
        ("assert_not_slower", {"plan": QUICK}, lambda job: job.count == 20),
        ("assert_not_slower", {}, lambda job: job.count == 6),
    ],
)
def test_a_build_is_blamed_only_if_its_baseline_survives_the_same_job(bench, digits, check, arguments, is_fatal):
    def fails(job):
        if is_fatal(job) and is_candidate(job):
            deaths.append(job)
        return is_fatal(job) and (is_candidate(job) or (deaths and baseline_dies))

    qnn = bench(TIMED, plugin=(spy := scripted(fails)))
    for baseline_dies in (False, True):
        deaths = []
        with pytest.raises(InfrastructureError if baseline_dies else CheckFailed):
            getattr(qnn, check)(qnn.build(digits, p=6), **arguments)
        died, again = spy.jobs[-2:]
        assert (deaths, is_candidate(again)) == ([died], False)
        assert (again.count, again.seconds, again.profile) == (died.count, died.seconds, died.profile)


def test_a_plan_is_sized_to_the_timeout_or_refused_beforehand(bench, digits):
    qnn = bench(TIMED + "timeout = 30", plugin=(spy := scripted(inference_us=125_000.0)))
    binary = qnn.build(digits, p=6)
    assert len(qnn.measure(binary, plan={"time_limit_s": 9000}).launches[0].samples_us) == 80
    with pytest.raises(UsageError, match=r"timeout of device 'timed', 30 s: 400 inferences .* about 50 s"):
        qnn.measure(binary, plan={"samples": 400})
    assert spy.jobs[-1].count == 6


@pytest.mark.parametrize(("inference_us", "error"), [(60_000.0, UsageError), (1000.0, CheckFailed)])
def test_a_launch_that_times_out_has_hung_only_if_it_had_ample_time(bench, digits, inference_us, error):
    qnn = bench(TIMED + "timeout = 1", plugin=scripted(lambda j: is_candidate(j) and j.count == 20, inference_us, 1))
    with pytest.raises(error, match="does not fit the timeout" if error is UsageError else "the candidate does not"):
        qnn.measure(qnn.build(digits, p=6), plan=QUICK)


def test_timing_checks_leave_hashes_after_their_last_timed_launch(bench, digits):
    def change(job, launch):
        return launch() if job.keep_outputs else Launch(job.count, execute_us=[1000.0] * job.count)

    qnn = bench(TIMED, plugin=(spy := Intercept(change)), keep_golden=True)
    binary = qnn.build(digits, p=6)
    results = [qnn.measure(binary, plan=QUICK), qnn.assert_not_slower(binary, plan=QUICK)]
    assert [job.keep_outputs for job in spy.jobs] == [False] * 6 + [True] + [False] * 12 + [True]
    assert not any(path.is_file() for path in (qnn.test_run.context.folders.scratch / "pulled").rglob("*"))
    expected = qnn.compare(binary, layers=False)
    assert [(each.hashes, each.golden) for each in results] == [(expected.hashes, expected.golden)] * 2


def test_a_runner_that_gives_timings_only_leaves_a_warning_and_no_hashes(bench, digits):
    qnn = bench(TIMED, plugin=scripted())
    result = qnn.assert_latency(qnn.build(digits, p=6), median_ms=2, plan=QUICK)
    assert (result.verdict, result.hashes, result.hollow) == (Verdict.PASS, {}, [])
    assert "no hashes are kept" in result.warnings[-1]
