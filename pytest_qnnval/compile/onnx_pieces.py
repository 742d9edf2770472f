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
    """The names of the tensors that a node reads, with those that its subgraphs read."""
    names: list[str] = []
    for each in _with_inner_nodes(node):
        names += filter(None, each.input)
    return names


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
        self._places: dict[str, int] = {}
        for place, node in enumerate(self.nodes):
            self._places |= dict.fromkeys(filter(None, node.output), place)
        self.dependent = {value.name for value in open_inputs(graph)}
        """The tensors that follow from the inputs in any way, if only from their shapes."""
        self.variable = self.dependent - empty_inputs(graph).keys()
        """The tensors that follow from the inputs' values."""
        for node in self.nodes:
            if not self.dependent.isdisjoint(reads(node)):
                self.dependent.update(filter(None, node.output))
            if node.op_type not in _READ_ONLY_SHAPES and not self.variable.isdisjoint(reads(node)):
                self.variable.update(filter(None, node.output))

    def producer(self, tensor: str, op_type: str | None = None) -> Any:
        """The node that makes a tensor, or None if there is none or it is not of the type that is asked for."""
        if tensor not in self._places:
            return None
        node = self.nodes[self._places[tensor]]
        return node if op_type in (None, node.op_type) else None

    def holding(self, names: Iterable[str]) -> list[str]:
        """Of a layer's possible names, those that hold its real values here. The first stands for it."""
        present = [name for name in names if name in self._places or name in self.dependent]
        return present[:1] + [name for name in present[1:] if self.producer(name, "DequantizeLinear")]

    def piece(self, tensor: str, is_given: Callable[[str], bool]) -> tuple[list[Any], list[str]]:
        """The nodes that compute a tensor from given ones, in order, and all that they read from outside."""
        places: set[int] = set()
        seen: set[str] = set()
        edge = []
        pending = [tensor]
        while pending:
            name = pending.pop()
            if name in seen:
                continue
            seen.add(name)
            if is_given(name) or name not in self._places:
                edge.append(name)
            else:
                places.add(self._places[name])
                pending += reversed(reads(self.producer(name)))
        return [self.nodes[place] for place in sorted(places)], edge
