"""Changes that the converter needs in an ONNX model, and that leave what it computes as it is."""

from typing import Any

from .source_graph import empty_inputs, open_inputs

_WEIGHTS_APART = 4  # before this IR version every weight had to be an input, and was a constant all the same


def settle_inputs(model: Any) -> None:
    """Make constants of the empty inputs, and of the weights that are listed as inputs.

    The provider would ask for such weights on every run, and cannot take an empty input.
    """
    graph = model.graph
    empty = empty_inputs(graph)
    for value in open_inputs(graph):
        if value.name in empty:
            graph.initializer.add(name=value.name, data_type=value.type.tensor_type.elem_type, dims=empty[value.name])
    if model.ir_version >= _WEIGHTS_APART:
        kept = open_inputs(graph)
        del graph.input[:]
        graph.input.extend(kept)


def put_gates_first(graph: Any) -> None:
    """Write x * HardSigmoid(x), which is HardSwish before opset 14, as HardSigmoid(x) * x.

    The provider tries to fuse the first form, fails, and then computes the HardSigmoid as a HardSwish.
    """
    gated = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "HardSigmoid"}
    for node in graph.node:
        if node.op_type == "Mul" and gated.get(node.input[1]) == node.input[0]:
            node.input.reverse()
