"""Layers are held to the right ONNX tensors, in the right layout."""

import numpy as np
import onnx
import pytest

from pytest_qnnval import Model
from testbed import models
from testbed.graph_trials import PASSED, try_graph
from testbed.graphs import generate
from testbed.models import node

CUBE = [1, 8, 8, 8]


def qdq(source, target, scale, zero, constants):
    encoding = {f"{target}_scale": np.array(scale, np.float32), f"{target}_zero": np.array(zero)}
    constants.update(encoding)
    return [
        node("QuantizeLinear", [source, *encoding], [f"{target}_q"]),
        node("DequantizeLinear", [f"{target}_q", *encoding], [target]),
    ]


@pytest.fixture
def close(emulator):
    def check(nodes, inputs, outputs, constants=None):
        model = onnx.load(models.save("m.onnx", nodes, inputs, outputs, constants))
        model.opset_import[0].version, model.ir_version = 21, 10  # for 16 bits
        onnx.save(model, "m.onnx")
        rng = np.random.default_rng(0)
        np.savez("m.npz", **{name: rng.normal(size=shape).astype("f") for name, shape in inputs.items()})
        return emulator.assert_close(emulator.build(Model("m.onnx", inputs="m.npz")), min_sqnr_db=25)

    return check


def references(result):
    return {layer.layer: layer.reference for layer in result.layers}


def test_the_convert_before_a_matmul_is_its_input_and_not_its_result(close):
    constants = {}
    nodes = [
        *qdq("p", "a", 2e-4, np.uint16(30000), constants),
        *qdq("v", "b", 2e-4, np.uint16(30000), constants),
        node("MatMul", ["a", "b"], ["product"], name="mix"),
        *qdq("product", "y", 6e-4, np.uint16(32768), constants),
    ]
    result = close(nodes, {"p": [1, 8, 8], "v": [1, 8, 16]}, {"y": [1, 8, 16]}, constants)
    assert (references(result)["b_q_convert"], result.unmapped) == ("b", [])


def test_a_fused_matmul_is_named_and_held_to_the_sum(close):
    nodes = [
        node("MatMul", ["x", "w"], ["p"], name="dense"),
        node("Add", ["p", "b"], ["s"]),
        node("Tanh", ["s"], ["y"]),
    ]
    result = close(nodes, {"x": [1, 8, 8]}, {"y": [1, 8, 8]}, {"w": models.weights(8, 8), "b": models.weights(8)})
    assert [(layer.reference, layer.source) for layer in result.layers[:2]] == [("s", "dense")] * 2
    assert result.unmapped == []


@pytest.mark.parametrize("axes", [1, 3])
def test_convolutions_of_one_and_three_axes(close, axes):
    nodes = [
        node("Conv", ["x", "w"], ["c"], pads=[1] * 2 * axes),
        node("Softmax", ["c"], ["s"], axis=2),
        node("Conv", ["s", "w"], ["y"], pads=[1] * 2 * axes),
    ]
    shape = [1, *[4] * (axes + 1)]
    result = close(nodes, {"x": shape}, {"y": shape}, {"w": models.weights(4, 4, *[3] * axes)})
    assert (set(references(result).values()), result.unmapped) == ({"x", "c", "s", "y"}, [])


def test_names_that_start_with_a_digit_or_clash_once_respelt(close):
    chain = ["0", "a/b", "a.b", "a_b", "o.1", "o/1"]
    kinds = ["Sigmoid", "Neg", "Tanh", "Exp", "Neg"]
    nodes = [node(kind, [chain[n]], [chain[n + 1]]) for n, kind in enumerate(kinds)]
    result = close(nodes, {"0": [1, 8]}, {"o.1": [1, 8], "o/1": [1, 8]})
    assert list(references(result).values()) == chain[1:]


def test_values_that_are_quantized_early_in_a_narrow_range_are_left_out(close):
    """The optimizer moves the pool's quantization before the pool, where it clips every negative value."""
    constants = {}
    nodes = [
        node("Tanh", ["x"], ["t"]),
        node("MaxPool", ["t"], ["m"], kernel_shape=[7, 7], pads=[3] * 4),
        *qdq("m", "y", 1 / 255, np.uint8(0), constants),
    ]
    result = close(nodes, {"x": CUBE}, {"y": CUBE}, constants)
    assert (references(result)["t_pre_q"], "t_q_to_dq" in result.unmapped) == ("t", True)
    assert result.unmapped[0] in result.warnings[0]


def test_a_relu_that_is_folded_into_the_next_node_is_not_part_of_the_one_before(close):
    nodes = [
        node("Conv", ["x", "w"], ["c"], pads=[1] * 4),
        node("Relu", ["c"], ["r"]),
        node("Clip", ["r", "low", "high"], ["y"]),
    ]
    constants = {"w": models.weights(8, 8, 3, 3), "low": np.array(-1, "f"), "high": np.array(1, "f")}
    assert set(references(close(nodes, {"x": CUBE}, {"y": CUBE}, constants)).values()) == {"x", "c", "y"}


def test_each_graph_of_a_binary_is_traced_to_its_own_model(emulator):
    files = [models.float_cnn("first.onnx", result="one"), models.float_cnn("second.onnx", "in", "two")]
    binary = emulator.build(Model(files, inputs="random"))
    for binary.graph, ends in (("first", {"x", "one"}), ("second", {"in", "two"})):
        result = emulator.assert_close(binary, min_sqnr_db=40)
        assert (set(references(result).values()), result.unmapped) == ({"c1", "r1", "c2", "s2", *ends}, [])


@pytest.mark.parametrize("seed", [1, 21, 38])
@pytest.mark.thorough(but_every=2)
def test_a_generated_graph_passes_and_its_planted_fault_is_named(emulator, tmp_path, seed):
    trial = try_graph(emulator, generate(tmp_path, seed))
    assert (trial.outcome, trial.note, trial.is_fault_named, trial.mapped) == (PASSED, "", True, trial.layers)
