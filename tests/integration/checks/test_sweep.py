import json
import re
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_qnnval import Model
from pytest_qnnval.checks.timing import sweep, sweep_journal
from pytest_qnnval.compile.compiler import BuiltinCompiler
from pytest_qnnval.errors import CheckFailed, InfrastructureError, LaunchError, UsageError, Verdict
from pytest_qnnval.runners import Launch
from testbed.bench import TIMED, Intercept
from tests.environment import DIGIT_INPUTS, DIGITS
from tests.harness import last_record


def p_of(job):
    return int(found[1]) if (found := re.search(r"P=(\d+)", job.program.label)) else 0


def scripted_timings(speed):
    """Outputs are really computed. Timings are 1 ms with 2% of noise between launches, times `speed(p)`."""
    generator = np.random.default_rng(0)

    def change(job, launch):
        if job.keep_outputs:
            return launch()
        times = 1000 * speed(p_of(job)) * np.exp(0.02 * (generator.normal() + generator.normal(size=job.count)))
        return Launch(job.count, execute_us=times.tolist())

    return Intercept(change)


def test_all_17_rows_with_one_p_that_hangs_in_the_compiler(qnnval, digits, monkeypatch, tmp_path):
    def compile_with_a_hang(self, request, output):
        return real(self, replace(request, timeout=0.001) if request.options.p == 8 else request, output)

    real = BuiltinCompiler.compile
    monkeypatch.setattr(BuiltinCompiler, "compile", compile_with_a_hang)
    done = qnnval("sweep", DIGITS, "--inputs", DIGIT_INPUTS, "--name", "swept")
    assert done.status == 0
    assert len(re.findall(r"(?m)^ +\d+  (baseline|bit-accurate) +[\d,]+ ", done.out)) == 16
    assert re.search(r"P=8 does not build: .*did not finish", done.out)
    assert "ranked by the compiler's estimates, a tie" in done.out
    assert len(last_record(tmp_path).tests[0].checks[0].points) == 17


def test_a_faster_point_is_recommended_with_its_config(bench, digits):
    result = bench(TIMED, plugin=scripted_timings(lambda p: 0.9 if p == 13 else 1)).sweep(digits, p=[2, 6, 13, 16, 19])
    assert result.best == 13
    assert next(point.gain for point in result.points if point.p == 13) == pytest.approx(0.1, abs=0.03)
    printed = json.loads(str(result).partition("htp_context.json for P=13:")[2])
    assert printed["graphs"] == [{"graph_names": ["digits"], "O": 3, "vtcm_mb": 8, "finalize_config": {"P": 13}}]
    assert printed["devices"] == [{"soc_model": 52, "dsp_arch": "v73"}]


def test_equal_points_are_a_tie(bench, digits):
    result = bench(TIMED, plugin=scripted_timings(lambda p: 1)).sweep(digits, p=[2, 6, 13])
    assert (result.best, result.htp_config) == (None, None)
    assert "a tie" in result.summary


def test_a_point_that_is_wrong_or_does_not_run_cannot_win(bench, digits):
    timed = scripted_timings(lambda p: 0.5 if p in (2, 6, 16) else 1)

    def change(job, launch):
        if p_of(job) == 2 or (p_of(job) == 16 and not job.keep_outputs):
            raise LaunchError("it hung")
        return launch(inputs=job.inputs[::-1]) if p_of(job) == 6 else timed._change(job, launch)

    result = bench(TIMED, plugin=Intercept(change)).sweep(digits, p=[2, 6, 13, 16])
    assert [point.status for point in result.points] == [
        "baseline",
        "does not run",
        "differs",
        "bit-accurate",
        "does not run",
    ]
    assert result.best is None


def test_the_bandwidth_limit(emulator, digits):
    result = emulator.sweep(digits, p=[6], max_ddr_mb=0.001)
    assert result.verdict is Verdict.FAIL
    assert all(point.over_limit for point in result.points)
    assert any(point.pareto for point in emulator.sweep(digits, p=[6], max_ddr_mb=1).points)


