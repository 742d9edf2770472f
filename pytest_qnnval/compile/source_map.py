"""Which ONNX node each QNN op came from, and which ONNX tensor each layer is, by the converter's own trace.

A layer whose tensor or layout does not follow from the trace is left out, never guessed.
"""

import re
from collections import Counter

import msgspec

from ..artifacts.manifest import GraphNotes, Op, SourceTensor
from ..artifacts.tensors import converter_name
from .conversion import Conversion

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_QDQ = (QUANTIZE, DEQUANTIZE)
_FOLDED_INTO_PRODUCER = ("BatchNormalization", "Add", "Mul", "Relu", "Clip", "Identity")
_COPY = re.compile(r"_token_\d+$")
_NHWC = (0, 2, 3, 1)
_CHANNELS_LAST_2D = ("Conv2d", "DepthWiseConv2d", "TransposeConv2d", "PoolAvg2d", "PoolMax2d")
_KEEP_LAYOUT = (
    "ElementWise",
    "Relu",
    "Sigmoid",
    "Tanh",
    "Gelu",
    "HardSwish",
    "Prelu",
    "Concat",
    "Quantize",
    "Dequantize",
    "Convert",
)
_Place = tuple[str, tuple[int, ...] | None]
"""An ONNX tensor, and how a layer is transposed from it."""


class _Model:
    def __init__(self, conversion: Conversion) -> None:
        self.nodes = {node.name: node for node in conversion.graph.nodes}
        self.producers = {name: node for node in conversion.graph.nodes for name in node.outputs}
        self.consumers: dict[str, list[Op]] = {}
        for node in conversion.graph.nodes:
            for name in node.inputs:
                self.consumers.setdefault(name, []).append(node)
        self.sources = {
            op: list(filter(None, map(self._original, names))) for op, names in conversion.op_sources.items()
        }
        self._traced = {node.name for nodes in self.sources.values() for node in nodes}
        tensors = [*conversion.graph.inputs, *self.producers]
        clashes = Counter(map(converter_name, tensors))
        self.by_converted_name = {converter_name(name): name for name in tensors if clashes[converter_name(name)] == 1}

    def _original(self, name: str) -> Op | None:
        # The layout pass replaces a node with a copy called NAME_token_N. Nodes that it adds are named
        # in the same way after their type, and those are not the model's.
        copied = self.nodes.get(_COPY.sub("", name))
        return self.nodes.get(name) or (copied if copied and copied.type not in (*_QDQ, "Transpose") else None)

    def main_node(self, op: Op) -> Op | None:
        return next((n for n in self.sources.get(op.name, ()) if n.type not in _QDQ or n.name == op.name), None)

    def root(self, tensor: str) -> str:
        """The tensor before it was quantized and dequantized."""
        while (node := self.producers.get(tensor)) and node.type in _QDQ:
            tensor = node.inputs[0]
        return tensor

    def result_of(self, op: Op) -> str | None:
        """The output of the last node in an op, and of those that the optimizer folded into that."""
        last = self.sources[op.name][-1]
        while last.type not in _QDQ and len(readers := self.consumers.get(last.outputs[0], [])) == 1:
            if readers[0].name in self._traced or readers[0].type not in _FOLDED_INTO_PRODUCER:
                break
            last = readers[0]
        return last.outputs[0] if len(last.outputs) == len(op.outputs) == 1 and last.type != DEQUANTIZE else None

    def real_names(self, tensor: str) -> tuple[str, ...]:
        """Its real values are a DequantizeLinear's output in a quantized model, and the root in its float source."""
        if (node := self.producers.get(tensor)) is None or node.type not in _QDQ:
            return (tensor,)
        readers = [r.outputs[0] for r in self.consumers.get(tensor, []) if r.type == DEQUANTIZE]
        return (*(readers if node.type == QUANTIZE else [tensor]), self.root(tensor))


def _place(model: _Model, op: Op, output: str, places: dict[str, _Place]) -> _Place | None:
    main = model.main_node(op)
    inputs = [places.get(name) for name in op.inputs]
    if exact := model.by_converted_name.get(output):
        return exact, None
    if main is None:
        if op.type != "Transpose" or not (op.perm and inputs and inputs[0]):
            return None
        tensor, before = inputs[0]
        order = tuple((before or range(len(op.perm)))[axis] for axis in op.perm)
        return tensor, None if order == tuple(range(len(order))) else order
    if (result := model.result_of(op)) is None:
        return None
    if op.type in _CHANNELS_LAST_2D:
        return result, _NHWC
    # Any other op keeps its inputs' layout, provided that they are the very tensors that its node reads.
    read = {model.root(name) for node in model.sources[op.name] for name in node.inputs}
    layouts = {place[1] if place and model.root(place[0]) in read else "unknown" for place in inputs}
    if len(layouts) != 1 or isinstance(layout := layouts.pop(), str) or not op.type.startswith(_KEEP_LAYOUT):
        return None
    return result, layout


def annotate(notes: GraphNotes, conversion: Conversion | None) -> GraphNotes:
    if conversion is None:
        return notes
    model = _Model(conversion)
    places: dict[str, _Place] = {converter_name(name): (name, None) for name in conversion.graph.inputs}
    ops = []
    for op in notes.ops:
        main = model.main_node(op)
        ops.append(msgspec.structs.replace(op, source=main.name if main else None))
        places.update({output: place for output in op.outputs if (place := _place(model, op, output, places))})
    sources = {layer: SourceTensor(model.real_names(tensor), order) for layer, (tensor, order) in places.items()}
    return msgspec.structs.replace(notes, ops=tuple(ops), sources=sources)
