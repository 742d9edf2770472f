"""Passes that show too little, crashes that are not the model's, and odd values from users and runners."""

import hashlib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_qnnval import Model
from pytest_qnnval.accuracy.liveness import flatness, flatness_by_hash
from pytest_qnnval.artifacts.tensors import Quantization, TensorSpec
from pytest_qnnval.checks.folders import compare_folders
from pytest_qnnval.errors import InfrastructureError, LaunchError, UsageError
from pytest_qnnval.runners import Launch
from pytest_qnnval.runners.process import run_process
from pytest_qnnval.runners.verification import BadReturn, verified
from pytest_qnnval.targets.files import RemoteFile

from . import models
from .harness import Intercept

GRAPH = SimpleNamespace(outputs=[TensorSpec("y", "uint8", (4,))])
JOB = SimpleNamespace(
    count=1, seconds=0, keep_outputs=True, inputs=[SimpleNamespace(label="x")], program=SimpleNamespace(graph=GRAPH)
)
FILE = RemoteFile("f", "y", 4, "0" * 64)
GOOD = Launch(1, [{"y": FILE}])


def test_dead_tensors_are_known_by_bytes_and_by_hash():
    floats, fixed = TensorSpec("t", "float32", (70_000,)), TensorSpec("t", "ufixed8", (9,), Quantization((1.0,), (-7,)))
    for spec, data, expected in [
        (floats, np.full(70_000, np.nan, "f"), "not finite"),
        (floats, np.zeros(70_000, "f"), "constant"),
        (floats, (np.arange(70_000) == 69_999).astype("f"), None),
        (fixed, np.full(9, 7, "u1"), "constant"),
    ]:
        assert flatness(spec, data) == flatness_by_hash(spec, hashlib.sha256(data).hexdigest(), "sha256") == expected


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


@pytest.mark.parametrize(("values", "word"), [([0, 0], "constant"), ([np.nan] * 2, "NaN"), ([0, 1], ""), ([0], "")])
def test_dead_result_folders_are_hollow(tmp_path, values, word):
    for side in "ab":
        Path(side, "Result_0").mkdir(parents=True)
        np.array(values, "f").tofile(f"{side}/Result_0/y.raw")
    reasons = compare_folders(Path("a"), Path("b"), tmp_path).hollow
    assert [word in reason for reason in reasons] == [True] * bool(word)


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

    monkeypatch.setattr("pytest_qnnval.runners.executor.free_bytes", lambda *_: free)
    qnn = bench(plugin=Intercept(fail))
    with pytest.raises(InfrastructureError, match=message):
        qnn.run(qnn.build(digits, p=6))


@pytest.mark.parametrize("name", ["KILL", "TERM", "XFSZ"])
def test_a_kill_from_outside_is_no_crash(bench, digits, name):
    command = ["sh", "-c", f"ulimit -c 0; kill -{name} $$"]
    qnn = bench(plugin=Intercept(lambda job, launch: run_process(job, SimpleNamespace(exports=""), command)))
    with pytest.raises(InfrastructureError, match=f"^Running .* was ended by SIG{name}"):
        qnn.run(qnn.build(digits, p=6))


def test_a_runners_numpy_values_become_plain():
    given = replace(GOOD, completed=np.int64(1), execute_us=np.ones(1, "f"), op_cycles={np.str_("a"): np.uint8(2)})
    assert repr(verified(given, JOB, "sha256")) == repr(replace(GOOD, execute_us=[1.0], op_cycles={"a": 2}))


@pytest.mark.parametrize(
    "launch",
    [
        None,
        replace(GOOD, completed=np.nan),
        replace(GOOD, execute_us=[np.inf]),
        replace(GOOD, accelerator_us=[-1]),
        replace(GOOD, load_us=np.nan),
        replace(GOOD, op_cycles={"a": np.nan}),
        replace(GOOD, runtime_build=2),
        replace(GOOD, log=b""),
        replace(GOOD, outputs=[{"y": replace(FILE, digest="")}]),
        replace(GOOD, outputs=[{"y": FILE, "z": FILE}]),
    ],
)
def test_a_runners_nonsense_is_refused(launch):
    with pytest.raises(BadReturn):
        verified(launch, JOB, "sha256")
