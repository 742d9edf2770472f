"""Small healthy models in the forms that exporters and quantizers write."""

import numpy as np
import onnx
from onnx import helper

from .models import node, save, weights

IMAGE = [1, 8, 4, 6]


def list_weights_as_inputs(path):
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    onnx.save(model, path)
    return path


def between_convolutions(path, middle, functions=()):
    """`middle` are nodes that lead from the tensor c to the tensor a."""
    nodes = [node("Conv", ["x", "w"], ["c"]), *middle, node("Conv", ["a", "w"], ["y"])]
    model = onnx.load(save(path, nodes, {"x": IMAGE}, {"y": IMAGE}, {"w": weights(8, 8, 1, 1)}))
    model.functions.extend(functions)
    model.opset_import[0].version, model.ir_version = 21, 10
    model.opset_import.append(helper.make_opsetid("local", 1))
    onnx.save(model, path)
    return path


def with_local_functions(path, slope=0.3):
    """A function that is called twice, with and without its attribute, and that calls another and a Mish."""
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    leaky = node("LeakyRelu", ["p"], ["t"], name="leak")
    leaky.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "slope"
    block = [leaky, node("Gate", ["t"], ["u"], domain="local"), node("Mish", ["u"], ["q"])]
    gate = [node("Sigmoid", ["p"], ["t"]), node("Add", ["p", "t"], ["q"])]
    default = helper.make_attribute("slope", 0.6)
    functions = [
        helper.make_function("local", "Block", ["p"], ["q"], block, opsets, attribute_protos=[default]),
        helper.make_function("local", "Gate", ["p"], ["q"], gate, opsets),
    ]
    calls = [node("Block", ["c"], ["t"], domain="local"), node("Block", ["t"], ["a"], domain="local", slope=slope)]
    return between_convolutions(path, calls, functions)


def first_step(path, past):
    """A decoder's step, whose cache has the length `past`: a number or a name."""
    nodes = [
        node("MatMul", ["x", "w"], ["key"]),
        node("Concat", ["cache", "key"], ["present"], axis=1),
        node("Tanh", ["present"], ["y"]),
    ]
    inputs, outputs = {"cache": [1, past, 8], "x": [1, 3, 8]}, {"y": [1, None, 8], "present": [1, None, 8]}
    return save(path, nodes, inputs, outputs, {"w": weights(8, 8)})


def in_operator_form(path, source, inputs):
    """A float model as ONNX Runtime's quantizer writes it with QLinearConv, QLinearMatMul and their kin."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter([inputs])

        def get_next(self):
            return next(self.remaining, None)

    form, kind = quantization.QuantFormat.QOperator, quantization.QuantType.QUInt8
    quantization.quantize_static(source, path, Reader(), form, activation_type=kind)
    return path


def convolutions_and_product(path):
    nodes = [
        node("Conv", ["x", "w1", "bias"], ["c1"], pads=[1] * 4, name="first"),
        node("Relu", ["c1"], ["r1"]),
        node("Conv", ["r1", "w2"], ["c2"], name="second"),
        node("MatMul", ["c2", "w3"], ["y"], name="product"),
    ]
    constants = {"w1": weights(8, 8, 3, 3), "w2": weights(8, 8, 1, 1, seed=1), "w3": weights(6, 6, seed=2)}
    return save(path, nodes, {"x": IMAGE}, {"y": IMAGE}, {**constants, "bias": weights(8, seed=3) / 4})


def image(seed=0):
    return np.random.default_rng(seed).normal(size=IMAGE).astype(np.float32)
