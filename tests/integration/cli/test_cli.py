import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from testbed import models
from testbed.bench import TIMED
from tests.environment import DIGIT_INPUTS, DIGITS, older_sdk
from tests.harness import last_record

INPUTS = ("--inputs", DIGIT_INPUTS)


def drop_manifests():
    for manifest in Path().glob("*.bin.json"):
        manifest.unlink()


def test_compare_finds_twins_through_the_manifests(qnnval, built, tmp_path):
    done = qnnval("compare", "base.bin", "p6.bin", *INPUTS, "--json")
    assert done.status == 0
    assert json.loads(done.out)["tests"][0]["checks"][0]["layers_compared"] == 15
    assert last_record(tmp_path).verdict == "pass"


def test_outputs_only_says_that_it_covers_no_layers(qnnval, built):
    drop_manifests()
    done = qnnval("compare", "base.bin", "p6.bin", *INPUTS, "--outputs-only")
    assert done.status == 0
    assert "no layers, 4 inputs" in done.out


def test_run_then_compare_folders(qnnval, built):
    models.edited_digits("bad.onnx", "/down/down.0/Conv")
    qnnval("build", "bad.onnx", "-o", "bad.bin", "--layers")
    for name in ("base", "p6", "bad"):
        assert qnnval("run", f"{name}.layers.bin", *INPUTS, "-o", name).status == 0
    assert np.fromfile("base/Result_3/logits.raw", np.float32).argmax() == 7
    assert "15 tensors, 4 inputs" in qnnval("compare", "base", "p6").out
    failed = qnnval("compare", "base", "bad")
    assert failed.status == 1
    assert "first in '_Relu_1_output_0_QuantizeLinear'" in failed.out
    assert "one folder" in qnnval("compare", "base", "base").refusal()
    assert "already holds results" in qnnval("run", "p6.bin", *INPUTS, "-o", "p6").refusal()
    shutil.rmtree("p6/Result_2")
    assert "missing from the candidate (Result_2)" in qnnval("compare", "base", "p6").out
    for name in ("base", "p6"):
        Path(name, "Result_0/logits.raw").write_bytes(b"1234")
    assert "4 bytes, not 40" in qnnval("compare", "base", "p6").refusal()


def test_measure_exit_codes(qnnval, built):
    assert qnnval("measure", "p6.bin", "--median-ms", 100).status == 4
    assert qnnval("measure", "p6.bin", "--median-ms", 0.001).status == 1
    assert qnnval("measure", "p6.bin").status == 4
    Path("devices.toml").write_text(TIMED)
    assert qnnval("measure", "p6.bin", "--plan", "launches=6,samples=8").status == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--p", 7], "P=7 is not a valid"), (["--p", 99], "P=99 is not a valid"), (["--p", 6, "--o", 2], "needs O=3")],
)
def test_bad_p(qnnval, digits, options, message):
    assert message in qnnval("build", DIGITS, "-o", "m.bin", *options).refusal()
    assert not Path("m.bin").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "is empty"),
        (lambda data: b"\x89PNG" * 999, "not a usable QNN context binary"),
        (lambda data: bytes(257) + b"ustar" + bytes(999), "tar archive"),
    ],
)
def test_a_bad_binary(qnnval, built, spoil, message):
    Path("bad.bin").write_bytes(spoil(Path("p6.bin").read_bytes()))
    assert message in qnnval("inspect", "bad.bin").refusal()
    assert message in qnnval("run", "bad.bin", *INPUTS, "-o", "out").refusal()


def test_a_binary_changed_after_its_build(qnnval, built):
    shutil.copy("base.bin", "p6.bin")
    assert "changed or replaced" in qnnval("compare", "base.bin", "p6.bin", *INPUTS).refusal()


def test_a_binary_newer_than_the_runtime(qnnval, built):
    refusal = qnnval("run", "p6.bin", *INPUTS, "-o", "out", "--sdk", older_sdk("2.47")).refusal()
    assert "newer than the runtime 2.47.0" in refusal


def test_bad_inputs(qnnval, built):
    Path("short.raw").write_bytes(bytes(100))
    assert "100 bytes" in qnnval("run", "p6.bin", "--inputs", "short.raw", "-o", "out").refusal()
    Path("list.txt").write_text("imgae:=short.raw")
    assert "Did you mean 'image'?" in qnnval("run", "p6.bin", "--inputs", "list.txt", "-o", "out").refusal()


def test_a_baseline_against_itself(qnnval, built):
    assert "prove nothing" in qnnval("compare", "base.bin", "base.bin", *INPUTS).refusal()
    drop_manifests()
    assert "same bytes" in qnnval("compare", "base.bin", "base.bin", *INPUTS, "--outputs-only").refusal()
    twins = ["--baseline-layers", "base.layers.bin", "--candidate-layers", "base.layers.bin"]
    assert "same bytes" in qnnval("compare", "base.bin", "p6.bin", *INPUTS, *twins).refusal()


def test_a_missing_twin(qnnval, built):
    Path("p6.layers.bin").unlink()
    assert "p6.layers.bin' does not exist" in qnnval("compare", "base.bin", "p6.bin", *INPUTS).refusal()
    drop_manifests()
    assert "has no twin" in qnnval("compare", "base.bin", "p6.bin", *INPUTS).refusal()


def test_another_builds_twin(qnnval, built):
    def compare_with(twin):
        twins = ["--baseline-layers", "base.layers.bin", "--candidate-layers", twin]
        return qnnval("compare", "base.bin", "p6.bin", *INPUTS, *twins).refusal()

    qnnval("build", DIGITS, "-o", "p13.bin", "--p", 13, "--layers")
    qnnval("build", DIGITS, "-o", "small.bin", "--p", 6, "--vtcm-mb", 4, "--layers")
    qnnval("build", models.float_cnn("other.onnx"), "-o", "other.bin", "--layers")
    assert "another build" in compare_with("p13.layers.bin")
    drop_manifests()
    assert "VTCM MB is 8 in p6.bin and 4 in small.layers.bin" in compare_with("small.layers.bin")
    assert "its inputs are x" in compare_with("other.layers.bin")
    assert "no intermediate tensor" in compare_with("p13.bin")


def test_inspect_says_when_a_file_is_not_its_manifests(qnnval, built):
    assert "warning" not in qnnval("inspect", "p6.bin").out
    Path("p6.bin").write_bytes(Path("base.bin").read_bytes())
    assert "p6.bin is not the binary that p6.bin.json describes (digits P=6)" in qnnval("inspect", "p6.bin").out
    assert "changed or replaced" in qnnval("inspect", "p6.bin", "--json").out


def test_export_gives_a_command_line_build_its_config_and_never_ships_a_twin(qnnval, built):
    qnnval("compare", "base.bin", "p6.bin", "--inputs", DIGIT_INPUTS)
    assert qnnval("export", "qnnval-results", "-o", "out").status == 0
    assert '"P": 6' in Path("out/ship/digits-SA8650-P6/htp_context.json").read_text()
    assert qnnval("compare", "base.layers.bin", "p6.layers.bin", "--inputs", DIGIT_INPUTS, "--outputs-only").status == 0
    assert "it is a twin" in qnnval("export", "qnnval-results", "-o", "twins").refusal(1)
