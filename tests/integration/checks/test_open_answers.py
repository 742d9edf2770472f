"""Ties, random ops and clipped inputs, on the emulator."""

import numpy as np
import onnx
from onnx import TensorProto

from pytest_qnnval import CheckFailed, Model
from pytest_qnnval.errors import Verdict
from testbed.models import node, save


def close(qnn, binary, **options):
    try:
        return qnn.assert_close(binary, **{"min_sqnr_db": 20, **options})
    except CheckFailed:
        return qnn.test_run.results[-1]


def picking(path, largest=1):
    """It takes values by the indices of two rankings, one after the other, as a detector does."""
    nodes = [
        node("Sigmoid", ["x"], ["s"]),
        node("TopK", ["s", "k"], ["best", "where"], largest=largest),
        node("GatherElements", ["v", "where"], ["taken"], axis=1),
        node("ArgMin", ["taken"], ["least"], axis=1),
        node("GatherElements", ["taken", "least"], ["lowest"], axis=1),
        node("Sub", ["taken", "lowest"], ["y"]),
    ]
    return save(path, nodes, {"x": [2, 300], "v": [2, 300]}, {"y": [2, 20]}, {"k": np.int64([20])})


def test_ties_are_followed_and_a_wrong_index_fails(emulator):
    rng = np.random.default_rng(0)
    inputs = {"x": rng.integers(0, 4, (2, 300)).astype("f"), "v": rng.integers(0, 9, (2, 300)).astype("f")}
    binary = emulator.build(Model(picking("m.onnx"), inputs=inputs))
    sound = close(emulator, binary)
    assert (sound.verdict, sound.tied[0], sound.hollow) == (Verdict.PASS, "where", []), sound
    assert all(row.within for row in sound.layers)
    wrong = close(emulator, binary, reference=picking("wrong.onnx", largest=0), min_sqnr_db=-20)
    assert (wrong.verdict, wrong.entry) == (Verdict.FAIL, "where")
    assert "indices that are not those of the best scores" in wrong.details[0]


def noisy(path, last="Add"):
    nodes = [node("RandomUniformLike", ["x"], ["r"]), node(last, ["x", "r"], ["y"])]
    return save(path, nodes, {"x": [1, 64]}, {"y": [1, 64]})


def test_what_follows_a_random_op_is_judged_on_the_devices_draw(emulator):
    binary = emulator.build(Model(noisy("m.onnx"), inputs="random"))
    sound = close(emulator, binary)
    assert sound, sound
    assert "not judged, because the RandomUniformLike that gives 'r' is random: r_uint8, r" in sound.details
    assert close(emulator, binary, reference=noisy("wrong.onnx", "Sub")).entry == "y"


def test_a_reference_is_not_clipped_with_an_input_that_the_host_quantizes(emulator):
    encoding = {"scale": np.float32(1 / 255), "zero": np.uint8(0)}
    nodes = [node("DequantizeLinear", ["x", *encoding], ["real"]), node("Neg", ["real"], ["y"])]
    model = onnx.load(save("m.onnx", nodes, {"x": [1, 64]}, {"y": [1, 64]}, encoding))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
    onnx.save(model, "m.onnx")
    source = save("float.onnx", [node("Neg", ["x"], ["y"])], {"x": [1, 64]}, {"y": [1, 64]})
    binary, ramp = emulator.build("m.onnx", layers=False), np.linspace(0, 1, 64, dtype="f")
    clipped = close(emulator, binary, reference=source, inputs=ramp * 255, layers=False)
    assert clipped.verdict is Verdict.FAIL
    assert "Quantization clips 63 of the 63 non-zero values of the input 'x'" in clipped.hollow[0]
    assert clipped.hollow[0] in emulator.measure(binary, inputs=ramp * 255).warnings


def test_a_random_image_keeps_its_values_when_it_is_cast_to_float(emulator):
    nodes = [node("Cast", ["x"], ["y"], to=TensorProto.FLOAT)]
    model = onnx.load(save("m.onnx", nodes, {"x": [1, 3, 16, 16]}, {"y": [1, 3, 16, 16]}))
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
    onnx.save(model, "m.onnx")
    result = close(emulator, emulator.build(Model("m.onnx", inputs="random")))
    assert (result.verdict, "built with a cast to int32" in str(result)) == (Verdict.PASS, True)
    assert emulator.run(emulator.build("m.onnx"), inputs=np.full(768, 200, np.uint8))[0]["y"].round().min() == 200
    assert result.plain_hashes["outputs"].keys() == {"y"}
    assert result.plain_hashes != result.hashes


def test_the_layers_that_scale_an_image_are_judged(emulator):
    def scaling(path, divisor):
        nodes = [
            node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2]),
            node("Cast", ["planes"], ["real"], to=TensorProto.FLOAT),
            node("Div", ["real", "divisor"], ["scaled"]),
            node("Conv", ["scaled", "w"], ["y"]),
        ]
        constants = {"divisor": np.float32(divisor), "w": np.linspace(-1, 2, 12, dtype="f").reshape(4, 3, 1, 1)}
        model = onnx.load(save(path, nodes, {"x": [1, 3, 3, 3]}, {"y": [1, 4, 3, 3]}, constants))
        model.graph.input[0].type.tensor_type.elem_type = TensorProto.UINT8
        onnx.save(model, path)
        return path

    binary = emulator.build(Model(scaling("m.onnx", 127.5), inputs="random"))
    result = close(emulator, binary, reference=scaling("right.onnx", 255))
    assert (result.first_failing.reference, result.unmapped, result.hollow) == ("scaled", [], [])
    assert [row.reference for row in result.layers if row.within] == ["real", "real"]
