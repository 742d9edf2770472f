"""Our own context binaries inside other runtimes' files, through the checks and the commands."""

import json
import shutil
from pathlib import Path

import pytest

from pytest_qnnval import Binary, Model
from pytest_qnnval.errors import CheckFailed, UsageError
from testbed.containers import archive, ep_context, executorch, hub_files, litert, qnn_blob
from testbed.models import edited_digits
from tests.environment import DIGIT_INPUTS, DIGITS


def read(path):
    return Path(path).read_bytes()


def in_pte(path, *binaries, **options):
    return executorch(path, {"forward": [("QnnBackend", qnn_blob(read(binary))) for binary in binaries]}, **options)


WRAPPERS = {
    "tflite": lambda name, binary: litert(f"{name}.tflite", {"digits": read(binary)}),
    "pte": lambda name, binary: in_pte(f"{name}.pte", binary),
    "zip": lambda name, binary: archive(f"{name}.zip", hub_files(read(binary))),
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_two_points_compare_with_their_twins(kind, emulator, digits):
    def wrapped(p):
        built = emulator.build(digits, p=p)
        return Binary(WRAPPERS[kind](p, built.path), layers=WRAPPERS[kind](f"twin{p}", built.layers[0]))

    result = emulator.assert_bit_accurate(wrapped(6), baseline=wrapped(0), inputs=DIGIT_INPUTS)
    assert "twins as declared" in result.summary
    assert "leaving out" not in result.summary


def test_a_changed_model_fails_inside_a_container(emulator, digits):
    altered = emulator.build(Model(edited_digits("altered.onnx", invert="/down/down.0/Conv"), name="digits"))
    old, new = WRAPPERS["tflite"]("old", emulator.build(digits).path), WRAPPERS["pte"]("new", altered.path)
    with pytest.raises(CheckFailed, match="logits"):
        emulator.assert_bit_accurate(new, baseline=old, inputs=DIGIT_INPUTS, layers=False)


def test_the_commands_say_what_lies_outside_the_contexts(qnnval, built):
    litert("m.tflite", {"digits": read("p6.bin")}, [0, 0, 28])
    shutil.unpack_archive(archive("hub.zip", hub_files(read("base.bin"), others=["Cast"])), "hub")
    outside = "3 ops outside QNN: 2 x ADD, TANH"
    assert f"never run or checked: {outside}" in qnnval("inspect", "m.tflite").out
    assert json.loads(qnnval("inspect", "hub", "--json").out)["contexts"][0]["other_ops"] == [["Cast", 1]]
    for command in (
        ["compare", "hub", "m.tflite", "--outputs-only"],
        ["accuracy", "m.tflite", "--reference", DIGITS, "--min-sqnr-db", 10, "--outputs-only"],
    ):
        ran = qnnval(*command, "--inputs", DIGIT_INPUTS)
        assert (ran.status, f"m.tflite (leaving out {outside})" in ran.out) == (0, True), ran
    assert f"m.tflite (leaving out {outside})" in qnnval("measure", "m.tflite").out


def test_two_unzipped_models_are_not_taken_for_result_folders(qnnval, built):
    for name in ("base", "p6"):
        shutil.unpack_archive(archive(f"{name}.zip", hub_files(read(f"{name}.bin"))), name)
    ran = qnnval("compare", "base", "p6", "--outputs-only", "--inputs", DIGIT_INPUTS)
    assert (ran.status, "is bit-accurate" in ran.out) == (0, True), ran


def test_contexts_whose_graphs_share_a_name_are_picked_by_their_own(emulator, built):
    def second(name, *binaries):
        twins = in_pte(f"{name}.twin.pte", *(f"{binary}.layers.bin" for binary in binaries))
        shipped = in_pte(f"{name}.pte", *(f"{binary}.bin" for binary in binaries))
        return Binary(shipped, layers=twins, graph="forward_1")

    old, new = second("old", "p6", "base"), second("new", "base", "p6")
    assert (
        "not 'digits' (context 'forward_0')" in emulator.assert_bit_accurate(new, baseline=old, inputs="random").summary
    )
    with pytest.raises(UsageError, match="2 graphs: forward_0, forward_1"):
        emulator.run("new.pte", inputs="random")


def test_a_damaged_context_is_named_by_its_container(qnnval, digits):
    refusal = qnnval("inspect", litert("m.tflite", {"p0": b"\1" * 500})).refusal()
    assert f"The context 'p0' of {Path.cwd()}/m.tflite is not a usable QNN context binary" in refusal


def test_the_context_of_a_multi_soc_model_is_named_as_a_dlc(qnnval, digits):
    assert "multi-SoC" in qnnval("inspect", archive("m.bin", {"dlc.metadata2.1.0": "{}"})).refusal()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("m.tflite", "already compiled"),
        ("m.pte", "already compiled"),
        ("m.zip", "already compiled"),
        ("mtk.tflite", "for MediaTek"),
        ("m.onnx", "multi-SoC"),
        ("m.dlc", r"SNPE 1\.56"),
    ],
)
def test_a_lookalike_is_named_when_given_as_a_model(name, cause, emulator):
    Path("m.onnx").write_bytes(ep_context({"ep_cache_context": "m.bin", "is_multi_soc_ep_context": 1}))
    for wrap in WRAPPERS.values():
        wrap("m", "m.onnx")
    litert("mtk.tflite", {"p": b"x"}, vendor="MediaTek")
    archive("m.dlc", {"dlc.metadata": "converter-version=1.56"})
    with pytest.raises(UsageError, match=cause):
        emulator.build(Model(name))
