"""Passes that show too little, crashes that are not the model's, and odd values from users and runners."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_qnnval import Model
from pytest_qnnval.errors import InfrastructureError, LaunchError, UsageError
from pytest_qnnval.runners.process import run_process
from testbed import models
from testbed.bench import Intercept


def test_spoilt_inputs_and_one_dead_output_are_hollow(emulator):
    nodes = [models.node("Tanh", ["x"], ["live"]), models.node("Relu", ["x"], ["dead"])]
    path = models.save("two.onnx", nodes, {"x": [1, 8]}, {"live": [1, 8], "dead": [1, 8]})
    binary, ramp = emulator.build(path, p=6), np.arange(1, 9, dtype="f")
    assert emulator.compare(binary, inputs=ramp).warnings == []
    for inputs in (-ramp, [-ramp, -ramp / 2]):
        (reason,) = emulator.compare(binary, inputs=inputs).hollow
        assert "output 'dead' is constant" in reason
    assert "NaN or infinity in the input" in emulator.compare(binary, inputs=ramp * np.nan).hollow[0]
    assert "only 1 distinct input" in emulator.compare(binary, inputs=[ramp, ramp]).warnings[0]


def test_twins_without_an_inner_layer_are_hollow(emulator):
    binary = emulator.build(Model(models.float_cnn("cnn.onnx"), inputs="random"))
    whole = emulator.assert_close(binary, min_sqnr_db=np.float32(20))
    assert (whole.hollow, type(whole.thresholds.min_sqnr_db)) == ([], float)
    assert {pair: len(hashes) for pair, hashes in whole.hashes.items()} == {"layers": 7, "outputs": 1}
    renamed = Path("cnn.onnx").read_bytes()
    for name in (b"c1", b"r1", b"c2", b"s2"):
        renamed = renamed.replace(b"\2" + name, b"\2" + name.upper())
    Path("renamed.onnx").write_bytes(renamed)
    assert "No inner layer" in emulator.assert_close(binary, reference="renamed.onnx", min_sqnr_db=20).hollow[0]
    for limits in ({"min_sqnr_db": np.True_}, {"min_sqnr_db": np.nan}, {"min_cosine": 99}, {"max_steps": -1}):
        with pytest.raises(UsageError, match="must be"):
            emulator.assert_close(binary, **limits)


def test_a_pass_names_the_graph_that_it_left_out(emulator):
    binary = emulator.build(Model([models.float_cnn("enc.onnx"), models.float_cnn("dec.onnx")], inputs="random"), p=6)
    binary.graph = "enc"
    result = emulator.assert_bit_accurate(binary, layers=np.True_, repeats=np.int64(1))
    assert ("(not 'dec')" in result.summary, "Left out: 'dec'" in result.warnings[0]) == (True, True)


@pytest.mark.parametrize(
    ("victim", "error", "free", "message"),
    [
        ("P=6", LaunchError("SIGBUS"), 0, "disk .* is full.*SIGBUS"),
        ("digits", LaunchError("crash"), 1 << 40, "baseline fails too.*candidate: crash.*baseline: crash"),
        ("P=6", KeyError("oops"), 1 << 40, "runner .* raised KeyError"),
    ],
)
def test_faults_of_the_lab_are_not_the_models(bench, digits, monkeypatch, victim, error, free, message):
    def fail(job, launch):
        if victim in job.program.label:
            raise error
        return launch()

    monkeypatch.setattr("pytest_qnnval.runners.shell_executor.free_bytes", lambda *_: free)
    qnn = bench(plugin=Intercept(fail))
    with pytest.raises(InfrastructureError, match=message):
        qnn.run(qnn.build(digits, p=6))


@pytest.mark.parametrize("name", ["KILL", "TERM", "XFSZ"])
def test_a_kill_from_outside_is_no_crash(bench, digits, name):
    command = ["sh", "-c", f"ulimit -c 0; kill -{name} $$"]
    qnn = bench(plugin=Intercept(lambda job, launch: run_process(job, SimpleNamespace(exports=""), command)))
    with pytest.raises(InfrastructureError, match=f"^Running .* was ended by SIG{name}"):
        qnn.run(qnn.build(digits, p=6))
