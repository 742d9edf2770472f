"""Small ONNX models whose ops do not survive a DLC: recurrent ones, and weights that are quantized in blocks."""

import numpy as np
import onnx
from onnx import TensorProto, compose, helper

from .models import node, save, weights

STEPS, WIDTH, HIDDEN = 3, 8, 16


def recurrent(path, kind, direction="forward", bias=True, state=False, results=("y",), dtype=np.float32, **attributes):
    """Tanh, then the node `cell`. `results` are its outputs: y, and the last states h and c. "" leaves one out."""
    ways, gates = 1 + (direction == "bidirectional"), 4 if kind == "LSTM" else 3
    constants = {
        "w": weights(ways * gates * HIDDEN, WIDTH, seed=1, dtype=dtype).reshape(ways, -1, WIDTH),
        "r": weights(ways * gates * HIDDEN, HIDDEN, seed=2, dtype=dtype).reshape(ways, -1, HIDDEN),
    }
    if bias:
        constants["b"] = weights(ways, 2 * gates * HIDDEN, seed=3, dtype=dtype) * 4
    states = ["h0", "c0"][: gates - 2] if state else []
    reads = ["/in/t", "w", "r", "b" if bias else "", "", *states]
    nodes = [
        node("Tanh", ["x"], ["/in/t"], "squash"),
        node(kind, reads, list(results), "cell", hidden_size=HIDDEN, direction=direction, **attributes),
    ]
    inputs = {"x": [STEPS, 1, WIDTH]} | {name: [ways, 1, HIDDEN] for name in states}
    shapes = {"y": [STEPS, ways, 1, HIDDEN], "h": [ways, 1, HIDDEN], "c": [ways, 1, HIDDEN]}
    outputs = {name: shapes[name] for name in results if name}
    return save(path, nodes, inputs, outputs, constants, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def in_blocks(path, bits=4, block=32, zero_points=False, shape=(1, 4, 128), dtype=np.float32, **attributes):
    """Tanh, the MatMulNBits `product`, and Sigmoid. Every block has a scale of its own."""
    rng, depth, width = np.random.default_rng(0), shape[-1], 32
    blocks = depth // block
    constants = {
        "w": rng.integers(0, 256, (width, blocks, block * bits // 8), np.uint8),
        "scales": (rng.uniform(0.1, 0.5, width * blocks) / 2**bits).astype(dtype),
    }
    if zero_points:
        constants["zeros"] = rng.integers(0, 256, width * -(-blocks * bits // 8), np.uint8)
    sizes = {"K": depth, "N": width, "bits": bits, "block_size": block, **attributes}
    nodes = [
        node("Tanh", ["x"], ["t"], "squash"),
        node("MatMulNBits", ["t", *constants], ["/mm/out"], "product", domain="com.microsoft", **sizes),
        node("Sigmoid", ["/mm/out"], ["y"], "gate"),
    ]
    kind = TensorProto.FLOAT16 if dtype == np.float16 else TensorProto.FLOAT
    model = onnx.load(save(path, nodes, {"x": shape}, {"y": [*shape[:-1], width]}, constants, kind))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)
    return path


def dequantized_product(path, scales):
    """The MatMul `product` of 16-bit values and 4-bit weights, whose scales go by "block", "channel", or "both"."""
    rng = np.random.default_rng(0)
    constants = {"step": np.array(2e-4, "f"), "middle": np.array(32768, np.uint16)}
    shape = [32] if scales == "channel" else [4, 32]
    nodes = []
    if scales == "both":
        constants |= {"factors": rng.integers(1, 16, shape, np.uint8), "unit": np.full(32, 2e-3, "f")}
        constants["none"] = np.zeros(32, np.uint8)
        nodes.append(node("DequantizeLinear", ["factors", "unit", "none"], ["s"], axis=1))
    else:
        constants["s"] = rng.uniform(0.01, 0.03, shape).astype("f")
    along = {"axis": 1} if scales == "channel" else {"axis": 0, "block_size": 32}
    nodes += [
        node("QuantizeLinear", ["x", "step", "middle"], ["x_q"]),
        node("DequantizeLinear", ["x_q", "step", "middle"], ["a"]),
        node("DequantizeLinear", ["w_q", "s", "zeros"], ["w"], **along),
        node("MatMul", ["a", "w"], ["m"], "product"),
        node("QuantizeLinear", ["m", "step", "middle"], ["m_q"]),
        node("DequantizeLinear", ["m_q", "step", "middle"], ["y"]),
    ]
    model = onnx.load(save(path, nodes, {"x": [1, 4, 128]}, {"y": [1, 4, 32]}, constants))
    for name, values in {"w_q": rng.integers(-8, 8, (128, 32)), "zeros": np.zeros(shape, int)}.items():
        model.graph.initializer.append(
            helper.make_tensor(name, TensorProto.INT4, values.shape, values.ravel().tolist())
        )
    model.opset_import[0].version, model.ir_version = 21, 10
    onnx.save(model, path)
    return path


def side_by_side(path, **parts):
    """One model of several. Every name in a part starts with the part's own, and a slash."""
    graph = helper.make_graph([], "parts", [], [])
    for name, part in parts.items():
        graph.MergeFrom(compose.add_prefix(onnx.load(part), f"{name}/").graph)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def normal_inputs(path):
    rng, feeds = np.random.default_rng(0), {}
    for value in onnx.load(path).graph.input:
        kind = value.type.tensor_type
        shape = [axis.dim_value for axis in kind.shape.dim]
        feeds[value.name] = rng.normal(size=shape).astype(helper.tensor_dtype_to_np_dtype(kind.elem_type))
    return feeds
