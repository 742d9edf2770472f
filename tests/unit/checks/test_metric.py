import numpy as np
import pytest

from pytest_qnnval import CheckFailed, UsageError
from pytest_qnnval.records.record import read_record
from pytest_qnnval.records.recorder import Recorder, new_record
from pytest_qnnval.reports.junit import properties
from tests.in_memory.toy_backend import Toy


@pytest.fixture
def qnn(in_memory):
    qnn = in_memory()
    qnn.run(qnn.build(Toy(), p=6), inputs=np.arange(24.0).reshape(3, 8))
    return qnn


def test_a_metric_names_its_binary_and_inputs(qnn):
    result = qnn.assert_metric("top-1", np.float32(0.75), at_least={"SM8650": 0.75, "second": 0.9})
    assert result.summary == "top-1 is 0.75, asked for at least 0.75: net, 3 inputs in 1 run, on first (SM8650)"
    assert ("qnn_metric_top-1", 0.75) in properties(qnn.test_run.entry())


@pytest.mark.parametrize("value", [0.1, 0.9, np.nan, np.inf])
def test_a_value_outside_its_limits_fails(qnn, value):
    with pytest.raises(CheckFailed, match=r"asked for at least 0\.2 and at most 0\.8"):
        qnn.assert_metric("error", value, at_least=0.2, at_most=0.8)


@pytest.mark.parametrize("right", [7, 9, 1, 3])
@pytest.mark.parametrize("wrap", [np.float32, np.asarray])
def test_a_float32_share_that_is_on_its_limit_passes(qnn, right, wrap):
    share = wrap(np.mean(np.arange(10) < right, dtype=np.float32))
    assert qnn.assert_metric("top-1", share, at_least=right / 10, at_most=right / 10).value == right / 10


def test_the_next_float32_fails_and_reads_as_less_than_its_limit(qnn):
    with pytest.raises(CheckFailed, match=r"is 0\.8999999, asked for at least 0\.9:"):
        qnn.assert_metric("top-1", np.nextafter(np.float32(0.9), np.float32(0)), at_least=0.9)


def test_a_device_without_a_limit_is_not_judged(qnn):
    assert qnn.assert_metric("top-1", 0, at_least={"first": None}).verdict == "not_judged"


@pytest.mark.parametrize(
    ("name", "value", "limits", "words"),
    [
        ("top-1", 1, {}, "no limit to assert"),
        ("top-1", [1], {"at_least": 0}, "one number, not list"),
        ("top-1", np.True_, {"at_least": 0}, "one number, not bool"),
        ("top-1", 1, {"at_least": np.nan}, "at_least must be a number"),
        ("top-1", 1, {"at_least": 2, "at_most": 1}, "No value"),
        (0.9, "top-1", {"at_least": 0}, "needs a name"),
    ],
)
def test_bad_arguments(qnn, name, value, limits, words):
    with pytest.raises(UsageError, match=words):
        qnn.assert_metric(name, value, **limits)


def test_a_metric_needs_a_run(in_memory):
    with pytest.raises(UsageError, match="this test has run none"):
        in_memory().assert_metric("top-1", 1, at_least=0.5)


def test_only_a_record_with_a_metric_has_format_2(qnn, tmp_path):
    recorder = Recorder(tmp_path, new_record(tmp_path))
    recorder.put(qnn.test_run.entry())
    assert read_record(recorder.path).qnnval_record == 1
    qnn.assert_metric("top-1", 1, at_least=0.5)
    qnn.test_run.test = "another test"
    recorder.put(qnn.test_run.entry())
    record = read_record(recorder.path)
    assert (record.qnnval_record, [len(entry.checks) for entry in record.tests]) == (2, [0, 1])
