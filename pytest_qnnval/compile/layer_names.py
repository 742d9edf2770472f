"""The layers whose name alone says which ONNX tensor they are."""

import re
from collections.abc import Sequence

from ..artifacts.manifest import Op
from ..artifacts.tensors import converter_name
from .layouts import may_be_transposed
from .traced_model import TracedModel

_NUMBERED = re.compile(r"_\d+$")


def _is_named_after_its_node(model: TracedModel, op: Op, layer: str) -> bool:
    """The optimizer names a transposed result after its node, and a tensor that it removed may have had that name."""
    nodes = model.nodes_of(op)
    is_namesake = any(converter_name(node.name) == layer for node in nodes)
    return is_namesake and all(map(may_be_transposed, nodes))


def named_tensors(model: TracedModel, ops: Sequence[Op]) -> dict[str, str]:
    """The ONNX tensor of each such layer and input.

    Names that are equal once respelt become NAME, NAME_0, NAME_1 and so on, in an order of the converter's own.
    There a name counts only for an op that comes from the node which gives that tensor.
    """
    spelt: dict[str, list[str]] = {}
    for tensor in (*model.graph.inputs, *model.producers):
        spelt.setdefault(converter_name(tensor), []).append(tensor)
    layers = {name for op in ops for name in (*op.inputs, *op.outputs)}
    explained = {*spelt, *(converter_name(node.name) for node in model.graph.nodes)}
    numbered = {_NUMBERED.sub("", name) for name in layers - explained}
    clashing = {name for name, tensors in spelt.items() if len(tensors) > 1 or name in numbered}
    found = {name: tensor for tensor in model.graph.inputs if (name := converter_name(tensor)) not in clashing}
    for op in ops:
        own = {name for node in model.nodes_of(op) for name in node.outputs}
        for layer in op.outputs:
            stem = _NUMBERED.sub("", layer)
            name = stem if stem in clashing and layer not in spelt else layer
            tensors = [tensor for tensor in spelt.get(name, ()) if name not in clashing or tensor in own]
            if len(tensors) != 1:
                continue
            if tensors[0] in model.graph.outputs or not _is_named_after_its_node(model, op, name):
                found[layer] = tensors[0]
    return found
