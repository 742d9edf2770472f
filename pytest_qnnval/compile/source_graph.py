"""What is kept of an ONNX model beside its conversion, so that layers can be traced to it without reading it again."""

from typing import Any

import msgspec

from ..artifacts.manifest import Op


class SourceGraph(msgspec.Struct, frozen=True):
    """An ONNX graph without its weights. Inputs and outputs are in the model's own order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Op, ...]


def open_inputs(graph: Any) -> list[Any]:
    """Old exporters list every weight as an input too."""
    constants = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in constants]


def describe_graph(model: Any) -> SourceGraph:
    graph = model.graph
    return SourceGraph(
        inputs=tuple(value.name for value in open_inputs(graph)),
        outputs=tuple(value.name for value in graph.output),
        nodes=tuple(Op(node.name, node.op_type, tuple(node.input), tuple(node.output)) for node in graph.node),
    )
