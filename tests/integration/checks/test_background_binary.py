"""A verdict under a background binary rests on inferences that it really made, and its faults blame no binary."""

import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from pytest_qnnval import Model
from pytest_qnnval.errors import InfrastructureError, LaunchError, UsageError
from pytest_qnnval.runners.background_binary import BinaryLoad
from pytest_qnnval.runners.builtin import BuiltinRunner
from pytest_qnnval.runners.net_run import NetRunRunner
from testbed.bench import TIMED, Intercept, target_of
from testbed.loops import counter
from testbed.rigs.boards import table
from tests.harness import eventually, last_record
from tests.standin.sdk import PYTHON_FOLDER, make_sdk, net_run_keys

PLAN = {"launches": 6, "samples": 4}
FAULTS = {"dies": signal.SIGSEGV, "is killed": signal.SIGKILL, "hangs": signal.SIGSTOP}


def other(qnn):
    return qnn.build(Model(counter("other.onnx")), layers=False)


def tally_of(qnn):
    return next(Path(target_of(qnn).facts.root).glob("runs/*/tally"), None)


def processes_in(folder):
    """Those of the background binary itself, which work in its folder, without the shells that guard them."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink() == folder and b"python" in (process / "cmdline").read_bytes()[:200]:
                found.append(int(process.name))
        except OSError:
            continue
    return found


class Timed:
    """Stands for the timed binary's launches: each kind runs once, and from then on `during` is all that happens."""

    def __init__(self, monkeypatch, kind):
        self.during = lambda job: None
        launches, launch = {}, kind.launch

        def replay(runner, job):
            key = (job.program.label, job.count, job.keep_outputs)
            if job.profile:
                self.during(job)
            if key not in launches or job.seconds:
                launches[key] = launch(runner, job)
            return launches[key]

        monkeypatch.setattr(kind, "launch", replay)


@pytest.fixture
def timed(monkeypatch):
    return Timed(monkeypatch, BuiltinRunner)


@pytest.fixture
def qnn(bench, digits):
    return bench(TIMED)


def await_more(tally):
    seen = tally.read_text()
    eventually(lambda: tally.read_text() != seen)


