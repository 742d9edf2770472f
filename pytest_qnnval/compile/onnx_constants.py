"""Making constants of the inputs of an ONNX model for which there is nothing to give."""

from typing import Any

from .source_graph import empty_inputs, open_inputs

_WEIGHTS_APART = 4  # before this IR version every weight had to be an input, and was a constant all the same


def settle_inputs(model: Any) -> None:
    """The provider would ask for weights that are listed as inputs on every run, and cannot take an empty input."""
    graph = model.graph
    empty = empty_inputs(graph)
    for value in open_inputs(graph):
        if value.name in empty:
            graph.initializer.add(name=value.name, data_type=value.type.tensor_type.elem_type, dims=empty[value.name])
    if model.ir_version >= _WEIGHTS_APART:
        kept = open_inputs(graph)
        del graph.input[:]
        graph.input.extend(kept)
