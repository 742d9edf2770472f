"""The layers whose name alone says which ONNX tensor they are."""

import re
from collections.abc import Sequence

from ..artifacts.manifest import Op
from ..artifacts.tensors import converter_name
from .layouts import may_be_transposed
from .traced_model import TracedModel

_NUMBERED = re.compile(r"_\d+$")


def _is_named_after_its_node(model: TracedModel, op: Op, layer: str) -> bool:
    """Whether a layer's name may be that of its node, and so says nothing of its tensor.

    The optimizer names a transposed result after its node, and a tensor that it removed may have had that name.
    """
    nodes = model.nodes_of(op)
    is_namesake = any(converter_name(node.name) == layer for node in nodes)
    return is_namesake and all(map(may_be_transposed, nodes))


def _clashing_names(model: TracedModel, ops: Sequence[Op], by_spelling: dict[str, list[str]]) -> set[str]:
    """The respelt names that several tensors have, or that the converter has numbered."""
    layers: set[str] = set()
    for op in ops:
        layers.update(op.inputs, op.outputs)
    explained = {*by_spelling, *(converter_name(node.name) for node in model.graph.nodes)}
    numbered = {_NUMBERED.sub("", name) for name in layers - explained}
    return {name for name, tensors in by_spelling.items() if len(tensors) > 1 or name in numbered}


def named_tensors(model: TracedModel, ops: Sequence[Op]) -> dict[str, str]:
    """The ONNX tensor of each layer and input whose name tells it.

    Names that are equal once respelt become NAME, NAME_0, NAME_1 and so on, in an order of the converter's own.
    There a name counts only for an op that comes from the node which gives that tensor.
    """
    by_spelling: dict[str, list[str]] = {}
    for tensor in (*model.graph.inputs, *model.producers):
        by_spelling.setdefault(converter_name(tensor), []).append(tensor)
    clashing = _clashing_names(model, ops, by_spelling)
    found = {}
    for tensor in model.graph.inputs:
        name = converter_name(tensor)
        if name not in clashing:
            found[name] = tensor
    for op in ops:
        own: set[str] = set()
        for node in model.nodes_of(op):
            own.update(node.outputs)
        for layer in op.outputs:
            stem = _NUMBERED.sub("", layer)
            name = stem if stem in clashing and layer not in by_spelling else layer
            tensors = by_spelling.get(name, [])
            if name in clashing:
                tensors = [tensor for tensor in tensors if tensor in own]
            if len(tensors) != 1:
                continue
            if tensors[0] in model.graph.outputs or not _is_named_after_its_node(model, op, name):
                found[layer] = tensors[0]
    return found
