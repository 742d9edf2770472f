"""Small ONNX models, and faults planted in the demo's."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

DIGITS = Path(__file__).parent.parent / "examples/digits/digits.onnx"
node = helper.make_node


def save(path, nodes, inputs, outputs, constants=None, kind=TensorProto.FLOAT, **options):
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info(name, kind, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, kind, shape) for name, shape in outputs.items()],
        [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), path, **options)
    return path


def weights(*shape, seed=0, dtype=np.float32):
    return (np.random.default_rng(seed).normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(dtype)


def float_cnn(path, source="x", result="y", **options):
    """Unnamed nodes, and square tensors whose shape says nothing about their layout."""
    nodes = [
        node("Conv", [source, "w1"], ["c1"], pads=[1] * 4),
        node("Relu", ["c1"], ["r1"]),
        node("Conv", ["r1", "w2"], ["c2"], pads=[1] * 4),
        node("Sigmoid", ["c2"], ["s2"]),
        node("Add", ["s2", "r1"], [result]),
    ]
    constants = {"w1": weights(8, 8, 3, 3, seed=1), "w2": weights(8, 8, 3, 3, seed=2)}
    return save(path, nodes, {source: [1, 8, 8, 8]}, {result: [1, 8, 8, 8]}, constants, **options)


def det_in_the_middle(path):
    nodes = [node("Relu", ["x"], ["a"]), node("Det", ["a"], ["b"], name="determinant"), node("Sigmoid", ["b"], ["y"])]
    return save(path, nodes, {"x": [2, 3, 3]}, {"y": [2]})


def ignores_its_input(path):
    nodes = [node("Sub", ["x", "x"], ["zero"]), node("Add", ["zero", "bias"], ["y"])]
    return save(path, nodes, {"x": [1, 8]}, {"y": [1, 8]}, {"bias": weights(1, 8)})


def _edit_weights(model, convolution, edit):
    reader = next(n for n in model.graph.node if n.name == convolution).input[1]
    name, _, zero_point = next(n for n in model.graph.node if n.output[0] == reader).input
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    values = numpy_helper.to_array(tensors[name]).copy()
    edit(values, numpy_helper.to_array(tensors[zero_point]))
    tensors[name].CopyFrom(numpy_helper.from_array(values, name))


def edited_digits(path, invert=None, deafen=None):
    """`invert` changes channel 0 of a convolution's quantized weights. `deafen` makes one ignore its channel 0."""
    model = onnx.load(DIGITS)
    if invert:
        _edit_weights(model, invert, lambda values, zero: np.invert(values[0], out=values[0]))
    if deafen:
        _edit_weights(model, deafen, lambda values, zero: values[:, 0].fill(zero))
    onnx.save(model, path)
    return path


def wrap_in_ep_context(path, binary, graph, inputs, outputs):
    wrapper = node(
        "EPContext",
        list(inputs),
        list(outputs),
        name=graph,
        domain="com.microsoft",
        embed_mode=0,
        main_context=1,
        source="QNNExecutionProvider",
        ep_cache_context=binary,
        partition_name=graph,
    )
    model = onnx.load(save(path, [wrapper], inputs, outputs))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)
    return path


def transformer_block(path, tokens=128, width=256, heads=4, dtype=np.float16):
    """One pre-norm block."""

    def linear(source, name):
        return [
            node("MatMul", [source, f"w_{name}"], [f"{name}_product"]),
            node("Add", [f"{name}_product", "bias"], [name]),
        ]

    def split(name, order):
        return [
            node("Reshape", [name, "split"], [f"{name}_split"]),
            node("Transpose", [f"{name}_split"], [f"{name}_heads"], perm=order),
        ]

    nodes = [
        node("LayerNormalization", ["x", "gain", "bias"], ["norm1"]),
        *(step for name in "qkv" for step in linear("norm1", name)),
        *split("q", [0, 2, 1, 3]),
        *split("k", [0, 2, 3, 1]),
        *split("v", [0, 2, 1, 3]),
        node("MatMul", ["q_heads", "k_heads"], ["scores"]),
        node("Mul", ["scores", "scale"], ["scaled"]),
        node("Softmax", ["scaled"], ["attention"]),
        node("MatMul", ["attention", "v_heads"], ["mixed"]),
        node("Transpose", ["mixed"], ["gathered"], perm=[0, 2, 1, 3]),
        node("Reshape", ["gathered", "join"], ["joined"]),
        *linear("joined", "o"),
        node("Add", ["x", "o"], ["residual"]),
        node("LayerNormalization", ["residual", "gain", "bias"], ["norm2"]),
        *linear("norm2", "h"),
        node("Gelu", ["h"], ["active"]),
        *linear("active", "f"),
        node("Add", ["residual", "f"], ["y"]),
    ]
    shape = [1, tokens, width]
    constants = {f"w_{name}": weights(width, width, seed=seed, dtype=dtype) for seed, name in enumerate("qkvohf")}
    constants |= {
        "gain": 1 + weights(width, dtype=dtype) / 8,
        "bias": weights(width, seed=9, dtype=dtype) / 8,
        "scale": np.array((width / heads) ** -0.5, dtype),
        "split": np.array([1, tokens, heads, width // heads]),
        "join": np.array(shape),
    }
    return save(path, nodes, {"x": shape}, {"y": shape}, constants, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
