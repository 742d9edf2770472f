"""A loop that goes wrong gets an error that names the cause, and leaves no result."""

from contextlib import suppress

import numpy as np
import pytest

from pytest_qnnval import CheckFailed, Loop, Model, UsageError
from pytest_qnnval.errors import DamagedFile
from pytest_qnnval.runners import resident
from pytest_qnnval.targets.store import Store
from testbed import loops

FEED = {"state": loops.start()}


def raises(step):
    step(FEED)
    raise KeyError("logits")


def never_steps(step):
    return [1, 2]


def never_ends(step):
    while True:
        with suppress(Exception):
            step(FEED)


def yields(step):
    yield step(FEED)


def hides_an_error(step):
    step(FEED)
    with suppress(BaseException):
        step({"state": np.zeros(3)})
    return "fine"


def stacks(step):
    step({"state": np.stack([loops.start()] * 2)})


BAD = {
    raises: r"Loop\(raises\) raised KeyError after step 0: 'logits'",
    never_steps: "never calls step",
    never_ends: "has not ended after 5 steps",
    yields: "gives a generator",
    hides_an_error: r"step 1 has shape \[3\]",
    stacks: "several inferences",
    lambda step: step(FEED, graph="decode"): "decode",
    lambda: None: "raised TypeError before its first step",
}


@pytest.fixture
def binary(emulator, tmp_path):
    return emulator.build(loops.counter(tmp_path / "counter.onnx"), p=6, layers=False)


def test_each_is_named_in_a_run_and_in_a_check(emulator, binary):
    for function, message in BAD.items():
        with pytest.raises(UsageError, match=message):
            emulator.run_loop(binary, Loop(function, max_steps=5))
    with pytest.raises(UsageError, match=BAD[never_ends]):
        emulator.assert_bit_accurate(binary, inputs=Loop(never_ends, max_steps=5), layers=False)
    assert {result.kind for result in emulator.test_run.results} == {"problem"}


def test_a_loop_s_own_assertion_stands_against_the_binary(emulator, binary):
    def generate(step):
        assert step(FEED)["next"].max() > 100

    with pytest.raises(CheckFailed, match="raised AssertionError after step 0"):
        emulator.run_loop(binary, generate)
    assert emulator.test_run.results[0].binary.p == 6


def test_a_crash_whose_log_is_longer_than_an_answer_is_no_fault_of_the_link(emulator, binary, monkeypatch):
    def start(job, there, command, *others, real=resident.start_process, **options):
        if job.program.path == binary.path:
            command = ["sh", "-c", "seq 1000; kill -SEGV $$"]
        return real(job, there, command, *others, **options)

    monkeypatch.setattr(resident, "start_process", start)
    with pytest.raises(CheckFailed, match=r"without P runs, and the candidate does not.*SIGSEGV"):
        emulator.run_loop(binary, loops.counting(2))


def test_a_loop_is_not_called_faulty_if_its_binary_was_damaged(emulator, binary, monkeypatch):
    monkeypatch.setattr(Store, "remove_damaged", lambda store: ["context.bin"])
    with pytest.raises(DamagedFile):
        emulator.run_loop(binary, raises)


def test_step_serves_only_while_the_loop_runs(emulator, binary):
    step = emulator.run_loop(binary, lambda step: step(FEED) and step)
    with pytest.raises(UsageError, match=r"after .* had returned"):
        step(FEED)


def test_a_function_and_a_loop_are_not_taken_for_other_inputs(emulator, binary):
    with pytest.raises(UsageError, match=r"give Loop\(function\)"):
        emulator.compare(binary, inputs=never_steps, layers=False)
    with pytest.raises(UsageError, match=r"qnn\.run_loop"):
        emulator.run(binary, inputs=Loop(never_steps))


def test_a_step_has_to_name_one_of_several_graphs(emulator, tmp_path):
    binary = emulator.build(Model(loops.prefill_and_decode(tmp_path), name="pair"), layers=False)
    with pytest.raises(UsageError, match=r"Step 0 names no graph.*step\(inputs, graph="):
        emulator.run_loop(binary, loops.counting(1))
    assert len(emulator.run_loop(binary, loops.counting(2), graph="decode")) == 2
