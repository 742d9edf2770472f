"""Closeness for models as people have them: masks, wide integers, unused inputs, and the SDK's layouts."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from pytest_qnnval import Binary, CheckFailed, Model, UsageError
from testbed.models import node, save, weights


def test_a_mask_an_unused_input_and_an_open_axis(emulator):
    nodes = [
        node("Add", ["1/x", "mask"], ["masked/0"], name="/attention/Add"),
        node("Softmax", ["masked/0"], ["y:0"]),
        node("Identity", ["mask"], ["constant"]),
    ]
    inputs, outputs = {"unused": ["n", 2], "1/x": ["n", 8, 8]}, {"y:0": ["n", 8, 8], "constant": [8, 8]}
    path = save("m.onnx", nodes, inputs, outputs, {"mask": np.triu(np.full((8, 8), -np.inf, "f"), 1)})
    binary = emulator.build(Model(path, inputs="random", dims={"n": 2}))
    result = emulator.assert_close(binary, min_sqnr_db=40)
    assert {row.reference: row.saturated for row in result.layers} == {"masked/0": 4 * 56, "y:0": 0}
    assert (result.assumed, result.twin_gaps["y_0"].equal) == ([], True)
    assert "The output 'constant' of m.onnx is not in" in result.warnings[0]
    for pattern in ("/attention/*", "masked/0"):
        assert emulator.assert_close(binary, min_sqnr_db=40, exclude=pattern).excluded == ["masked_0"]


def test_an_input_whose_open_axis_the_converter_drops(emulator):
    nodes = [node("MatMul", ["x", "w"], ["product"]), node("Add", ["product", "bias"], ["y"])]
    inputs = {"x": ["batch", 4], "bias": ["batch", 8]}
    path = save("m.onnx", nodes, inputs, {"y": ["batch", 8]}, {"w": weights(4, 8)})
    assert emulator.assert_close(emulator.build(Model(path, inputs="random", dims={"batch": 1})), min_sqnr_db=30)


def test_a_reference_of_zeros_is_named(emulator):
    shapes = {"x": [1, 8]}, {"y": [1, 8]}
    binary = emulator.build(save("m.onnx", [node("Sigmoid", ["x"], ["y"])], *shapes))
    reference = save("source.onnx", [node("Relu", ["x"], ["y"])], *shapes)
    with pytest.raises(CheckFailed, match="the reference's 'y' is all zeros for an input"):
        emulator.assert_close(binary, reference=reference, inputs=np.full((1, 8), -6, "f"), min_sqnr_db=20)


def test_truncated_integers_are_named(emulator):
    path = save("m.onnx", [node("Add", ["x", "x"], ["y"])], {"x": [1, 2]}, {"y": [1, 2]}, kind=TensorProto.INT64)
    with pytest.raises(CheckFailed, match=r"the integers of 'x' are truncated \(the reference reaches 8,589,934,592"):
        emulator.assert_close(emulator.build(path), inputs={"x": np.array([[1, 2**33]])}, min_sqnr_db=20)


def test_a_channels_last_binary_against_its_channels_first_source(emulator, qnnval):
    def source(gain=1, width=6):
        nodes = [node("Conv", ["in.1", "w"], ["495"])]
        shapes = {"in.1": ["n", 3, 6, width]}, {"495": ["n", 6, 6, width]}
        return save("source.onnx", nodes, *shapes, {"w": weights(6, 3, 1, 1) * np.float32(gain)})

    nodes = [
        node("Transpose", ["in_1"], ["first"], perm=[0, 3, 1, 2]),
        node("Conv", ["first", "w"], ["last"]),
        node("Transpose", ["last"], ["_495"], perm=[0, 2, 3, 1]),
    ]
    save("m.onnx", nodes, {"in_1": [1, 6, 6, 3]}, {"_495": [1, 6, 6, 6]}, {"w": weights(6, 3, 1, 1)})
    qnnval("build", "m.onnx", "-o", "m.bin")
    Path("m.bin.json").unlink()
    binary, options = Binary("m.bin", inputs="random"), {"min_sqnr_db": 40, "layers": False}
    result = emulator.assert_close(binary, reference=source(), **options)
    assert "'in_1' is NHWC in the binary and NCHW in the reference, by their shapes" in result.warnings[0]
    assert result.unsettled == ["_495"]
    with pytest.raises(CheckFailed, match="the shapes do not settle the layout of '_495'"):
        emulator.assert_close(binary, reference=source(gain=2), **options)
    with pytest.raises(UsageError, match=r"has the shape \['\?', 3, 6, 7\], which does not fit"):
        emulator.assert_close(binary, reference=source(width=7), **options)
    model = onnx.load(source())
    model.graph.input.append(onnx.helper.make_tensor_value_info("bias", TensorProto.FLOAT, [6]))
    model.graph.node[0].input.append("bias")
    onnx.save(model, "source.onnx")
    with pytest.raises(UsageError, match="which are not those of"):
        emulator.assert_close(binary, reference="source.onnx", **options)
