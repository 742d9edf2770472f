"""An ONNX graph together with the converter's trace of it.

ONNX Runtime optimizes the graph before the trace is taken. So the trace lacks the nodes that were folded into
others, and names nodes that the model does not have.
"""

import re
from collections.abc import Iterator

from ..artifacts.manifest import Op
from .conversion import Conversion
from .layouts import CHANNELS_LAST, RESHAPES, Layout, then
from .onnx_byte_casts import WIDENING
from .source_graph import Node

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
QDQ = (QUANTIZE, DEQUANTIZE)
_CLAMPS = ("Relu", "Clip")
_COPIES = ("Identity", "Dropout")
_FOLDED_INTO_CONV = ("BatchNormalization", "Add", "Mul")
_PICK_VALUES = ("Slice", "MaxPool")
# How the optimizer names a copy of a node, a fused MatMul, and the Q and DQ nodes that it adds.
_COPY = re.compile(r"_token_\d+$")
_FUSED_MATMUL = re.compile(r"/MatMulAddFusion/?(_token_\d+)?$")
_ADDED_Q = re.compile(r"(^QuantizeLinear|_q)(_token_\d+)?$")
_ADDED_DQ = re.compile(r"(^DequantizeLinear|_dq|/duplicated)(_token_\d+)?$")


