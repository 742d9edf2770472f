"""Models that AIMET quantized, on the emulator."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import Model
from pytest_qnnval.artifacts.manifest import read_manifest
from tests.aimet import FOLDER
from tests.environment import require_emulator
from tests.harness import last_record
from tests.tickets import replay


def exported(name="cnn", scheme="w8a8", version="1.0.0"):
    """m.onnx with m.encodings beside it, and x.npy. Gives what AIMET simulates."""
    require_emulator()
    shutil.copy(FOLDER / f"{name}.onnx", "m.onnx")
    shutil.copy(FOLDER / f"{name}.data", ".")
    shutil.copy(FOLDER / f"{name}-{scheme}-{version}.encodings", "m.encodings")
    stored = np.load(FOLDER / f"{name}.npz")
    np.save("x.npy", stored["x"])
    return stored[scheme]


def with_other_scale(tensor, file):
    content = json.loads(Path("m.encodings").read_text())
    entry = next(each for each in content["param_encodings"] if each["name"] == tensor)
    entry["scale"] = [scale / 4 for scale in entry["scale"]]
    Path(file).write_text(json.dumps(content))


@pytest.mark.parametrize(("name", "scheme", "version"), [("cnn", "w8a8", "0.6.1"), ("attention", "w4a16", "2.0.0")])
def test_the_htp_computes_what_aimet_simulates(emulator, name, scheme, version):
    simulated = exported(name, scheme, version)
    binary = emulator.build(Model("m.onnx", inputs="x.npy", encodings="m.encodings"))
    emulator.assert_close(binary, min_sqnr_db=30)
    ours = np.array([outputs["y"] for outputs in emulator.run(binary)])
    assert np.linalg.norm(ours - simulated) < 0.02 * np.linalg.norm(simulated)


def test_per_channel_weights_build_where_their_op_is_left_in_fp16(emulator):
    """AIMET leaves out the tensor between a Conv and a PRelu, for example."""
    exported()
    content = json.loads(Path("m.encodings").read_text())
    content["activation_encodings"] = [each for each in content["activation_encodings"] if each["name"] != "up"]
    Path("m.encodings").write_text(json.dumps(content))
    assert emulator.assert_delegated(Model("m.onnx", encodings="m.encodings"))


def test_other_encodings_make_another_model_for_the_manifest_and_for_reduce(qnnval):
    exported()
    assert "--encodings FILE" in qnnval("build", "m.onnx", "-o", "m.bin").refusal()
    with_other_scale("w2", "other.encodings")
    for name in ("m", "other"):
        assert (
            qnnval("build", "m.onnx", "--encodings", f"{name}.encodings", "-o", f"{name}.bin", "--layers").status == 0
        )
    ours, other = read_manifest(Path("m.bin")), read_manifest(Path("other.bin"))
    assert (ours.source.encodings, other.source.encodings) == ("m.encodings", "other.encodings")
    assert ours.model_sha256 != other.model_sha256

    check = ("--reference", "m.onnx", "--encodings", "m.encodings", "--inputs", "x.npy", "--min-sqnr-db", 25)
    assert qnnval("accuracy", "other.bin", *check).status == 1
    done = qnnval("reduce", "qnnval-results", "-o", "cut")
    assert done.out.startswith("reduced to 1 op: ConvTranspose"), done
    assert replay("cut") == 1
    for name in ("other", "m"):
        with_other_scale("w1", f"{name}.encodings")
        assert f"{name}.encodings" in qnnval("reduce", "qnnval-results", "-o", "again").refusal()


def test_a_handed_over_build_is_stale_once_its_encodings_change(project):
    pytester = project("""
        def test_it(qnn):
            qnn.run(qnn.build(Model("m.onnx", inputs="x.npy", encodings="m.encodings"), layers=False))
    """)
    exported()
    assert pytester.runpytest("--qnn-build-only", "--qnn-builds=builds").ret == 0
    assert pytester.runpytest("--qnn-builds=builds").ret == 0
    with_other_scale("w1", "m.encodings")
    assert pytester.runpytest("--qnn-builds=builds").ret == 1
    assert "is stale" in last_record(pytester.path).tests[0].checks[-1].summary