@settings(max_examples=2, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(fault=st.sampled_from([None, *FAULTS]), at=st.integers(1, 6), brings_down=st.booleans())
@example(fault=None, at=1, brings_down=False)
@example(fault="hangs", at=6, brings_down=False)
@example(fault="dies", at=2, brings_down=True)
def test_a_verdict_stands_exactly_if_the_binary_ran_to_the_end(qnn, timed, digits, fault, at, brings_down):
    def during(job):
        launched.append(job)
        tally = tally_of(qnn)
        if fault is None or len(launched) < at:
            await_more(tally)
        elif len(launched) == at:
            (pid,) = processes_in(tally.parent)
            os.kill(pid, FAULTS[fault])
            if fault == "hangs":
                patch.setattr("pytest_qnnval.runners.background_binary.time", Hurried)
            if brings_down:
                raise LaunchError("The timed binary crashed")
        counts.append(int(tally.read_text()))
        folders.add(tally.parent)

    launched, counts, folders, earlier = [], [], set(), len(qnn.test_run.results)
    binary, background = qnn.build(digits, p=6, layers=False), other(qnn)
    timed.during = during
    with pytest.MonkeyPatch.context() as patch:
        if fault:
            words = "made no inference for" if fault == "hangs" else "ended early"
            with pytest.raises(InfrastructureError, match=f"^The background binary other without P {words}"):
                qnn.assert_latency(binary, median_ms=1e6, background=background, plan=PLAN)
            assert [result.judgements for result in qnn.test_run.results[earlier:]] == [[]]
        else:
            result = qnn.assert_latency(binary, median_ms=1e6, background={"timed": background}, plan=PLAN)
            assert (result.verdict, [each for each in result.warnings if "background" in each]) == ("pass", [])
            assert result.background_inferences >= len(counts)
            assert f"which made {result.background_inferences:,} inferences meanwhile" in str(result)
            assert [each.binary.model for each in result.judgements] == ["digits"]
    eventually(lambda: not any(map(processes_in, folders)))
    assert tally_of(qnn) is None


class Hurried:
    """A clock by which the device's timeout passes in a fraction of a second."""

    @staticmethod
    def monotonic():
        return time.monotonic() * 2000


def test_inferences_between_launches_do_not_count(qnn, timed, digits, monkeypatch):
    def paused(counting):
        def only_between(load):
            (pid,) = processes_in(tally_of(qnn).parent)
            os.kill(pid, signal.SIGSTOP)
            eventually(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
            with counting(load):
                yield
            os.kill(pid, signal.SIGCONT)
            await_more(tally_of(qnn))

        return contextmanager(only_between)

    monkeypatch.setattr(BinaryLoad, "counting", paused(BinaryLoad.counting))
    with pytest.raises(InfrastructureError, match="finished no inference beside the timed launches"):
        qnn.assert_latency(qnn.build(digits, layers=False), median_ms=1e6, background=other(qnn), plan=PLAN)


def net_run_device(tmp_path, **env):
    keys = net_run_keys(make_sdk(tmp_path / "sdk"))
    return table("timed", transport="local", soc=52, latency="measured", env={"PATH": PYTHON_FOLDER, **env}, **keys)


def test_net_run_counts_whole_rounds(bench, digits, tmp_path, monkeypatch):
    def during(job):
        rounds.append(tally_of(qnn).read_text().split())
        if len(rounds) <= 2:
            await_more(tally_of(qnn))

    qnn, rounds = bench(net_run_device(tmp_path)), []
    Timed(monkeypatch, NetRunRunner).during = during
    result = qnn.measure(qnn.build(digits, layers=False), background=other(qnn), plan=PLAN)
    first_whole = len(rounds[0]) + 1
    assert result.background_inferences >= int(rounds[-1][first_whole]) > 0
    assert "made no inference while it was being loaded" in result.warnings[-1]


def test_a_binary_that_does_not_start_is_nobodys_failure(bench, digits, tmp_path):
    qnn = bench(net_run_device(tmp_path, STANDIN_FAULT="say:no memory"))
    with pytest.raises(InfrastructureError, match="The background binary does not run, so nothing was timed"):
        qnn.assert_latency(qnn.build(digits, p=6, layers=False), median_ms=1e6, background=other(qnn), plan=PLAN)
    assert [result.judgements for result in qnn.test_run.results] == [[]]


def test_where_it_would_not_run(bench, digits):
    qnn = bench(TIMED, plugin=Intercept())
    binary = qnn.build(digits, layers=False)
    with pytest.raises(UsageError, match="cannot keep other without P running and count its inferences"):
        qnn.measure(binary, background=other(qnn), plan=PLAN)
    with pytest.raises(UsageError, match="max_ddr_mb alone times nothing"):
        qnn.assert_latency(binary, max_ddr_mb=100, background=other(qnn))
    with pytest.raises(UsageError, match=r"or a Binary, not Model\("):
        qnn.measure(binary, background=digits)


def test_an_estimate_says_that_it_was_not_run(emulator, digits):
    result = emulator.assert_latency(emulator.build(digits), median_ms=1e6, max_ddr_mb=100, background=other(emulator))
    assert (result.verdict, result.background_inferences) == ("not_judged", None)
    assert "the background binary was not run" in result.warnings[0]


def test_it_is_handed_over_and_never_vouched_for(project, qnnval, monkeypatch):
    body = f"""
        def test_both(qnn):
            timed = qnn.build(digits, layers=False)
            qnn.assert_latency(timed, median_ms=1e6, background=Binary("other.bin"), plan={PLAN})
    """
    pytester = project(body, TIMED)
    assert qnnval("build", counter("other.onnx"), "-o", "other.bin").status == 0
    assert pytester.runpytest("--qnn-build-only", "--qnn-builds=builds").ret == 0
    with monkeypatch.context() as patch:
        patch.setattr("pytest_qnnval.backends.htp_supply.read_info", None)
        pytester.runpytest("--qnn-builds=builds").assert_outcomes(passed=1)
    (result,) = last_record(pytester.path).tests[0].checks
    assert (result.background, result.background_inferences > 0) == ("the binary other.bin", True)
    assert qnnval("verify", "other.bin", "--record", "qnnval-results").status == 1