def test_an_interrupted_sweep_resumes_and_a_finished_one_does_not(bench, digits):
    def fail_at_13(job, launch):
        if p_of(job) == 13:
            raise InfrastructureError("the lab caught fire")
        if p_of(job) == 2:
            raise LaunchError("it hung")
        return launch()

    devices = '[devices.resuming]\ntransport = "local"\nsoc = 52'
    first = bench(devices, plugin=Intercept(fail_at_13))
    with pytest.raises(InfrastructureError):
        first.sweep(digits, p=[2, 6, 13])
    first.test_run.close()
    second = bench(devices, plugin=(spy := Intercept()))
    assert [point.resumed for point in second.sweep(digits, p=[2, 6, 13]).points] == [False, False, True, False]
    assert {p_of(job) for job in spy.jobs} == {0, 2, 13}
    assert not any(point.resumed for point in second.sweep(digits, p=[2]).points)


@pytest.fixture
def small(digits):
    return Model(digits.path, inputs="random")


def test_points_may_be_any_collection_of_whole_numbers(emulator, small):
    for points in (np.array([0, 6]), range(6, 7), {"SA8650": np.array([6, 6])}, np.int8(6)):
        assert [point.p for point in emulator.sweep(small, p=points).points] == [0, 6]
    for nonsense in (np.array([6.5]), np.array([[6]]), [np.True_], "6", b"\x06", np.nan, range(10**12)):
        with pytest.raises(UsageError, match=r"whole number|not a valid P"):
            emulator.sweep(small, p=nonsense)


def test_a_point_is_not_blamed_for_a_timed_launch_that_the_baseline_fails_too(bench, small):
    def change(job, launch):
        if not job.keep_outputs and any(p_of(each) and not each.keep_outputs for each in spy.jobs):
            raise LaunchError(f"{job.program.label} died")
        return launch() if job.keep_outputs else Launch(job.count, execute_us=[1000.0] * job.count)

    with pytest.raises(InfrastructureError, match="without P died"):
        bench(TIMED, plugin=(spy := Intercept(change))).sweep(small, p=[6])
    assert [(p_of(job), job.count) for job in spy.jobs[-2:]] == [(6, 100), (0, 100)]


def test_a_point_is_not_blamed_for_a_usage_error_or_an_unstable_baseline(bench, digits):
    def change(job, launch):
        if p_of(job) and refusal:
            raise refusal
        is_settled = any(map(p_of, spy.jobs)) and "twin" not in job.program.label
        return launch(inputs=job.inputs[::-1]) if is_settled else launch()

    qnn = bench(plugin=(spy := Intercept(change)))
    refusal = UsageError("a key is misplaced")
    with pytest.raises(UsageError, match="misplaced"):
        qnn.sweep(digits, p=[6])
    refusal = None
    with pytest.raises(CheckFailed, match="disagrees with itself"):
        qnn.sweep(digits, p=[6])


def test_a_sweep_is_as_hollow_as_its_comparisons(bench, digits):
    qnn = bench(plugin=Intercept(lambda job, launch: launch(inputs=[job.inputs[0]] * len(job.inputs))))
    result = qnn.sweep(digits, p=[6, 13])
    assert result.hollow == result.accuracy.hollow != []
    assert [result.warnings.count(reason) for reason in result.hollow] == [1] * len(result.hollow)


@pytest.mark.parametrize(
    ("ending", "setting", "hours", "resumes"),
    [
        (KeyboardInterrupt, "", 11, True),
        (UsageError, "", 0, False),
        (InfrastructureError, "", 13, False),
        (InfrastructureError, 'env = { FIRMWARE = "new" }', 0, False),
    ],
)
def test_what_a_sweep_resumes_from(bench, small, monkeypatch, tmp_path, ending, setting, hours, resumes):
    def end(*arguments):
        raise ending("stop")

    devices = f'{TIMED}tags = ["{tmp_path.name}"]\n'
    first = bench(devices)
    monkeypatch.setattr(sweep, "_time", end)
    with pytest.raises(ending):
        first.sweep(small, p=[6])
    first.test_run.close()
    monkeypatch.setattr(sweep, "_time", lambda *arguments: None)
    monkeypatch.setattr(sweep_journal, "time", SimpleNamespace(time=lambda: time.time() + hours * 3600))
    result = bench(devices + setting, plugin=(spy := Intercept())).sweep(small, p=[6])
    assert (result.points[1].resumed, any(map(p_of, spy.jobs))) == (resumes, not resumes)
