"""Which ONNX node each QNN op came from, and which ONNX tensor each layer is, by the converter's own trace.

A layer is placed by its name, as the result of a node whose inputs are placed, or as a copy of a placed layer.
One whose tensor or layout does not follow from these is left out, never guessed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from ..artifacts.manifest import GraphNotes, Op, SourceTensor
from .conversion import Conversion
from .layer_names import named_tensors
from .layouts import CHANNELS_LAST, RESHAPES, Layout, channels_last, inverse, keeps_layout, then
from .source_graph import Node
from .traced_model import TracedModel

_CHANGE_TYPE = ("Quantize", "Dequantize", "Convert")
_RECURRENT = ("LSTM", "GRU")


class _Place(NamedTuple):
    """An ONNX tensor, and how a layer is laid out from it."""

    tensor: str
    layout: Layout = None
    reshaped: bool = False

    def transposed(self, perm: Layout) -> "_Place | None":
        if self.reshaped or not perm or len(self.layout or perm) != len(perm):
            return None
        return _Place(self.tensor, then(self.layout, perm))


class _Placer:
    def __init__(self, model: TracedModel, ops: Sequence[Op]) -> None:
        self._model, self._ops = model, ops
        self.main_nodes = {op.name: node for op in ops if (node := model.main_node(op))}
        self._ops_of: dict[str, list[Op]] = {}
        for op in ops:
            if node := self.main_nodes.get(op.name):
                self._ops_of.setdefault(node.name, []).append(op)
        self.named = named_tensors(model, ops)
        self.places = {layer: _Place(tensor) for layer, tensor in self.named.items()}
        for op in ops:
            for layer in self.named.keys() & op.outputs:
                if model.root(self.named[layer]) != self.named[layer]:
                    self.places[layer] = _Place(model.as_stored_by(op, self.named[layer]))

    def place_all(self) -> None:
        count = -1
        while count != (count := len(self.places)):
            for op in self._ops:
                if any(layer not in self.places for layer in op.outputs):
                    for layer, place in (self._as_results(op) or self._as_copy(op)).items():
                        self.places.setdefault(layer, place)
            for op in reversed(self._ops):
                if op.inputs and op.inputs[0] not in self.places and (before := self._input_of_copy(op)):
                    self.places[op.inputs[0]] = before
        for op in self._ops:
            self._place_widened_bytes(op)

    def _place_widened_bytes(self, op: Op) -> None:
        """Bytes that were cast to int32 on their way to a float have that float's values."""
        if cast := self._model.widened_cast(op.name):
            layouts = self._layouts_of(op, [cast])
            if len(layouts) == 1:
                self.places.setdefault(op.outputs[0], _Place(cast.outputs[0], layouts.pop()))

    def _siblings(self, op: Op) -> list[Op]:
        """All ops that the converter made of an op's node."""
        return self._ops_of[self.main_nodes[op.name].name] if op.name in self.main_nodes else [op]

    def _is_helper(self, op: Op) -> bool:
        """Whether an op only prepares something for another op of the same node."""
        return any(name in op.outputs for sibling in self._siblings(op) for name in sibling.inputs)

    def _as_results(self, op: Op) -> dict[str, _Place]:
        nodes = self._model.nodes_of(op)
        # The optimizer merges its own transpositions into such nodes, which then no longer do what the model says.
        moves_axes = any(node.type in (*RESHAPES, "Transpose") for node in nodes)
        if op.name not in self.main_nodes or moves_axes or self._is_helper(op) or not self._model.is_fully_traced(op):
            return {}
        if self.main_nodes[op.name].type in _RECURRENT:
            # The converter also computes the results that the model leaves out, so only names tell them apart.
            return {}
        layouts, results = self._layouts_of(op, nodes), self._model.results_of(op)
        if len(layouts) != 1 or len(results) != len(op.outputs):
            return {}
        (layout,) = layouts
        return {layer: _Place(tensor, layout) for layer, tensor in zip(op.outputs, results, strict=True)}

    def _layouts_of(self, op: Op, nodes: list[Node]) -> set[Layout]:
        """The layouts in which the node of an op may have been run."""
        siblings = self._siblings(op)
        if self.main_nodes[op.name].type in CHANNELS_LAST:
            if len(siblings) == 1 and op.type.endswith(("2d", "3d")):
                return {channels_last(int(op.type[-2]) + 2)}
            if len(siblings) == 3 and siblings[0].type == op.type == "Reshape" and siblings[1].type.endswith("Conv2d"):
                return {channels_last(3)}
        inner = {name for sibling in siblings for name in sibling.outputs}
        read = {self._model.untransposed(name) for node in nodes for name in node.inputs}
        each = [self._layouts_among(name, read) for other in siblings for name in other.inputs if name not in inner]
        layouts = set.intersection(*each) if each else set()
        return layouts if all(map(keeps_layout, nodes)) else layouts & {None}

    def _layouts_among(self, layer: str, tensors: set[tuple[str, Layout]]) -> set[Layout]:
        """How a layer is laid out from each of these untransposed tensors that it holds."""
        if (place := self.places.get(layer)) is None or place.reshaped:
            return set()
        origin, layout = self._model.untransposed(place.tensor)
        return {then(inverse(theirs), then(layout, place.layout)) for tensor, theirs in tensors if tensor == origin}

    def _as_copy(self, op: Op) -> dict[str, _Place]:
        """An op that only moves or re-encodes a layer's values leaves the same tensor, whichever node it serves."""
        place = self.places.get(op.inputs[0]) if len(op.inputs) == len(op.outputs) == 1 else None
        node = self.main_nodes.get(op.name)
        if place is None:
            return {}
        if op.type == "Transpose":
            place = place.transposed(op.perm)
            place = place and self._after_transpose_node(op, place)
        elif op.type == "Reshape":
            if node and node.type in RESHAPES and not place.layout and node in self._model.users(place.tensor):
                place = _Place(node.outputs[0])
            place = place._replace(reshaped=True)
        elif not (self._only_changes_type(op, node) or self._narrows_integers(op, node, place)):
            return {}
        return {op.outputs[0]: place._replace(tensor=self._model.as_stored_by(op, place.tensor))} if place else {}

    def _only_changes_type(self, op: Op, node: Node | None) -> bool:
        if self._casts_for_blocks(op):
            return True
        return op.type in _CHANGE_TYPE and (node is None or node.type.endswith("uantizeLinear") or self._is_helper(op))

    def _casts_for_blocks(self, op: Op) -> bool:
        """Weights in blocks are multiplied in fp16, so the converter casts to that type before, and back after."""
        node = self.main_nodes.get(op.name)
        return op.type == "Cast" and node is not None and node.type == "MatMulNBits"

    def _narrows_integers(self, op: Op, node: Node | None, place: _Place) -> bool:
        """The HTP computes with 32-bit integers, so the converter casts 64-bit ones before a node reads them."""
        if not (node and op.type == "Cast" and op.outputs[0].endswith("_int32") and self._is_helper(op)):
            return False
        return node.type != "Cast" or place.tensor in self._model.graph.int64_inputs

    def _after_transpose_node(self, op: Op, place: _Place) -> _Place:
        """The same values, as the result of the model's own Transpose node if the op does its work."""
        own = self.main_nodes.get(op.name)
        for node in self._model.users(place.tensor):
            if node.type != "Transpose" or not node.perm:
                continue
            if node is own or (own is None and node.perm == place.layout and not self._model.is_traced(node)):
                self.main_nodes[op.name] = node
                self._ops_of.setdefault(node.name, [op])
                return _Place(node.outputs[0], then(inverse(node.perm), place.layout))
        return place

    def _input_of_copy(self, op: Op) -> _Place | None:
        """Quantizing and casting lose something, so only the other copies say what their input is."""
        if len(op.outputs) != 1 or (place := self.places.get(op.outputs[0])) is None:
            return None
        if op.type == "Transpose":
            return place.transposed(inverse(op.perm))
        if op.type != "Reshape":
            return place if op.type == "Dequantize" or self._casts_for_blocks(op) else None
        tensor = place.tensor
        while not place.layout and (node := self._model.producers.get(self._model.root(tensor))):
            if node.type not in RESHAPES:
                break
            tensor = node.inputs[0]
        return _Place(tensor, place.layout, reshaped=True)


def annotate(notes: GraphNotes, conversion: Conversion | None) -> GraphNotes:
    if conversion is None:
        return notes
    model = TracedModel(conversion)
    placer = _Placer(model, notes.ops)
    placer.place_all()
    nodes = {op: node.name for op, node in placer.main_nodes.items()}
    whole = {*placer.named, *(name for op in notes.ops if op.type == "Quantize" for name in op.inputs)}
    sources = {
        layer: SourceTensor(model.real_names(place.tensor), place.layout, place.reshaped)
        for layer, place in placer.places.items()
        if layer in whole or not model.may_be_clipped(place.tensor)
    }
    ops = tuple(msgspec.structs.replace(op, source=nodes.get(op.name)) for op in notes.ops)
    return msgspec.structs.replace(notes, ops=ops, sources=sources)
