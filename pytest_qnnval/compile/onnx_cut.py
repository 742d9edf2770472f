"""The worker's cut of an ONNX model: the nodes between some tensors, as a model with only their own weights."""

import itertools
from dataclasses import dataclass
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


@dataclass(frozen=True)
class _Selection:
    """The part of a model that a cut takes, by the model's own names."""

    nodes: list[Any]
    edge: list[str]
    """All that the nodes read from outside."""
    inputs: dict[str, int]
    """The tensors at the edge that become inputs, each with the number of the given layer whose values it takes."""
    folded: set[str]
    """The tensors at the edge that follow from shapes alone, and so become constants."""
    output: str

    @property
    def ends(self) -> dict[str, str]:
        """What the cut calls its inputs and its output."""
        return {name: f"input_{place}" for place, name in enumerate(self.inputs)} | {self.output: OUTPUT}


def _quantizer(wiring: Wiring, tensor: str) -> Any:
    """The Q node of the Q and DQ pair that ends in a tensor, if there is one."""
    node = wiring.producer(tensor, _DEQUANTIZE)
    return wiring.producer(node.input[0], _QUANTIZE) if node else None


def _starts(wiring: Wiring, request: dict[str, Any]) -> dict[str, int]:
    """For each tensor at which the cut may begin, the number of the given layer whose values it takes.

    A quantized one begins before its DQ node, or with `as_floats` before its Q node, so that the next op stays whole.
    """
    starts: dict[str, int] = {}
    for number, names in enumerate(request["given"]):
        for name in wiring.holding(names):
            quantizer = _quantizer(wiring, name)
            if quantizer:
                name = quantizer.input[0] if request["as_floats"] else quantizer.output[0]
            starts.setdefault(name, number)
    return starts


def _evaluate(model: Any, path: Path, tensors: list[str]) -> dict[str, Any]:
    """The values of tensors when the model runs on zeros.

    That is enough for shapes, types and whatever follows from shapes alone.
    """
    types = input_types(model)
    shapes = {}
    for value in open_inputs(model.graph):
        shapes[value.name] = [axis.dim_value or 1 for axis in value.type.tensor_type.shape.dim]
    shapes |= empty_inputs(model.graph)
    feeds = {name: np.zeros(shape, types[name]) for name, shape in shapes.items()}
    return dict(zip(tensors, cpu_session(model, path, tensors).run(tensors, feeds), strict=True))


def _end(wiring: Wiring, request: dict[str, Any]) -> str:
    """The tensor at which the cut ends. A quantized one ends before its DQ node, unless `as_floats` is set."""
    held = wiring.holding(request["output"])
    if not held:
        raise NativeError("the model does not have that layer's tensor")
    quantizer = _quantizer(wiring, held[0])
    if quantizer and not request["as_floats"]:
        return str(quantizer.output[0])
    return held[0]


def _select(wiring: Wiring, request: dict[str, Any]) -> _Selection:
    """Walk back from the cut's end to the layers that are given."""
    starts = _starts(wiring, request)
    output = _end(wiring, request)
    from_shapes = wiring.dependent - wiring.variable
    nodes, edge = wiring.piece(output, lambda name: name in starts or name in from_shapes)
    needed = [name for name in edge if name in wiring.variable]
    if not nodes or any(name not in starts for name in needed):
        raise NativeError("the cut has no nodes, or needs a tensor that the device does not give")
    inputs = {name: starts[name] for name in sorted(needed, key=starts.__getitem__)}
    return _Selection(nodes, edge, inputs=inputs, folded=from_shapes.intersection(edge), output=output)


def _is_whole(wiring: Wiring, selection: _Selection) -> bool:
    """Whether a cut has every node that computes on the inputs' values, apart from Q and DQ nodes."""
    made = {node.output[0] for node in selection.nodes}
    computing = [node.output[0] for node in wiring.nodes if node.op_type not in (_QUANTIZE, _DEQUANTIZE)]
    return all(name in made for name in computing if name in wiring.variable)


def _encoding_of(wiring: Wiring, tensor: str) -> list[str]:
    """The names of the scale and zero point of the Q node that makes a tensor, if one does."""
    node = wiring.producer(tensor, _QUANTIZE)
    return [name for name in node.input[1:] if name] if node else []


def _graph_of(selection: _Selection, source: Any, values: dict[str, Any]) -> Any:
    """The cut's own graph, with the weights that it needs of the graph `source`."""
    from onnx import helper, numpy_helper

    ends = selection.ends

    def declared(name: str) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(values[name].dtype)
        return helper.make_tensor_value_info(ends[name], kind, values[name].shape)

    def new_name(name: str) -> str:
        if name in ends:
            return ends[name]
        return f"{name}_inner" if name in ends.values() else name

    constants = [numpy_helper.from_array(values[name], name) for name in sorted(selection.folded)]
    constants += [tensor for tensor in source.initializer if tensor.name in selection.edge]
    sparse = [tensor for tensor in source.sparse_initializer if tensor.values.name in selection.edge]
    for tensor in (*constants, *(each.values for each in sparse)):
        tensor.name = new_name(tensor.name)
    nodes = [renamed(node, new_name) for node in selection.nodes]
    inputs = [declared(name) for name in selection.inputs]
    graph = helper.make_graph(nodes, "cut", inputs, [declared(selection.output)], constants)
    graph.sparse_initializer.extend(sparse)
    return graph


def cut(request: dict[str, Any]) -> dict[str, Any]:
    """Write a cut of the request's `model` to its `file`, and reply with the cut's inputs and contents.

    `given` has the possible names of each layer whose values are at hand, and `output` those of the last one.
    """
    import onnx

    from .onnx_essence import constants_in, messages_in, model_of

    path = Path(request["model"])
    model = load_exposing(path, list(itertools.chain(request["output"], *request["given"])))
    fix_axes(model, request["shapes"])
    wiring = Wiring(model.graph)
    selection = _select(wiring, request)
    is_whole = _is_whole(wiring, selection)
    encodings = {name: _encoding_of(wiring, name) for name in selection.inputs}
    wanted = [*selection.inputs, selection.output, *selection.folded, *itertools.chain(*encodings.values())]
    values = _evaluate(model, path, list(dict.fromkeys(wanted)))
    graph = _graph_of(selection, model.graph, values)
    piece = model_of(graph, model, path.parent)
    onnx.save(piece, request["file"])

    def described(name: str) -> dict[str, Any]:
        return {
            "name": selection.ends[name],
            "given": selection.inputs[name],
            "dtype": values[name].dtype.name,
            "shape": values[name].shape,
            "encoding": [values[parameter].item() for parameter in encodings[name]],
        }

    return {
        "inputs": [described(name) for name in selection.inputs],
        "nodes": [(node.op_type, node.name) for node in graph.node],
        "inner": [node.output[0] for node in graph.node[:-1] if node.output[0] in wiring.variable],
        "is_whole": is_whole,
        "constants": constants_in(piece),
        "node_count": len(list(messages_in(piece, "NodeProto"))),
        "functions": [f"{function.domain}.{function.name}" for function in piece.functions],
    }
