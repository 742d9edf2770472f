"""The nodes that have more than one right result: random ops, and rankings of scores that may tie."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...artifacts.manifest import Op
from ...artifacts.tensors import Array
from ...compile.input_uses import small_constants

_RANKINGS = ("topk", "argmax", "argmin")
_KEEP_ORDER = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_WIDE_INTEGERS = (6, 7, 12, 13)  # ONNX's numbers for int32, int64, uint32 and uint64


def is_ranking(op_type: str) -> bool:
    """Whether an op type, of ONNX or of QNN, picks indices by their scores."""
    return op_type.lower() in _RANKINGS


def is_random(op_type: str) -> bool:
    return op_type.startswith("Random") or op_type in ("Bernoulli", "Multinomial")


def has_open_ops(ops: Sequence[Op]) -> bool:
    """Whether any of these ops has more than one right result."""
    return any(is_ranking(op.type) or is_random(op.type) for op in ops)


@dataclass(frozen=True, kw_only=True)
class OpenNode:
    """A node of an ONNX model that has more than one right result."""

    label: str
    result: str
    """Its indices, or what it draws."""
    copies: frozenset[str]
    """The result, and the tensors that hold the same values in the same order."""
    later: frozenset[str]
    """The result, and all that is computed from it."""
    scores: str | None = None
    """The tensor that it ranks. None for a random op."""
    axis: int = -1
    sign: int = 1
    """-1 if the smallest score is the best."""
    is_sorted: bool = True
    step: float = 0.0
    """The step of its scores, if they are quantized."""

    def in_rows(self, array: Array, scores_shape: tuple[int, ...]) -> Array:
        """Scores or indices, rearranged so that the ranked axis is last, even if the op drops it."""
        shape = list(scores_shape)
        shape[self.axis] = -1
        return np.moveaxis(array.reshape(shape), self.axis, -1)


def computed_from(steps: Sequence[tuple[Collection[str], Collection[str]]], tensor: str) -> frozenset[str]:
    """A tensor and all that follows from it, by the inputs and outputs of each step in order."""
    found = {tensor}
    for inputs, outputs in steps:
        if not found.isdisjoint(inputs):
            found.update(outputs)
    return frozenset(found)


def _int_attributes(node: Any) -> dict[str, int]:
    return {attribute.name: attribute.i for attribute in node.attribute}


def _keeps_values(node: Any) -> bool:
    return node.op_type in _KEEP_ORDER or (node.op_type == "Cast" and _int_attributes(node)["to"] in _WIDE_INTEGERS)


def _step_of(graph: Any, tensor: str) -> float:
    """The scale with which a tensor was dequantized, or 0."""
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.output[0] == tensor:
            return float(small_constants(graph).get(node.input[1], 0))
    return 0.0


def _as_ranking(found: OpenNode, graph: Any, node: Any) -> OpenNode:
    """An open node with the facts of how its ONNX node ranks its scores."""
    attributes = _int_attributes(node)
    default_axis = -1 if node.op_type == "TopK" else 0
    picks_largest = node.op_type != "ArgMin" and attributes.get("largest", 1)
    return replace(
        found,
        scores=node.input[0],
        axis=attributes.get("axis", default_axis),
        sign=1 if picks_largest else -1,
        is_sorted=bool(attributes.get("sorted", 1)),
        step=_step_of(graph, node.input[0]),
    )


def open_nodes(graph: Any) -> list[OpenNode]:
    """The rankings and random ops of an ONNX graph, in its order."""
    steps = [(node.input, node.output) for node in graph.node if node.op_type not in ("Shape", "Size")]
    copying = [(node.input[:1], node.output) for node in graph.node if _keeps_values(node)]
    found = []
    for node in graph.node:
        if (is_ranking(node.op_type) or is_random(node.op_type)) and node.output[-1]:
            result = node.output[-1]
            open_node = OpenNode(
                label=f"the {node.op_type} that gives {result!r}",
                result=result,
                copies=computed_from(copying, result),
                later=computed_from(steps, result),
            )
            if is_ranking(node.op_type):
                open_node = _as_ranking(open_node, graph, node)
            found.append(open_node)
    return found
