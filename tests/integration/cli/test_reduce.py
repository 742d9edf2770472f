"""`qnnval reduce`, and the replay in the folder that it writes."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from pytest_qnnval.checks.reduction.contest import CUT, Contest
from testbed import models
from testbed.rigs.boards import table
from tests.environment import DIGIT_INPUTS, DIGITS, older_sdk
from tests.standin.sdk import local_phone
from tests.tickets import replay

CONVOLUTION = "/down/down.0/Conv"


@pytest.fixture
def failed(qnnval, built):
    """A record in which a build with one wrong channel differs from the baseline."""
    qnnval("build", models.edited_digits("faulty.onnx", CONVOLUTION), "-o", "faulty.bin", "--p", 6, "--layers")
    assert qnnval("compare", "base.bin", "faulty.bin", "--inputs", DIGIT_INPUTS).status == 1


@pytest.mark.thorough
def test_the_change_between_two_sdks_is_one_op(qnnval, digits):
    np.save("x.npy", np.random.default_rng(1).normal(size=(1, 128, 256)))
    block = models.transformer_block("block.onnx")
    assert qnnval("upgrade", block, "--from", older_sdk("2.47"), "--inputs", "x.npy").status == 1
    done = qnnval("reduce", "qnnval-results", "-o", "cut")
    assert (done.status, done.out[:16]) == (0, "reduced to 1 op:"), done
    assert len(onnx.load("cut/model.onnx").graph.node) <= 2  # a MatMul and its bias are one op to the HTP
    assert np.load("cut/outputs/baseline.npy").tobytes() != np.load("cut/outputs/candidate.npy").tobytes()
    assert "from SDK 2.47.0 to 2.51.0" in Path("cut/README.md").read_text()
    Path(block).unlink()
    shutil.rmtree("qnnval-results")
    assert replay("cut") == 1
    assert replay("cut", f"BASELINE_SDK={older_sdk('2.50')}", "BASELINE_RUNTIME=/nowhere") == 2


@pytest.mark.thorough
def test_a_failed_test_names_the_command_that_reduces_it(project, qnnval):
    body = """
        @pytest.mark.parametrize("name", ["it's $(odd)", "other"])
        def test_close(qnn, name):
            qnn.assert_close(qnn.build(Model("faulty.onnx", inputs="digits.npy")), reference=digits, max_steps=9)
    """
    pytester = project(body)
    models.edited_digits("faulty.onnx", CONVOLUTION)
    command = next(line for line in pytester.runpytest().outlines if "qnnval reduce" in line).partition(": qnnval ")[2]
    assert "several failures" in qnnval("reduce", "qnnval-results", "-o", "cut").refusal()
    assert (
        "Did you mean"
        in qnnval("reduce", "qnnval-results", "-o", "cut", "--test", "test_model.py::test_clse").refusal()
    )
    assert qnnval(*shlex.split(command)).out.startswith(f"reduced to 1 op: Conv ({CONVOLUTION})")
    assert replay("reduced") == 1
    shutil.copy("reduced/reference.onnx", "reduced/model.onnx")
    assert replay("reduced") == 0


def test_the_printed_command_has_the_runs_devices_and_sdk_and_the_asserted_failure(project, qnnval):
    body = """
        def test_it(qnn):
            other, faulty = (qnn.build(Model(f"{name}.onnx", inputs="digits.npy"), p=6) for name in ("other", "faulty"))
            qnn.compare(other, baseline=qnn.build(digits))
            qnn.assert_bit_accurate(faulty, baseline=qnn.build(digits))
    """
    Path("lab.toml").write_text(table("bench", transport="local", soc=52))
    models.edited_digits("other.onnx", "/stem/stem.0/Conv")
    models.edited_digits("faulty.onnx", CONVOLUTION)
    lines = project(body).runpytest("--qnn-config=lab.toml", f"--qnn-sdk={older_sdk('2.47')}").outlines
    command = next(line for line in lines if "qnnval reduce" in line).partition(": qnnval ")[2]
    assert qnnval(*shlex.split(command)).out.startswith(f"reduced to 1 op: Conv ({CONVOLUTION})")
    assert "built with SDK v2.47" in Path("reduced/README.md").read_text()


@pytest.mark.parametrize(
    ("fewest_ops", "options", "status", "words"),
    [
        (2, [], 0, "reduced to "),
        (99, [], 4, "not reduced: only the whole model shows it"),
        (99, ["--time-limit-s", 0], 4, "not reduced: the time limit of 0 s was reached"),
    ],
)
@pytest.mark.thorough(but_every=3)
def test_the_cut_widens_until_the_difference_shows(qnnval, failed, monkeypatch, fewest_ops, options, status, words):
    def run(self, builds, *arguments):
        convolutions = sum(op.type == "Conv2d" for op in builds[0].notes.ops)
        return None if builds[0].model_name == CUT and convolutions < fewest_ops else real(self, builds, *arguments)

    real = Contest.run
    monkeypatch.setattr(Contest, "run", run)
    done = qnnval("reduce", "qnnval-results", "-o", "cut", *options)
    assert (done.status, done.out.startswith(words)) == (status, True), done
    assert ("THE WHOLE MODEL" in done.out) == bool(status)
    if not status:
        assert "/block2/" not in done.out
        assert replay("cut") == 1


def test_a_check_of_outputs_alone_is_reduced_to_where_the_error_enters(qnnval, failed):
    options = ("--reference", DIGITS, "--inputs", DIGIT_INPUTS, "--min-sqnr-db", 25, "--outputs-only")
    assert qnnval("accuracy", "faulty.bin", *options).status == 1
    assert qnnval("reduce", "qnnval-results", "-o", "cut").out.startswith(f"reduced to 1 op: Conv ({CONVOLUTION})")


@pytest.mark.thorough
def test_a_cut_with_every_op_is_not_called_reduced(qnnval, digits, monkeypatch):
    def run(self, builds, *arguments):
        is_part = builds[0].model_name == CUT and not any("Tanh" in op.name + op.type for op in builds[0].notes.ops)
        return None if is_part else real(self, builds, *arguments)

    for seed in (0, 1):
        nodes = [onnx.helper.make_node("Tanh", ["x"], ["t"]), onnx.helper.make_node("Mul", ["t", "w"], ["y"])]
        models.save(f"{seed}.onnx", nodes, {"x": [1, 8]}, {"y": [1, 8]}, {"w": models.weights(1, 8, seed=seed)})
        qnnval("build", f"{seed}.onnx", "-o", f"{seed}.bin", "--name", "net", "--layers")
    assert qnnval("compare", "0.bin", "1.bin", "--inputs", "random").status == 1
    real = Contest.run
    monkeypatch.setattr(Contest, "run", run)
    done = qnnval("reduce", "qnnval-results", "-o", "cut")
    assert (done.status, done.out.splitlines()[0]) == (4, "not reduced: only the whole model shows it (1 cut did not)")
    assert "THE WHOLE MODEL" in done.out


def test_without_a_source_the_binaries_and_the_layers_inputs_are_bundled(qnnval, failed):
    Path("faulty.onnx").unlink()
    done = qnnval("reduce", "qnnval-results", "-o", "cut")
    assert (done.status, done.out.splitlines()[0]) == (0, "not reduced: the ONNX source is gone or has changed")
    assert Path("cut/candidate.bin").read_bytes() == Path("faulty.bin").read_bytes()
    assert [np.load(file).shape for file in Path("cut/layer_inputs").iterdir()] == [(1, 8, 8, 8)]
    assert replay("cut") == 1


@pytest.mark.thorough
def test_the_replay_for_a_board_names_the_users_devices_file(qnnval, failed, tmp_path):
    Path("devices.toml").write_text(local_phone(tmp_path, env={"SECRET": "hidden"}))
    assert "in replay.sh: " in qnnval("reduce", "qnnval-results", "-o", "cut", "--device", "phone").out
    assert not any(b"hidden" in file.read_bytes() for file in Path("cut").iterdir() if file.is_file())
    assert replay("cut") == 1


def test_refusals_write_nothing(qnnval, failed):
    assert "not an empty folder" in qnnval("reduce", "qnnval-results", "-o", ".").refusal()
    shutil.copy(next(Path("qnnval-results").glob("*/record.json")), "alone.json")
    assert "with the input that failed" in qnnval("reduce", "alone.json", "-o", "cut").refusal()
    qnnval("build", DIGITS, "-o", "faulty.bin", "--p", 13, "--layers")
    assert "no longer the binary that failed" in qnnval("reduce", "qnnval-results", "-o", "cut").refusal()
    qnnval("compare", "base.bin", "p6.bin", "--inputs", DIGIT_INPUTS)
    assert "has nothing to reduce" in qnnval("reduce", "qnnval-results", "-o", "cut").refusal()
    assert not [*Path().glob("cut"), *Path().glob(".*partial")]
