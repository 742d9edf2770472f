"""A loop on a board: its binary is loaded once, and state that comes back unchanged is not sent again."""

import numpy as np
import pytest

from pytest_qnnval import Loop, UsageError
from pytest_qnnval.runners.builtin import BuiltinRunner
from pytest_qnnval.runners.step_count import StepCount
from testbed import loops
from testbed.bench import target_of
from tests.environment import require_emulator

ROWS = 512


@pytest.fixture
def qnn(board, bench):
    require_emulator()
    return bench(board.table())


@pytest.fixture
def binary(qnn, tmp_path):
    return qnn.build(loops.counter(tmp_path / "counter.onnx", rows=ROWS), layers=False)


def test_a_step_takes_no_command_and_sends_no_state(qnn, board, binary, monkeypatch):
    def generate(step):
        state = step({"state": loops.start(ROWS)})["next"]
        sent, opened = board.cable.carried["up"], []
        with monkeypatch.context() as patch:
            transport = target_of(qnn).shell.transport
            patch.setattr(transport, "open", lambda text, call=transport.open: opened.append(text) or call(text))
            for _ in range(8):
                state = step({"state": state})["next"]
        assert opened == []
        assert board.cable.carried["up"] - sent < state.nbytes
        state[0, 0] = 100  # in place, so that only its bytes show the change
        return step({"state": state})["next"]

    state = qnn.run_loop(binary, generate)
    assert (state[0, 0].round(), state[1, 0].round()) == (101, 10)


def test_a_loop_goes_on_after_its_link_is_cut(qnn, board, binary):
    def generate(step):
        state = loops.start(ROWS)
        for number in range(4):
            state = step({"state": state})["next"]
            if number == 1:
                board.cable.cut()
        return state

    assert np.all(qnn.run_loop(binary, generate)[:, 0].round() == 4)


def test_a_loop_that_raises_leaves_nothing_running(qnn, board, binary):
    def generate(step):
        step({"state": loops.start(ROWS)})
        qnn.run(binary, inputs="random")  # a loop may use other models
        raise KeyError("logits")

    with pytest.raises(UsageError, match="KeyError"):
        qnn.run_loop(binary, generate)


def test_replayed_steps_are_counted_with_the_tools_of_the_board(qnn, binary, tmp_path, monkeypatch):
    answers, launch = [], BuiltinRunner.launch

    def launch_and_count(runner, job):
        count = StepCount(job, f"{job.folder}/out")
        answers.append(count.has_advanced())
        launched = launch(runner, job)
        answers.extend([count.has_advanced(), count.has_advanced()])
        return launched

    monkeypatch.setattr(BuiltinRunner, "launch", launch_and_count)
    candidate = qnn.build(tmp_path / "counter.onnx", p=6, layers=False)
    loop = Loop(lambda step: [step({"state": loops.start(ROWS) + number}) for number in range(3)])
    qnn.assert_bit_accurate(candidate, inputs=loop, layers=False)
    assert answers == [False, True, False]
    assert "running counter P=6: 3 of 3 steps" in qnn.progress
