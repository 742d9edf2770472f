"""Small healthy ONNX graphs drawn from a seed, and references that differ from them at one node."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

from .graph_steps import ANY_RANK, RECORDED, WITH_CHANNELS, Draft

PRECISIONS = ("fp16", "8 bits", "16 bits")
# Most have equal axes, so that a wrong layout cannot be told by its shape.
_SHAPES = ((8, 8), (1, 8, 8), (1, 8, 12), (1, 8, 8, 8), (1, 8, 8, 8), (1, 4, 6, 8), (1, 4, 4, 4, 4))
_STEPS = 5
_LARGEST = 1024
_RECORDED_EVERY = 8


@dataclass(frozen=True)
class Graph:
    seed: int
    precision: str
    path: Path
    inputs: Path
    op_types: frozenset


@dataclass(frozen=True)
class Fault:
    reference: Path
    node: str
    kind: str
    tensors: frozenset
    """The node's result, and that result once it is quantized and dequantized."""

    def is_named_by(self, result):
        entries = (layer for layer in result.layers if layer.layer == result.entry)
        return any(layer.source == self.node or layer.reference in self.tensors for layer in entries)


class _Calibration(CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter([feeds])

    def get_next(self):
        return next(self._feeds, None)


def _draw(rng, is_recorded):
    draft = Draft(rng)
    draft.tensors.append(draft.input(rng.normal(size=draft.pick(*_SHAPES)).astype(np.float32)))
    while len(draft.tensors) <= _STEPS:
        last = draft.tensors[-1]
        steps = (*ANY_RANK, *(WITH_CHANNELS if len(last.shape) > 2 else ()))
        if is_recorded and len(draft.tensors) == 2:
            steps = RECORDED
        if result := draft.pick(*steps)(draft, last):
            draft.tensors.append(result)
            if np.prod(result.shape) > _LARGEST:
                break
    outputs = dict.fromkeys([draft.tensors[-1], *(each for each in draft.tensors[1:] if rng.random() < 0.2)])
    info, kind_of = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype
    graph = helper.make_graph(
        draft.nodes,
        "generated",
        [info(name, kind_of(values.dtype), values.shape) for name, values in draft.feeds.items()],
        [info(each.name, onnx.TensorProto.FLOAT, each.shape) for each in outputs],
        [numpy_helper.from_array(values, name) for name, values in draft.constants.items()],
        value_info=[
            info(each.name, onnx.TensorProto.FLOAT, each.shape) for each in draft.declared if each not in outputs
        ],
    )
    opsets = [helper.make_opsetid("", 21), *([helper.make_opsetid("com.microsoft", 1)] if draft.declared else [])]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), draft.feeds


def quantize_for_qnn(path, feeds, activations):
    """With ONNX Runtime's recipe for QNN, calibrated on the very input that the graph is checked with."""
    logging.disable(logging.WARNING)  # its advice to preprocess the model
    try:
        config = get_qnn_qdq_config(path, _Calibration(feeds), activation_type=activations)
        # The recipe would quantize the scales of a MatMulNBits too.
        config.op_types_to_quantize = [kind for kind in config.op_types_to_quantize if kind != "MatMulNBits"]
        quantize(path, path, config)
    finally:
        logging.disable(logging.NOTSET)


def generate(folder, seed):
    """Write the graph of a seed and one input for it. The precisions take turns."""
    model, feeds = _draw(np.random.default_rng(seed), seed % _RECORDED_EVERY == _RECORDED_EVERY - 1)
    precision, path = PRECISIONS[seed % len(PRECISIONS)], Path(folder) / f"graph{seed}.onnx"
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)
    np.savez(path.with_suffix(".npz"), **feeds)
    if precision != "fp16":
        quantize_for_qnn(path, feeds, QuantType.QUInt8 if precision == "8 bits" else QuantType.QUInt16)
    return Graph(seed, precision, path, path.with_suffix(".npz"), frozenset(n.op_type for n in model.graph.node))


def plant_fault(graph):
    """Write a reference in which one node, drawn from all with a float result, loses a random half of its values.

    Against it, the healthy binary is one that computes that node wrongly and all others rightly.
    """
    rng, model = np.random.default_rng(graph.seed), onnx.load(graph.path)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type for value in (*inferred.value_info, *inferred.output)}
    candidates = [
        (position, node)
        for position, node in enumerate(model.graph.node)
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear")
        and types[node.output[0]].elem_type == onnx.TensorProto.FLOAT
    ]
    position, node = candidates[rng.integers(len(candidates))]
    result, shape = node.output[0], [axis.dim_value for axis in types[node.output[0]].shape.dim]
    tensors = {result}
    for reader in model.graph.node:
        if reader.op_type in ("QuantizeLinear", "DequantizeLinear") and reader.input[0] in tensors:
            tensors.add(reader.output[0])
    node.output[0] = "sound"
    kept = rng.permutation(int(np.prod(shape))).reshape(shape) % 2
    model.graph.initializer.append(numpy_helper.from_array(kept.astype(np.float32), "kept"))
    model.graph.node.insert(position + 1, helper.make_node("Mul", ["sound", "kept"], [result]))
    onnx.save(model, reference := graph.path.with_suffix(".faulty.onnx"))
    return Fault(reference, node.name or f"{node.op_type}#{position}", node.op_type, frozenset(tensors))
