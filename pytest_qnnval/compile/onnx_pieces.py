"""Walking an ONNX graph back from a tensor to others whose values are given. Only the worker imports this."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .source_graph import empty_inputs, open_inputs

_READ_ONLY_SHAPES = ("Shape", "Size")


def _with_inner_nodes(node: Any) -> Iterator[Any]:
    yield node
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            for inner in graph.node:
                yield from _with_inner_nodes(inner)


def reads(node: Any) -> list[str]:
    """With what its subgraphs read."""
    return [name for each in _with_inner_nodes(node) for name in each.input if name]


def renamed(node: Any, name_of: Callable[[str], str]) -> Any:
    """A copy of a node with other names for its tensors."""
    copy = type(node)()
    copy.CopyFrom(node)
    copy.output[:] = map(name_of, node.output)
    for each in _with_inner_nodes(copy):
        each.input[:] = list(map(name_of, each.input))
    return copy


class Wiring:
    """Which node makes each tensor of a graph, and which tensors depend on its inputs."""

    def __init__(self, graph: Any) -> None:
        self.nodes = list(graph.node)
        self._places = {name: place for place, node in enumerate(self.nodes) for name in node.output if name}
        inputs = {value.name for value in open_inputs(graph)}
        self.dependent, self.variable = inputs, inputs - empty_inputs(graph).keys()
        """The tensors that follow from the inputs in any way, and those that follow from their values."""
        for node in self.nodes:
            if not self.dependent.isdisjoint(reads(node)):
                self.dependent.update(filter(None, node.output))
            if node.op_type not in _READ_ONLY_SHAPES and not self.variable.isdisjoint(reads(node)):
                self.variable.update(filter(None, node.output))

    def producer(self, tensor: str, op_type: str | None = None) -> Any:
        node = self.nodes[self._places[tensor]] if tensor in self._places else None
        return node if node and op_type in (None, node.op_type) else None

    def holding(self, names: Iterable[str]) -> list[str]:
        """Of a layer's possible names, those that hold its real values here. The first stands for it."""
        present = [name for name in names if name in self._places or name in self.dependent]
        return present[:1] + [name for name in present[1:] if self.producer(name, "DequantizeLinear")]

    def piece(self, tensor: str, is_given: Callable[[str], bool]) -> tuple[list[Any], list[str]]:
        """The nodes that compute a tensor from given ones, in order, and all that they read from outside."""
        places, edge, seen, pending = set[int](), [], set[str](), [tensor]
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            if is_given(name) or name not in self._places:
                edge.append(name)
            else:
                places.add(self._places[name])
                pending += reversed(reads(self.producer(name)))
        return [self.nodes[place] for place in sorted(places)], edge
