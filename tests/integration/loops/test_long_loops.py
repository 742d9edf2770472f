"""A long loop shows how far it has come, is not taken for a hang, and loads its reference once."""

import onnx
import pytest

from pytest_qnnval import Loop, UsageError
from pytest_qnnval.checks.loops import rollout
from pytest_qnnval.compile import kept_reference
from pytest_qnnval.host import child
from pytest_qnnval.runners import process
from pytest_qnnval.targets import guard
from testbed import loops
from testbed.bench import target_of


@pytest.fixture
def binary(emulator, tmp_path):
    return emulator.build(loops.counter(tmp_path / "counter.onnx"), p=6, layers=False)


def test_a_rollout_and_its_replay_show_a_count(emulator, binary, tmp_path, monkeypatch):
    seen, start_process = tmp_path / "seen", process.start_process

    def start_lingering(job, deployment, command, *rest):
        script = f'"$@" || exit; for n in $(seq 300); do [ -e {seen} ] || sleep 0.1; done'
        return start_process(job, deployment, ["sh", "-c", script, "sh", *command], *rest)

    monkeypatch.setattr(rollout, "_SECONDS_BETWEEN_PROGRESS_LINES", 0)
    monkeypatch.setattr(guard, "_SECONDS_BETWEEN_LOOKS", 0.2)
    monkeypatch.setattr(process, "start_process", start_lingering)
    emulator.on_progress = lambda line: line.endswith("9 of 9 steps") and seen.touch()
    emulator.assert_bit_accurate(binary, inputs=Loop(loops.counting(9)), layers=False)
    assert "running Loop(generate) on counter without P: step 7" in emulator.progress
    assert "running counter P=6: 9 of 9 steps" in emulator.progress


def test_the_timeout_starts_afresh_while_a_launch_advances(emulator):
    target = target_of(emulator)
    slow = target.start(target.new_folder(), "exec sleep 0.5").wait(0.05, has_advanced=lambda: True)
    assert (slow.stopped, slow.status) == (False, 0)
    answers = iter([True, True, False])
    assert target.start(target.new_folder(), "exec sleep 600").wait(0.05, has_advanced=answers.__next__).stopped


def test_a_reference_is_loaded_once_for_a_rollout(emulator, binary, monkeypatch):
    calls = []
    for module, name in ((child, "call"), (kept_reference, "load_exposing")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, real=real: calls.append(real.__name__) or real(*given))

    def generate(step):
        calls.clear()
        state = loops.start()
        for _ in range(5):
            state = step({"state": state})["next"]
        assert (state.min(), calls) == (5, ["load_exposing"])

    assert emulator.assert_close(binary, inputs=Loop(generate), min_sqnr_db=40, layers=False)


def test_a_reference_that_cannot_run_says_why(emulator, binary, tmp_path):
    model = onnx.load(tmp_path / "counter.onnx")
    model.graph.node[0].op_type = "Unheard"
    onnx.save(model, tmp_path / "broken.onnx")
    with pytest.raises(UsageError, match=r"ONNX Runtime cannot run the reference .*Unheard"):
        emulator.assert_close(
            binary, reference="broken.onnx", inputs=Loop(loops.counting(2)), min_sqnr_db=40, layers=False
        )
