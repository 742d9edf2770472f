from pytest_qnnval import Verdict
from pytest_qnnval.session.command_bench import CommandBench, Step


def test_a_step_that_was_not_checked_is_set_apart_from_its_mark(qnnval, monkeypatch):
    monkeypatch.setattr(CommandBench, "examine", lambda _: [Step("inference", Verdict.NOT_JUDGED, "No converter.")])
    ran = qnnval("doctor")
    assert (ran.status, ran.out) == (4, "emulator\n  not checked inference: No converter.\n")
