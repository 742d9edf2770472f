"""An outline of an ONNX model, kept with its conversion so that layers can be traced without reading it again."""

from typing import Any

import msgspec

from ..artifacts.manifest import InputUse, Op
from .input_uses import input_uses

_INT64 = 7


class Node(Op, frozen=True, omit_defaults=True):
    """An ONNX node, with the attributes that decide its result's layout."""

    drops_axes: bool = False


class SourceGraph(msgspec.Struct, frozen=True):
    """An ONNX graph without its weights. Inputs and outputs are in the model's own order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    int64_inputs: tuple[str, ...] = ()
    input_uses: dict[str, InputUse] = {}
    empty_inputs: dict[str, list[int]] = {}


def open_inputs(graph: Any) -> list[Any]:
    """The inputs that a caller gives, without the weights that old exporters list as inputs too."""
    constants = {tensor.name for tensor in graph.initializer}
    constants.update(tensor.values.name for tensor in graph.sparse_initializer)
    return [value for value in graph.input if value.name not in constants]


def empty_inputs(graph: Any) -> dict[str, list[int]]:
    """The shape of each input that has no values, such as the cache of a decoder's first step."""
    found = {}
    for value in open_inputs(graph):
        axes = value.type.tensor_type.shape.dim
        if any(axis.HasField("dim_value") and axis.dim_value == 0 for axis in axes):
            found[value.name] = [axis.dim_value for axis in axes]
    return found


def _describe_node(node: Any) -> Node:
    attributes = {attribute.name: attribute for attribute in node.attribute}
    return Node(
        node.name,
        node.op_type,
        tuple(node.input),
        tuple(node.output),
        perm=tuple(attributes["perm"].ints) if "perm" in attributes else None,
        drops_axes="keepdims" in attributes and not attributes["keepdims"].i,
    )


def describe_graph(model: Any) -> SourceGraph:
    """The outline of a model's main graph."""
    graph = model.graph
    inputs = open_inputs(graph)
    names = tuple(value.name for value in inputs)
    return SourceGraph(
        inputs=names,
        outputs=tuple(value.name for value in graph.output),
        nodes=tuple(map(_describe_node, graph.node)),
        empty_inputs=empty_inputs(graph),
        int64_inputs=tuple(value.name for value in inputs if value.type.tensor_type.elem_type == _INT64),
        input_uses=input_uses(graph, names),
    )
