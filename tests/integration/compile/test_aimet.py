"""Models that AIMET quantized, on the emulator."""

import json
import shutil
from pathlib import Path

import numpy as np

from pytest_qnnval import Model
from pytest_qnnval.artifacts.manifest import read_manifest
from tests.aimet import FOLDER
from tests.environment import require_emulator
from tests.harness import last_record


def export():
    """m.onnx with m.encodings beside it, and x.npy."""
    require_emulator()
    shutil.copy(FOLDER / "cnn.onnx", "m.onnx")
    shutil.copy(FOLDER / "cnn.data", ".")
    shutil.copy(FOLDER / "cnn-w8a8-1.0.0.encodings", "m.encodings")
    np.save("x.npy", np.load(FOLDER / "cnn.npz")["x"])


def with_other_scale(tensor, file):
    content = json.loads(Path("m.encodings").read_text())
    entry = next(each for each in content["param_encodings"] if each["name"] == tensor)
    entry["scale"] = [scale / 4 for scale in entry["scale"]]
    Path(file).write_text(json.dumps(content))


def test_the_htp_computes_what_aimet_simulates(emulator):
    export()
    binary = emulator.build(Model("m.onnx", inputs="x.npy", encodings="m.encodings"), layers=False)
    ours, simulated = np.array([each["y"] for each in emulator.run(binary)]), np.load(FOLDER / "cnn.npz")["w8a8"]
    assert np.linalg.norm(ours - simulated) < 0.02 * np.linalg.norm(simulated)


def test_a_pass_owns_to_stale_encodings(emulator):
    export()
    with_other_scale("w2", "m.encodings")
    binary = emulator.build(Model("m.onnx", inputs="x.npy", encodings="m.encodings"), layers=False)
    (warning,) = emulator.assert_close(binary, min_sqnr_db=20, layers=False).warnings
    assert "% of 'w2'. They may be stale" in warning


def test_a_reference_with_other_encodings_fails_and_reduces_to_their_op(qnnval):
    export()
    assert "--encodings FILE" in qnnval("build", "m.onnx", "-o", "m.bin").refusal()
    assert qnnval("build", "m.onnx", "--encodings", "m.encodings", "-o", "m.bin", "--layers").status == 0
    assert read_manifest(Path("m.bin")).source.encodings == "m.encodings"

    with_other_scale("w1", "other.encodings")
    check = ("--reference", "m.onnx", "--encodings", "other.encodings", "--inputs", "x.npy", "--min-sqnr-db", 25)
    failed = qnnval("accuracy", "m.bin", *check)
    assert (failed.status, "The encodings of the reference m.onnx clip much" in failed.out) == (1, True)
    done = qnnval("reduce", "qnnval-results", "-o", "cut")
    assert done.out.startswith("reduced to 1 op: Conv2d, which the converter makes of Conv (conv/Conv)"), done
    for name in ("m", "other"):
        with_other_scale("w2", f"{name}.encodings")
        assert f"{name}.encodings" in qnnval("reduce", "qnnval-results", "-o", "again").refusal()


def test_a_handed_over_build_is_stale_once_its_encodings_change(project):
    pytester = project("""
        def test_it(qnn):
            qnn.run(qnn.build(Model("m.onnx", inputs="x.npy", encodings="m.encodings"), layers=False))
    """)
    export()
    assert pytester.runpytest("--qnn-build-only", "--qnn-builds=builds").ret == 0
    assert pytester.runpytest("--qnn-builds=builds").ret == 0
    with_other_scale("w1", "m.encodings")
    assert pytester.runpytest("--qnn-builds=builds").ret == 1
    assert "is stale" in last_record(pytester.path).tests[0].checks[-1].summary