class TracedModel:
    """Answers which of an ONNX model's nodes a QNN op was made of, and how that model's tensors relate."""

    def __init__(self, conversion: Conversion) -> None:
        self.graph = graph = conversion.graph
        self._trace = conversion.op_sources
        self._nodes = {node.name: node for node in graph.nodes}
        self.producers: dict[str, Node] = {}
        self._readers: dict[str, list[Node]] = {}
        self._variable = set(graph.inputs)  # the tensors that follow from the inputs' values
        for node in graph.nodes:
            self.producers |= dict.fromkeys(filter(None, node.outputs), node)
            for name in node.inputs:
                self._readers.setdefault(name, []).append(node)
            if node.type != "Shape" and not self._variable.isdisjoint(node.inputs):
                self._variable.update(filter(None, node.outputs))
        self._sources: dict[str, list[Node]] = {}
        self._traced: set[str] = set()
        for op, names in self._trace.items():
            originals = [self._original(name) for name in names]
            self._sources[op] = [node for node in originals if node]
            self._traced.update(node.name for node in self._sources[op])

    def _original(self, name: str) -> Node | None:
        """The model's own node that a name in the trace stands for, if any."""
        node = self._nodes.get(name) or self.widened_cast(name)
        if node:
            return node
        copied = self._nodes.get(_COPY.sub("", name))
        return copied if copied and copied.type in CHANNELS_LAST else None

    def widened_cast(self, name: str) -> Node | None:
        """The model's own cast, if this is the name of the cast to int32 that was put before it."""
        if name in self._nodes or not name.endswith(WIDENING):
            return None
        node = self._nodes.get(name.removesuffix(WIDENING))
        return node if node and node.type == "Cast" else None

    def nodes_of(self, op: Op) -> list[Node]:
        """The model's own nodes that went into an op."""
        return self._sources.get(op.name, [])

    def main_node(self, op: Op) -> Node | None:
        """The node whose work an op does. That is a Q or DQ node only if the op is named after it."""
        fused = [self._nodes.get(_FUSED_MATMUL.sub("", name)) for name in self._trace.get(op.name, ())]
        for node in (*self.nodes_of(op), *fused):
            if node and (node.type not in QDQ or node.name == op.name):
                return node
        return None

    def is_fully_traced(self, op: Op) -> bool:
        """Whether the op comes from nothing but the model's own nodes, and Q and DQ nodes."""
        names = self._trace.get(op.name, ())
        return all(self._original(name) or _ADDED_Q.search(name) or _ADDED_DQ.search(name) for name in names)

    def _quantizes(self, op: Op) -> bool:
        """Whether a Q node went into an op: one of the model's, or one that the optimizer added."""
        is_added = any(_ADDED_Q.search(name) for name in self._trace.get(op.name, ()) if name not in self._nodes)
        return is_added or any(node.type == QUANTIZE for node in self.nodes_of(op))

    def is_traced(self, node: Node) -> bool:
        """Whether a node went into any op, and was not folded away before."""
        return node.name in self._traced

    def root(self, tensor: str) -> str:
        """The tensor before it was quantized and dequantized."""
        node = self.producers.get(tensor)
        while node and node.type in QDQ:
            tensor = node.inputs[0]
            node = self.producers.get(tensor)
        return tensor

    def _forms(self, tensor: str) -> Iterator[str]:
        """The tensor, and what Q and DQ nodes make of it."""
        pending = [tensor]
        while pending:
            form = pending.pop()
            yield form
            pending += [node.outputs[0] for node in self._readers.get(form, ()) if node.type in QDQ]

    def users(self, tensor: str) -> list[Node]:
        """The nodes that read a tensor, directly or through Q and DQ nodes."""
        users = []
        for form in self._forms(tensor):
            users += [node for node in self._readers.get(form, ()) if node.type not in QDQ]
        return users

    def untransposed(self, tensor: str) -> tuple[str, Layout]:
        """The earliest tensor that this one is a transposition of, and which, however it was clamped or rounded."""
        layout: Layout = None
        while tensor in self.producers:
            node = self.producers[tensor]
            is_folded_clamp = node.type in _CLAMPS and not self.is_traced(node)
            if node.type == "Transpose" and node.perm:
                layout = then(node.perm, layout)
            elif node.type not in (*QDQ, *_COPIES) and not is_folded_clamp:
                break
            tensor = node.inputs[0]
        return tensor, layout

    def _folded_user(self, tensor: str, types: tuple[str, ...]) -> Node | None:
        """The only user of a tensor, if it is gone from the trace and has nothing else to read but constants."""
        users = self.users(tensor)
        if len(users) != 1 or users[0].type not in types or self.is_traced(users[0]):
            return None
        if any(form in self.graph.outputs for form in self._forms(tensor)):
            return None
        variable_inputs = [name for name in users[0].inputs if name in self._variable]
        return users[0] if len(variable_inputs) <= 1 else None

    def as_stored_by(self, op: Op, tensor: str) -> str:
        """The ONNX tensor that an op really stores when it computes `tensor`.

        If the op quantizes, that is the Q node's result, and its range stands in for a Relu or Clip that follows.
        """
        if not self._quantizes(op):
            return tensor
        clamp = self._folded_user(tensor, _CLAMPS)
        while clamp and self._quantizer(clamp.outputs[0]):
            tensor = clamp.outputs[0]
            clamp = self._folded_user(tensor, _CLAMPS)
        quantizer = self._quantizer(tensor)
        return quantizer.outputs[0] if quantizer else tensor

    def _quantizer(self, tensor: str) -> Node | None:
        """The Q node that is a tensor's only reader, if there is one."""
        readers = self._readers.get(tensor, [])
        return readers[0] if len(readers) == 1 and readers[0].type == QUANTIZE else None

    def results_of(self, op: Op) -> list[str]:
        """The outputs of the last of an op's nodes, or of those that the optimizer folded into that."""
        nodes = [node for node in self.nodes_of(op) if node.type not in QDQ]
        if not nodes:
            return [node.outputs[0] for node in self.nodes_of(op) if node.type == QUANTIZE]
        read: set[str] = set()
        for node in nodes:
            read.update(self.root(name) for name in node.inputs if name)
        last, *others = [node for node in nodes if read.isdisjoint(node.outputs)]
        if others:
            return []
        if last.type == "Conv":
            while not self._quantizer(last.outputs[0]):
                folded = self._folded_user(last.outputs[0], (*_FOLDED_INTO_CONV, *_COPIES))
                if not folded:
                    break
                last = folded
        return [self.as_stored_by(op, name) for name in last.outputs if name]

    def may_be_clipped(self, tensor: str) -> bool:
        """Whether the optimizer may quantize this float tensor early, in the range of the values that are kept."""
        pending = [(tensor, False)]
        while pending:
            tensor, is_picked = pending.pop()
            for node in self._readers.get(tensor, ()):
                if node.type == QUANTIZE and is_picked:
                    return True
                if node.type in (*RESHAPES, "Transpose", *_PICK_VALUES) and node.inputs[0] == tensor:
                    pending.append((node.outputs[0], is_picked or node.type in _PICK_VALUES))
        return False

    def real_names(self, tensor: str) -> tuple[str, ...]:
        """The names under which a reference model may hold a tensor's real values, the best first.

        That is a DequantizeLinear's output in a quantized model, and the root in its float source.
        """
        node = self.producers.get(tensor)
        if node is None or node.type not in QDQ:
            return (tensor,)
        if node.type == DEQUANTIZE:
            return tensor, self.root(tensor)
        dequantized = [reader.outputs[0] for reader in self._readers.get(tensor, []) if reader.type == DEQUANTIZE]
        return (*dequantized, self.root(tensor))
