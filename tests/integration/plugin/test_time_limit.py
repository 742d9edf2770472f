"""Under pytest-timeout, a wait for a device is the lab's time and not the model's."""

import pytest

from pytest_qnnval import Verdict
from testbed.bench import TIMED
from tests.environment import ROOT
from tests.harness import last_record


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_running_out_of_time_in_the_queue_is_infrastructure(project, bench, method):
    pytester = project("def test_waits(qnn): pass", TIMED)
    assert bench(TIMED).device
    result = pytester.runpytest_subprocess("--timeout=1", f"--timeout-method={method}")
    assert result.ret == 75
    [entry] = last_record(pytester.path).tests
    assert "Gave up waiting after 1 s (the test's timeout)" in entry.checks[0].summary


def test_the_timer_starts_afresh_once_the_device_is_held(project):
    body = """
        import signal, time
        @pytest.fixture
        def slow_queue(): signal.setitimer(signal.ITIMER_REAL, 30)
        def test_has_all_its_time(slow_queue, qnn): assert signal.getitimer(signal.ITIMER_REAL)[0] > 300
        @pytest.mark.timeout(0.5)
        def test_hangs(qnn): time.sleep(60)
    """
    pytester = project(body, TIMED)
    pytester.runpytest_subprocess("--timeout=600").assert_outcomes(passed=1, failed=1)
    assert [entry.verdict for entry in last_record(pytester.path).tests] == [Verdict.PASS, Verdict.FAIL]


def test_running_out_of_time_while_taking_a_lease_back_is_infrastructure(project):
    body = """
        import signal
        from pathlib import Path
        from testbed.bench import open_bench
        def test_loses_the_device(qnn):
            qnn._test_run.handle.target.step_aside()
            with open_bench(Path.cwd()) as rival:
                assert rival.device
                signal.setitimer(signal.ITIMER_REAL, 2)
                qnn._test_run.handle.target.retrying(lambda: None)
    """
    pytester = project(body, TIMED)
    assert pytester.runpytest_subprocess("--timeout=600", f"-opythonpath={ROOT}").ret == 75
    assert "was ended while it waited for device 'timed'" in last_record(pytester.path).tests[0].checks[0].summary
