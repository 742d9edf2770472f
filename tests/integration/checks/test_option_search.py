"""Sweeps of VTCM, O and HVX threads with P."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import UsageError
from pytest_qnnval.runners import Launch
from testbed.bench import TIMED, Intercept
from testbed.rigs.boards import table
from tests.environment import DIGIT_INPUTS, DIGITS
from tests.harness import last_record


def test_on_estimates_there_is_a_shortlist_and_a_command_and_no_winner(qnnval, digits):
    done = qnnval("sweep", DIGITS, "--inputs", DIGIT_INPUTS, "--p", "6,13", "--vtcm-mb", "2,8", "--o", "2,3")
    record = last_record(Path.cwd())
    (result,) = record.tests[0].checks
    assert (done.status, record.qnnval_record, result.best, result.best_point) == (0, 2, None, None)
    combinations = [(p, vtcm, o) for vtcm in (2, 8) for p, o in ((0, 2), (0, 3), (6, 3), (13, 3))]
    assert sorted((point.p, point.vtcm_mb, point.o) for point in result.points) == sorted(combinations)
    assert all(point.size_bytes > 10_000 for point in result.points)
    assert {result.points[place].status for place in result.shortlist} == {"bit-accurate"}
    assert "not checked" in {point.status for point in result.points}
    assert result.points[result.lean].vtcm_mb == 2
    assert result.warnings == []

    Path("devices.toml").write_text('[devices.BOARD]\ntransport = "local"\nsoc = 52')
    assert qnnval(*shlex.split(re.search("to settle it: qnnval (.*)", done.out)[1])).status == 0
    again = {point.label for point in last_record(Path.cwd()).tests[0].checks[0].points}
    assert {result.points[place].label for place in result.shortlist} <= again
    assert qnnval("report", "qnnval-results", "-o", "report.html").status == 0


def test_one_size_on_the_command_line_is_the_baselines_too(qnnval, digits):
    assert qnnval("sweep", DIGITS, "--inputs", DIGIT_INPUTS, "--p", 6, "--vtcm-mb", 2).status == 0
    (result,) = last_record(Path.cwd()).tests[0].checks
    assert (result.binary.vtcm_mb, result.searched, len(result.points)) == (2, [], 2)


def test_on_a_board_only_finalists_are_checked_and_a_wrong_one_cannot_win(bench, digits):
    generator = np.random.default_rng(0)
    speeds = {"digits P=13 (VTCM 2 MB)": 0.5, "digits P=6 (VTCM 4 MB)": 0.8}

    def change(job, launch):
        if job.keep_outputs:
            return (
                launch(inputs=job.inputs[::-1])
                if job.program.label == "the twin of digits P=13 (VTCM 2 MB)"
                else launch()
            )
        times = 1000 * speeds.get(job.program.label, 1) * np.exp(0.002 * generator.normal(size=job.count))
        return Launch(job.count, execute_us=times.tolist())

    result = bench(TIMED, plugin=(spy := Intercept(change))).sweep(digits, p=[6, 13], vtcm_mb=[1, 2, 4])
    assert (result.best, result.best_point.vtcm_mb, result.best_binary.vtcm_mb) == (6, 4, 4)
    assert (result.htp_config["graphs"][0]["vtcm_mb"], round(result.best_point.gain, 1)) == (4, 0.2)
    assert [point.label for point in result.points if point.status == "differs"] == ["P=13, VTCM 2 MB"]
    assert result.points[result.lean].vtcm_mb == 1
    checked = {job.program.label for job in spy.jobs if job.program.label.startswith("the twin")}
    assert len(checked) <= 1 + 3 + 1 + 1 < len(result.points)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"vtcm_mb": [4, 64]}, "up to the 8 MB"),
        ({"vtcm_mb": []}, "is empty"),
        ({"o": [4]}, "O must be 1, 2 or 3"),
        ({"hvx_threads": ["2"]}, "whole numbers"),
        ({"hvx_threads": range(1, 65), "vtcm_mb": [2, 4]}, "2,176 builds"),
    ],
)
def test_bad_values_are_refused_before_anything_is_built(emulator, digits, options, words):
    with pytest.raises(UsageError, match=words):
        emulator.sweep(digits, **options)
    assert emulator.progress == []


def test_a_tests_settling_command_runs_from_the_working_folder(project, qnnval):
    body = "def test_sweep(qnn): print(qnn.sweep(digits, p=[6], vtcm_mb=[2]))"
    pytester = project(body, table("BOARD", transport="local", soc=52))
    Path("my tests").mkdir()
    for name in ("test_model.py", "digits.onnx", "digits.npy"):
        Path(name).rename(Path("my tests", name))
    command = re.search("to settle it: qnnval (.*)", str(pytester.runpytest("-s").stdout))[1]
    assert command.startswith("sweep 'my tests/digits.onnx' --inputs 'my tests/digits.npy'")
    assert qnnval(*shlex.split(command)).status == 0
