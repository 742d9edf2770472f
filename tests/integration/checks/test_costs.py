"""Footprint, time by node and P=19's estimate, on the real compiler."""

import json
from dataclasses import replace

import pytest

from pytest_qnnval import CheckFailed, UsageError, Verdict
from testbed.bench import TIMED, Intercept
from tests.standin.sdk import local_phone

PLAN = {"launches": 6, "samples": 8}


def test_a_footprint_is_judged_without_a_run_and_vouches_for_nothing(bench, digits, qnnval):
    runner = Intercept()
    qnn = bench(plugin=runner)
    binary = qnn.build(digits, layers=False)
    result = qnn.assert_footprint(binary, max_file_mb=1, max_memory_mb=10)
    assert (result.file_mb, result.ran_binary, runner.jobs) == (binary.path.stat().st_size / 1e6, False, [])
    assert json.loads(qnnval("inspect", binary.path, "--json").out)["contexts"][0]["memory_mb"] == result.memory_mb
    with pytest.raises(CheckFailed, match=r"as stated by the binary, budget .* MB: fail"):
        qnn.assert_footprint(binary, max_memory_mb=result.memory_mb * 0.99)
    with pytest.raises(UsageError, match="no budget"):
        qnn.assert_footprint(binary)


def test_the_estimated_time_of_p19_meets_no_budget(emulator, digits):
    usual, odd = (emulator.build(digits, p=p, layers=False) for p in (6, 19))
    assert emulator.measure(usual, median_ms=1e-4).verdict is Verdict.FAIL
    assert "another clock" in emulator.assert_latency(odd, median_ms=1e-4).summary
    rows = emulator.sweep(digits, p=[6, 19]).details
    assert (" 0.00" in rows[2], " 0.00" in rows[3]) == (True, False)


def test_the_emulator_gives_no_time_by_node(bench, digits):
    qnn = bench(TIMED)
    result = qnn.measure(qnn.build(digits, layers=False), plan=PLAN, ops=True)
    assert (result.node_ms, "no time by node" in str(result)) == ({}, True)


def test_a_slowdown_names_the_node_that_grew(bench, digits, tmp_path):
    def scripted(job, launch):
        """The candidate takes twice the time, and all that it has gained is in its last convolution."""
        real, is_slow = launch(count=1), job.program.label.endswith("P=6")
        cycles = dict.fromkeys(real.op_cycles, 10)
        if is_slow and cycles:
            cycles[[name for name in cycles if "Conv" in name][-1]] += sum(cycles.values())
        times = [2000.0 if is_slow else 1000.0] * job.count
        return replace(real, completed=job.count, execute_us=times, accelerator_us=[], op_cycles=cycles)

    runner = Intercept(scripted)
    qnn = bench(local_phone(tmp_path), plugin=runner)
    candidate = qnn.build(digits, p=6, layers=False)
    with pytest.raises(CheckFailed, match="the nodes that grew most"):
        qnn.assert_not_slower(candidate, plan=PLAN)
    node, gain = next(iter(qnn.test_run.results[0].grown_ms.items()))
    assert (node.endswith("Conv"), gain) == (True, pytest.approx(1))

    result = qnn.measure(candidate, plan=PLAN, ops=True)
    assert (next(iter(result.node_ms)), sum(result.node_ms.values())) == (node, pytest.approx(2))
    assert len(result.launches) == PLAN["launches"]
