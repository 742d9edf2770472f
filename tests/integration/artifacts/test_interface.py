"""The user's names and order survive the converter, which respells, reorders and drops."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import Model, UsageError
from testbed import models
from testbed.models import node

LEVELS = {"past.0": 5, "unused": 7, "0b": 1, "past/1": 2}


@pytest.fixture
def binary(emulator):
    nodes = [
        node("Relu", ["0b"], ["r"]),
        node("Sub", ["r", "past/1"], ["s"]),
        node("Mul", ["s", "past.0"], ["present.0"]),
        node("Add", ["s", "past.0"], ["present/1"]),
        node("Relu", ["past.0"], ["9"]),
        node("Add", ["k", "k"], ["constant"]),
    ]
    inputs, outputs = (dict.fromkeys(names, (1, 8)) for names in (LEVELS, ["present.0", "present/1", "9", "constant"]))
    return emulator.build(Model(models.save("m.onnx", nodes, inputs, outputs, {"k": models.weights(1, 8)})))


@pytest.mark.parametrize("form", ["named", "in order", "in order, less the unused one"])
def test_inputs_and_outputs_go_by_the_sources_names_and_order(emulator, binary, form):
    inputs = {name: np.full((1, 8), level, np.float32) for name, level in LEVELS.items()}
    for array in inputs.values():
        array.tofile(f"{array.max():g}.raw")
    Path("list.txt").write_text("5.raw 7.raw 1.raw 2.raw" if form == "in order" else "5.raw 1.raw 2.raw")
    [outputs] = emulator.run(binary, inputs=inputs if form == "named" else "list.txt")
    assert [outputs[name].mean() for name in ("present.0", "present/1", "9")] == pytest.approx([-5, 4, 5], abs=0.01)
    assert sorted(outputs) == ["_9", "present_0", "present_1"]
    assert outputs.get("9") is outputs["_9"]
    assert ("9" in outputs, "constant" in outputs, "other" in outputs) == (True, False, False)
    assert pickle.loads(pickle.dumps(outputs)).keys() == outputs.keys()


def test_outputs_that_the_converter_spells_alike_are_told_apart(emulator):
    names = ["a.b", "a_b", "a/b"]
    nodes = [node("Add", [before, "x"], [name]) for before, name in zip(["x", *names], names, strict=False)]
    binary = emulator.build(Model(models.save("m.onnx", nodes, {"x": (1, 8)}, dict.fromkeys(names, (1, 8)), {})))
    [found] = emulator.run(binary, inputs=np.ones((1, 8), np.float32))
    assert [found[name].mean() for name in names] == pytest.approx([2, 3, 4], abs=0.01)


def test_inputs_that_the_converter_spells_alike_are_never_guessed(emulator):
    inputs = dict.fromkeys(["a.b", "a_b"], (1, 8))
    binary = emulator.build(Model(models.save("m.onnx", [node("Sub", list(inputs), ["y"])], inputs, {"y": (1, 8)}, {})))
    with pytest.raises(UsageError, match="Name them as the graph does: a_b"):
        emulator.run(binary, inputs=dict.fromkeys(inputs, np.ones((1, 8), np.float32)))


def test_a_dropped_output_is_reported(emulator, binary):
    with pytest.raises(KeyError, match="dropped the output 'constant'"):
        emulator.run(binary, inputs="random")[0]["constant"]
    assert "dropped the output 'constant'" in str(emulator.test_run.results[0])


def test_errors_use_the_sources_names(emulator, binary):
    with pytest.raises(UsageError, match="no data for the input 0b"):
        emulator.run(binary, inputs={"past.0": np.zeros(8), "past/1": np.zeros(8)})
