"""Writing a record as the run goes on."""

import json
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval.errors import QnnvalError, Verdict
from pytest_qnnval.records.record import Entry, Record, read_record
from pytest_qnnval.records.recorder import as_recorded
from pytest_qnnval.session.run_record import RunRecord
from tests.results import PHONE, changed, comparison, latency


def entry(name, verdict=Verdict.PASS, checks=()):
    return Entry(test=str(name), device=PHONE, verdict=verdict, checks=list(checks))


def bytes_written():
    return int(dict(line.split(": ") for line in Path("/proc/thread-self/io").read_text().splitlines())["wchar"])


@pytest.fixture
def recorder():
    return RunRecord(Path("run"), Record(version="0", started="then"))


def test_500_latency_tests_write_a_few_times_the_records_size(recorder):
    timed = latency(1)
    timed.launches = timed.launches[:2]
    before = bytes_written()
    for number in range(500):
        recorder.begin(entry(number))
        recorder.begin(entry(number, checks=[timed]))
        recorder.put(entry(number, checks=[timed]))
    recorder.finish()
    assert bytes_written() - before < 5 * recorder.path.stat().st_size
    assert len(read_record(recorder.path).tests) == 500


def test_the_file_is_plain_json_after_every_step_and_no_pass_until_the_end(recorder):
    def on_disk():
        record = json.loads(recorder.path.read_bytes())
        return [test["test"] for test in record["tests"]], record["verdict"], record["complete"]

    recorder.begin(entry("a", checks=[latency(1)]))
    recorder.begin(entry("b"))
    assert on_disk() == (["a", "b"], "infrastructure", False)
    recorder.put(entry("b"))
    recorder.put(entry("a"))
    assert on_disk() == (["b", "a"], "inconclusive", False)
    recorder.record.complete = True
    recorder.finish()
    assert on_disk() == (["b", "a"], "pass", True)


def test_a_kill_in_the_middle_of_a_write_loses_only_that_entry(recorder):
    recorder.put(entry("a", checks=[comparison({})]))
    recorder.begin(entry("b"))
    before = recorder.path.read_bytes()
    recorder.put(entry("b", checks=[comparison({"é": "1"})]))
    after = recorder.path.read_bytes()
    for size in range(before.index(b"\n,"), len(after)):
        recorder.path.write_bytes(after[:size] + before[size:])
        record = read_record(recorder.path)
        assert (record.tests[0].checks, record.complete) == ([comparison({})], False)


def test_of_a_test_that_ran_twice_the_worse_entry_stays(recorder):
    recorder.put(entry("a", Verdict.FAIL))
    recorder.put(entry("a"))
    recorder.finish()
    assert [each.verdict for each in read_record(recorder.path).tests] == ["fail"]


def test_no_value_makes_a_record_unreadable():
    odd = changed(comparison({}), layers_compared=np.int64(3), summary="caf\udce9.bin")
    assert (as_recorded(odd).layers_compared, as_recorded(odd).summary) == (3, "caf\\udce9.bin")
    for value in (float("nan"), np.inf, object()):
        with pytest.raises(QnnvalError, match="cannot be recorded"):
            as_recorded(latency(1, soak_s=value))
