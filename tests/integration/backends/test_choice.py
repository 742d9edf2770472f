"""Each model goes to its own backend, whichever check or command meets it."""

from pathlib import Path

import pytest

from testbed.bench import TIMED
from testbed.rigs.boards import table
from tests.environment import DIGIT_INPUTS, DIGITS, older_sdk
from tests.harness import last_record


@pytest.fixture
def cpu():
    return table("cpu", transport="local", soc="SA8650", backend="cpu", runtime=older_sdk("2.47"))


def test_the_cpu_backend_has_nothing_to_compile(qnnval, cpu):
    Path("devices.toml").write_text(cpu)
    assert "P=6 is a setting of the HTP compiler" in qnnval("build", DIGITS, "-o", "x.bin", "--p", 6).refusal()
    assert "no binary to write" in qnnval("build", DIGITS, "-o", "x.bin").refusal()
    assert not Path("x.bin").exists()


def test_the_accuracy_command(qnnval, built, tmp_path):
    arguments = ("accuracy", "p6.bin", "--reference", DIGITS, "--inputs", DIGIT_INPUTS)
    assert qnnval(*arguments, "--max-steps", 3).status == 0
    assert last_record(tmp_path).tests[0].checks[0].kind == "closeness"
    assert "needs a threshold" in qnnval(*arguments).refusal()
    failed = qnnval(*arguments, "--min-sqnr-db", 290)
    assert (failed.status, "the error enters at" in failed.out) == (1, True)


def test_the_partitions_command(qnnval, digits):
    done = qnnval("partitions", DIGITS)
    assert (done.status, "1 island" in done.out) == (0, True)
    assert "1 or more" in qnnval("partitions", DIGITS, "--max-islands", 0).refusal()


def test_measuring_against_a_baseline(qnnval, built, tmp_path):
    Path("devices.toml").write_text(TIMED)
    qnnval("measure", "p6.bin", "--baseline", "base.bin", "--margin", 0.9, "--plan", "launches=6,samples=20")
    [result] = (check for check in last_record(tmp_path).tests[0].checks if check.kind == "not_slower")
    assert (result.margin, len(result.launches) >= 6, result.baseline.p, result.binary.p) == (0.9, True, 0, 6)
