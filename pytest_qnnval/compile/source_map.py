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
        """The place of a layer that transposes this one, or None if that cannot be told."""
        if self.reshaped or not perm or len(self.layout or perm) != len(perm):
            return None
        return _Place(self.tensor, then(self.layout, perm))


class _Placer:
    """Works out `places`, the ONNX tensor and layout of each layer, and `main_nodes`, the node of each op."""

    def __init__(self, model: TracedModel, ops: Sequence[Op]) -> None:
        self._model, self._ops = model, ops
        self.main_nodes: dict[str, Node] = {}
        self._ops_of: dict[str, list[Op]] = {}
        for op in ops:
            node = model.main_node(op)
            if node:
                self.main_nodes[op.name] = node
                self._ops_of.setdefault(node.name, []).append(op)
        self.named = named_tensors(model, ops)
        self.places = {layer: _Place(tensor) for layer, tensor in self.named.items()}
        for op in ops:
            for layer in self.named.keys() & op.outputs:
                tensor = self.named[layer]
                if model.root(tensor) != tensor:
                    self.places[layer] = _Place(model.as_stored_by(op, tensor))

    def place_all(self) -> None:
        """Spread places from the named layers, forwards and backwards, until no more follow."""
        count = -1
        while len(self.places) != count:
            count = len(self.places)
            for op in self._ops:
                self._place_outputs(op)
            for op in reversed(self._ops):
                self._place_input(op)
        for op in self._ops:
            self._place_widened_bytes(op)

    def _place_outputs(self, op: Op) -> None:
        if all(layer in self.places for layer in op.outputs):
            return
        found = self._as_results(op) or self._as_copy(op)
        for layer, place in found.items():
            self.places.setdefault(layer, place)

    def _place_input(self, op: Op) -> None:
        if not op.inputs or op.inputs[0] in self.places:
            return
        place = self._input_of_copy(op)
        if place:
            self.places[op.inputs[0]] = place

    def _place_widened_bytes(self, op: Op) -> None:
        """Place bytes that were cast to int32 on their way to a float, as that float, whose values they have."""
        cast = self._model.widened_cast(op.name)
        if cast:
            layouts = self._layouts_of(op, [cast])
            if len(layouts) == 1:
                self.places.setdefault(op.outputs[0], _Place(cast.outputs[0], layouts.pop()))

    def _siblings(self, op: Op) -> list[Op]:
        """All ops that the converter made of an op's node."""
        return self._ops_of[self.main_nodes[op.name].name] if op.name in self.main_nodes else [op]

    def _is_helper(self, op: Op) -> bool:
        """Whether an op only prepares something for another op of the same node."""
        outputs = set(op.outputs)
        return any(outputs.intersection(sibling.inputs) for sibling in self._siblings(op))

    def _as_results(self, op: Op) -> dict[str, _Place]:
        """The places of an op's outputs as the results of its node. Empty if they do not follow from that."""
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
                spatial_axes = int(op.type[-2])
                return {channels_last(spatial_axes + 2)}
            # A convolution along one axis is run as a Conv2d between two Reshapes.
            if len(siblings) == 3 and siblings[0].type == op.type == "Reshape" and siblings[1].type.endswith("Conv2d"):
                return {channels_last(3)}
        layouts = self._layouts_of_inputs(siblings, nodes)
        return layouts if all(map(keeps_layout, nodes)) else layouts & {None}

    def _layouts_of_inputs(self, ops: list[Op], nodes: list[Node]) -> set[Layout]:
        """The layouts, from the inputs of `nodes`, that fit every layer which `ops` read from outside themselves."""
        inner: set[str] = set()
        for op in ops:
            inner.update(op.outputs)
        read: set[tuple[str, Layout]] = set()
        for node in nodes:
            read.update(map(self._model.untransposed, node.inputs))
        by_input = []
        for op in ops:
            by_input += [self._layouts_among(layer, read) for layer in op.inputs if layer not in inner]
        return set.intersection(*by_input) if by_input else set()

    def _layouts_among(self, layer: str, tensors: set[tuple[str, Layout]]) -> set[Layout]:
        """How a layer is laid out from each of these untransposed tensors that it holds."""
        place = self.places.get(layer)
        if place is None or place.reshaped:
            return set()
        origin, layout = self._model.untransposed(place.tensor)
        layouts = set()
        for tensor, theirs in tensors:
            if tensor == origin:
                layouts.add(then(inverse(theirs), then(layout, place.layout)))
        return layouts

    def _as_copy(self, op: Op) -> dict[str, _Place]:
        """The place of the output of an op that only moves or re-encodes a placed layer. Empty for any other op.

        Such an op leaves the same tensor, whichever node it serves.
        """
        if len(op.inputs) != 1 or len(op.outputs) != 1 or op.inputs[0] not in self.places:
            return {}
        place = self.places[op.inputs[0]]
        node = self.main_nodes.get(op.name)
        if op.type == "Transpose":
            transposed = place.transposed(op.perm)
            if transposed is None:
                return {}
            place = self._after_transpose_node(op, transposed)
        elif op.type == "Reshape":
            if node and node.type in RESHAPES and not place.layout and node in self._model.users(place.tensor):
                place = _Place(node.outputs[0])
            place = place._replace(reshaped=True)
        elif not (self._only_changes_type(op, node) or self._narrows_integers(op, node, place)):
            return {}
        stored = self._model.as_stored_by(op, place.tensor)
        return {op.outputs[0]: place._replace(tensor=stored)}

    def _only_changes_type(self, op: Op, node: Node | None) -> bool:
        if self._casts_for_blocks(op):
            return True
        return op.type in _CHANGE_TYPE and (node is None or node.type.endswith("uantizeLinear") or self._is_helper(op))

    def _casts_for_blocks(self, op: Op) -> bool:
        """Whether an op is a cast around a product with weights in blocks, which is computed in fp16."""
        node = self.main_nodes.get(op.name)
        return op.type == "Cast" and node is not None and node.type == "MatMulNBits"

    def _narrows_integers(self, op: Op, node: Node | None, place: _Place) -> bool:
        """Whether an op casts 64-bit integers for its node to read, since the HTP computes with 32 bits."""
        if not (node and op.type == "Cast" and op.outputs[0].endswith("_int32") and self._is_helper(op)):
            return False
        return node.type != "Cast" or place.tensor in self._model.graph.int64_inputs

    def _after_transpose_node(self, op: Op, place: _Place) -> _Place:
        """The same values, as the result of the model's own Transpose node if the op does its work."""
        own = self.main_nodes.get(op.name)
        for node in self._model.users(place.tensor):
            if node.type != "Transpose" or not node.perm:
                continue
            stands_in = own is None and node.perm == place.layout and not self._model.is_traced(node)
            if node is own or stands_in:
                self.main_nodes[op.name] = node
                self._ops_of.setdefault(node.name, [op])
                return _Place(node.outputs[0], then(inverse(node.perm), place.layout))
        return place

    def _input_of_copy(self, op: Op) -> _Place | None:
        """The place of a copying op's input, from that of its output.

        Quantizing and casting lose something, so only the other copies say what their input is.
        """
        if len(op.outputs) != 1 or op.outputs[0] not in self.places:
            return None
        place = self.places[op.outputs[0]]
        if op.type == "Transpose":
            return place.transposed(inverse(op.perm))
        if op.type == "Reshape":
            tensor = place.tensor if place.layout else self._before_reshapes(place.tensor)
            return _Place(tensor, place.layout, reshaped=True)
        if op.type == "Dequantize" or self._casts_for_blocks(op):
            return place
        return None

    def _before_reshapes(self, tensor: str) -> str:
        """The earliest tensor of which the model's nodes made this one by reshaping."""
        while True:
            node = self._model.producers.get(self._model.root(tensor))
            if node is None or node.type not in RESHAPES:
                return tensor
            tensor = node.inputs[0]


def annotate(notes: GraphNotes, conversion: Conversion) -> GraphNotes:
    """A graph's notes with the ONNX node of each op, and the ONNX tensor of each layer that can be placed."""
    model = TracedModel(conversion)
    placer = _Placer(model, notes.ops)
    placer.place_all()
    unclipped = set(placer.named)
    for op in notes.ops:
        if op.type == "Quantize":
            unclipped.update(op.inputs)
    sources = {}
    for layer, place in placer.places.items():
        if layer in unclipped or not model.may_be_clipped(place.tensor):
            sources[layer] = SourceTensor(model.real_names(place.tensor), place.layout, place.reshaped)
    nodes = {name: node.name for name, node in placer.main_nodes.items()}
    ops = tuple(msgspec.structs.replace(op, source=nodes.get(op.name)) for op in notes.ops)
    return msgspec.structs.replace(notes, ops=ops, sources=sources)
