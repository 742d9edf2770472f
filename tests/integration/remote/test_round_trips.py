"""How many commands reach a board in a run that is under way. Each is a round trip, and labs are often far away."""

from contextlib import contextmanager

import numpy as np
import pytest

from testbed.bench import target_of
from tests.standin.sdk import net_run_keys


@pytest.fixture(params=["builtin", "net-run"])
def qnn(request, boards, bench, standin_sdk, digits):
    """The libraries are on the board, and the baseline's results are known."""
    keys = net_run_keys(standin_sdk) if request.param == "net-run" else {}
    qnn = bench(boards("adbd").table(latency="measured", workdir=f"/tmp/{request.param}", **keys))
    qnn.assert_bit_accurate(qnn.build(digits, p=6))
    return qnn


@pytest.fixture
def counting(qnn, monkeypatch):
    """Counts as for a test of its own, from taking the lease to giving it back."""

    @contextmanager
    def counting():
        target, opened = target_of(qnn), []
        target.step_aside()
        with monkeypatch.context() as patch:
            for name in ("open", "open_upload"):
                call = getattr(target.shell.transport, name)
                patch.setattr(target.shell.transport, name, lambda text, call=call: opened.append(text) or call(text))
            yield opened
            target.step_aside()

    return counting


@pytest.mark.thorough(but_every=2)
def test_commands_are_few(qnn, counting, digits):
    baseline, pushed = qnn.build(digits), target_of(qnn).store.pushed_bytes
    other = qnn.build(digits, o=2)
    with counting() as commands:
        qnn.assert_bit_accurate(other, baseline=baseline)
    assert target_of(qnn).store.pushed_bytes > pushed + other.path.stat().st_size
    assert len(commands) <= 10

    with counting() as commands:
        assert len(qnn.measure(other, plan={"samples": 4}).launches) == 20
    assert len(commands) <= 50

    with counting() as commands:
        outputs = qnn.run(other, inputs=np.random.default_rng(0).random((200, 1, 1, 8, 8), np.float32))
    assert len({output["logits"].tobytes() for output in outputs}) == 200
    assert len(commands) <= 40
