"""The worker's cut of an ONNX model: the nodes between some tensors, as a model with only their own weights."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from ..native.library import NativeError
from .onnx_functions import load_exposing
from .onnx_pieces import Wiring, renamed
from .onnx_reference import cpu_session, input_types
from .open_axes import fix_axes
from .source_graph import empty_inputs, open_inputs

OUTPUT = "output"
_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"


def _quantizer(wiring: Wiring, tensor: str) -> Any:
    """The Q node of the Q and DQ pair that ends in a tensor, if there is one."""
    node = wiring.producer(tensor, _DEQUANTIZE)
    return node and wiring.producer(node.input[0], _QUANTIZE)


def _starts(wiring: Wiring, request: dict[str, Any]) -> dict[str, int]:
    """For each tensor at which the cut may begin, the number of the given layer whose values it takes.

    A quantized one begins before its DQ node, or with `as_floats` before its Q node, so that the next op stays whole.
    """
    starts: dict[str, int] = {}
    for number, names in enumerate(request["given"]):
        for name in wiring.holding(names):
            if quantizer := _quantizer(wiring, name):
                name = quantizer.input[0] if request["as_floats"] else quantizer.output[0]
            starts.setdefault(name, number)
    return starts


def _evaluate(model: Any, path: Path, tensors: list[str]) -> dict[str, Any]:
    """On zeros, which is enough for shapes, types and whatever follows from shapes alone."""
    types = input_types(model)
    shapes = {v.name: [axis.dim_value or 1 for axis in v.type.tensor_type.shape.dim] for v in open_inputs(model.graph)}
    shapes |= empty_inputs(model.graph)
    feeds = {name: np.zeros(shape, types[name]) for name, shape in shapes.items()}
    return dict(zip(tensors, cpu_session(model, path, tensors).run(tensors, feeds), strict=True))


def cut(request: dict[str, Any]) -> dict[str, Any]:
    """`given` has the possible names of each layer whose values are at hand, and `output` those of the last one."""
    import onnx
    from onnx import helper, numpy_helper

    from .onnx_essence import constants_in, messages_in, model_of

    path = Path(request["model"])
    model = load_exposing(path, list(itertools.chain(request["output"], *request["given"])))
    fix_axes(model, request["shapes"])
    wiring = Wiring(model.graph)
    starts, output = _starts(wiring, request), next(iter(wiring.holding(request["output"])), None)
    if output is None:
        raise NativeError("the model does not have that layer's tensor")
    if not request["as_floats"] and (last := _quantizer(wiring, output)):
        output = last.output[0]
    folded = wiring.dependent - wiring.variable
    nodes, edge = wiring.piece(output, lambda name: name in starts or name in folded)
    inputs = sorted((name for name in edge if name in wiring.variable), key=lambda name: starts.get(name, -1))
    if not nodes or not starts.keys() >= set(inputs):
        raise NativeError("the cut has no nodes, or needs a tensor that the device does not give")
    made = {node.output[0] for node in nodes}
    computing = (node for node in model.graph.node if node.op_type not in (_QUANTIZE, _DEQUANTIZE))
    holds_all = all(node.output[0] in made for node in computing if node.output[0] in wiring.variable)
    encodings = {name: node.input[1:] for name in inputs if (node := wiring.producer(name, _QUANTIZE))}
    folds, parameters = folded.intersection(edge), (each for names in encodings.values() for each in names if each)
    values = _evaluate(model, path, list(dict.fromkeys([*inputs, output, *folds, *parameters])))
    constants = [numpy_helper.from_array(values[name], name) for name in sorted(folds)]
    constants += [tensor for tensor in model.graph.initializer if tensor.name in edge]
    sparse = [tensor for tensor in model.graph.sparse_initializer if tensor.values.name in edge]
    ends = {name: f"input_{place}" for place, name in enumerate(inputs)} | {output: OUTPUT}

    def declared(name: str) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(values[name].dtype)
        return helper.make_tensor_value_info(ends[name], kind, values[name].shape)

    def new_name(name: str) -> str:
        return ends.get(name, f"{name}_inner" if name in ends.values() else name)

    for tensor in (*constants, *(each.values for each in sparse)):
        tensor.name = new_name(tensor.name)
    nodes = [renamed(node, new_name) for node in nodes]
    graph = helper.make_graph(nodes, "cut", list(map(declared, inputs)), [declared(output)], constants)
    graph.sparse_initializer.extend(sparse)
    piece = model_of(graph, model, path.parent)
    onnx.save(piece, request["file"])
    return {
        "inputs": [
            {
                "name": ends[name],
                "given": starts[name],
                "dtype": values[name].dtype.name,
                "shape": values[name].shape,
                "encoding": [values[each].item() for each in encodings.get(name, ()) if each],
            }
            for name in inputs
        ],
        "nodes": [(node.op_type, node.name) for node in nodes],
        "inner": [node.output[0] for node in nodes[:-1] if node.output[0] in wiring.variable],
        "is_whole": holds_all,
        "constants": constants_in(piece),
        "node_count": len(list(messages_in(piece, "NodeProto"))),
        "functions": [f"{function.domain}.{function.name}" for function in piece.functions],
    }
