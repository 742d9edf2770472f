"""EPContext models from ONNX Runtime that share one context. Those named tied_* share their weights too."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import testbed
from pytest_qnnval import Binary, UsageError
from pytest_qnnval.artifacts.info import BinaryInfo
from tests.environment import require_emulator
from tests.harness import last_record

pytestmark = pytest.mark.usefixtures("models")


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    require_emulator()
    folder = tmp_path_factory.mktemp("sharing")
    variables = {**os.environ, "PYTHONPATH": str(Path(testbed.__file__).parent.parent)}
    command = [sys.executable, "-m", "testbed.shared_contexts"]
    subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)
    return folder


@pytest.fixture
def models(compiled, tmp_path):
    shutil.copytree(compiled, tmp_path, dirs_exist_ok=True)


def graph_of(name):
    return onnx.load(f"{name}_ctx.onnx").graph.node[0].name


def accuracy(name):
    options = ["--inputs", f"{name}.npy", "--min-sqnr-db", 40, "--outputs-only"]
    return ["accuracy", f"{name}_ctx.onnx", "--reference", f"{name}.onnx", *options]


@pytest.mark.parametrize(("name", "other"), [("prefill", "decode"), ("decode", "prefill")])
def test_a_model_runs_the_graph_that_it_names_and_no_other(emulator, name, other):
    (outputs,) = emulator.run(f"{name}_ctx.onnx", inputs=f"{name}.npy")
    np.testing.assert_allclose(outputs["y"], np.load(f"{name}.npy") ** 2, rtol=0.01, atol=1e-4)
    with pytest.raises(UsageError, match="belongs to another model that shares its context"):
        emulator.run(Binary(f"{name}_ctx.onnx", graph=graph_of(other)), inputs=f"{other}.npy")


def test_a_model_whose_graph_is_not_in_its_context_is_refused(qnnval):
    model = onnx.load("decode_ctx.onnx")
    model.graph.node[0].name = "stale"
    onnx.save(model, "stale.onnx")
    assert "names the graph 'stale', but its context holds only" in qnnval("inspect", "stale.onnx").refusal()


def test_a_pass_vouches_for_its_own_model_alone(qnnval):
    assert qnnval(*accuracy("decode"), "--results", "results").status == 0
    own = qnnval("verify", "decode_ctx.onnx", "--record", "results")
    assert (own.status, f"also holds another model's graph {graph_of('prefill')!r}" in own.out) == (0, True), own
    (context,) = Path().glob("prefill*.bin")
    for file in ("prefill_ctx.onnx", context):
        refused = qnnval("verify", file, "--record", "results")
        assert (refused.status, f"{graph_of('prefill')!r} passed no check" in refused.out) == (1, True), refused


def test_models_that_share_a_context_are_each_exported(pytester, qnnval, compiled):
    shutil.copytree(compiled, pytester.path, dirs_exist_ok=True)
    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.parametrize("name", ["prefill", "decode"])
        def test_close(qnn, name):
            inputs, source = f"{name}.npy", f"{name}.onnx"
            qnn.assert_close(f"{name}_ctx.onnx", reference=source, inputs=inputs, min_sqnr_db=40, layers=False)
        """
    )
    pytester.runpytest().assert_outcomes(passed=2)
    assert qnnval("export", "qnnval-results", "-o", "release").status == 0
    shipped = sorted(Path("release/ship").rglob("*.onnx"))
    assert sorted(file.name for file in shipped) == ["decode_ctx.onnx", "prefill_ctx.onnx"]
    verified = qnnval("verify", *shipped, "--record", "release")
    assert (verified.status, "passed no check" in verified.out) == (0, False), verified


def test_shared_weights_leave_a_command_unjudged_on_the_emulator(qnnval):
    ran = qnnval(*accuracy("tied_decode"))
    assert (ran.status, "its graphs share weights" in ran.out + ran.err) == (4, True), ran


def test_shared_weights_that_a_binary_does_not_state_are_named_from_the_log(qnnval, monkeypatch):
    monkeypatch.setattr(BinaryInfo, "shares_weights", False)
    ran = qnnval("run", "tied_decode_ctx.onnx", "--inputs", "tied_decode.npy", "-o", "outputs")
    assert (ran.status, "share weights, and this device cannot load" in ran.out + ran.err) == (4, True), ran


def test_shared_weights_leave_a_test_unjudged_whatever_passed_before(pytester, compiled):
    shutil.copytree(compiled, pytester.path, dirs_exist_ok=True)
    pytester.makepyfile(
        """
        def test_both(qnn):
            for name in ("decode", "tied_decode"):
                inputs, source = f"{name}.npy", f"{name}.onnx"
                qnn.assert_close(f"{name}_ctx.onnx", reference=source, inputs=inputs, min_sqnr_db=40, layers=False)
        """
    )
    ran = pytester.runpytest("-rs")
    ran.assert_outcomes(skipped=1)
    ran.stdout.fnmatch_lines(["*not judged: *share weights, and the emulator cannot load*"])
    (entry,) = last_record(pytester.path).tests
    assert (entry.verdict, [check.verdict for check in entry.checks]) == ("not_judged", ["pass", "not_judged"])
