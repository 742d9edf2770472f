import signal
from pathlib import Path

import pytest

from testbed import models
from tests.harness import last_record

SUITE = """
@pytest.mark.qnn_p_points(6, 13)
def test_accurate(qnn, qnn_p):
    qnn.assert_bit_accurate(qnn.build(digits, p=qnn_p))
def test_latency(qnn):
    qnn.assert_latency(qnn.build(digits), median_ms=5)
"""


def test_a_run_against_a_record(project):
    pytester = project(SUITE)
    pytester.runpytest_subprocess("--qnn-results=kept", "--qnn-keep-golden").assert_outcomes(passed=2, skipped=1)
    assert len(list(Path("kept/golden").iterdir())) <= 4 * 16  # shared by both P points
    pytester.runpytest_subprocess("--qnn-against=kept", "-n2").assert_outcomes(passed=2, skipped=1)
    assert len(last_record(pytester.path).tests) == 3
    fewer = pytester.runpytest_subprocess("--qnn-against=kept", "--qnn-p=6")
    assert fewer.ret == 1
    fewer.stdout.fnmatch_lines(["*1 test of the old record vanished*P13*"])
    project(SUITE.replace("    qnn.assert_bit", "    pytest.skip()\n    qnn.assert_bit"))
    assert pytester.runpytest_subprocess("--qnn-against=kept").ret == 1
    project(SUITE)
    models.edited_digits("digits.onnx", "/down/down.0/Conv")
    edited = pytester.runpytest_subprocess("--qnn-against=kept")
    edited.assert_outcomes(failed=2, skipped=1)
    edited.stdout.fnmatch_lines(["*tensors changed, first '_Relu_1_output_0_QuantizeLinear'", "*by at most * steps"])


def test_a_run_against_a_record_that_compares_nothing_does_not_pass(project):
    pytester = project("def test_nothing(qnn): assert qnn.device")
    assert pytester.runpytest_subprocess("--qnn-results=kept").ret == 0
    result = pytester.runpytest_subprocess("--qnn-against=kept")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stdout.fnmatch_lines(["*no test had a result that could be compared*"])


def test_a_killed_run_keeps_what_it_finished(project):
    pytester = project(SUITE + "def test_dies(qnn):\n    import os\n    os.kill(os.getpid(), 9)")
    assert pytester.runpytest_subprocess().ret == -signal.SIGKILL
    record = last_record(pytester.path)
    assert [entry.verdict for entry in record.tests] == ["pass", "pass", "not_judged", "infrastructure"]
    assert not record.complete


def test_workers_share_one_run_of_the_baseline(project):
    pytester = project(SUITE.replace("6, 13", "2, 6, 13, 16"))
    pytester.makeconftest(
        """
        import types
        def pytest_qnn_runner(default):
            def launch(job):
                with open("launches", "a") as file:
                    print(job.program.label, file=file)
                return default.launch(job)
            return types.SimpleNamespace(name=default.name, launch=launch)
        """
    )
    pytester.runpytest_subprocess("-n2", "-k", "accurate").assert_outcomes(passed=4)
    launches = Path("launches").read_text().splitlines()
    assert (len(launches), len(set(launches))) == (10, 10)
