"""Matching a binary's inputs and outputs to those of an ONNX reference, by name and by layout."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...accuracy.layouts import Layout, Shape, channels_last, possible_layouts
from ...artifacts.tensors import TensorSpec, converter_name

# What the SDK's converters add to a name when they change a tensor's layout or type.
_SUFFIX = re.compile(r"(_(nchw|nhwc|ncf|nfc|ncw|nwc|ncdhw|ndhwc|0231|0312|converted_\w+))+$", re.IGNORECASE)
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    lambda name: name,
    converter_name,
    lambda name: _SUFFIX.sub("", converter_name(name)).strip("_"),
)


def declared_shape(value: Any) -> Shape | None:
    """The shape of an ONNX input or output, if it states one."""
    kind = value.type.tensor_type
    if not kind.HasField("shape"):
        return None
    return [axis.dim_value if axis.dim_value > 0 else None for axis in kind.shape.dim]


def _read_by(node: Any) -> list[str]:
    """The tensors whose values a node uses, with those that its subgraphs take from outside."""
    names = [] if node.op_type in ("Shape", "Size") else list(node.input)
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            for inner in graph.node:
                names += _read_by(inner)
    return names


def nodes_by_result(graph: Any) -> dict[str, Any]:
    """The node of an ONNX graph that computes each tensor, by the tensor's name."""
    nodes: dict[str, Any] = {}
    for node in graph.node:
        nodes.update(dict.fromkeys(node.output, node))
    return nodes


def inner_tensors(graph: Any) -> dict[str, Shape | None]:
    """The results of an ONNX graph's nodes, with their shapes where it states them."""
    shapes = {value.name: declared_shape(value) for value in (*graph.value_info, *graph.output)}
    return {name: shapes.get(name) for name in nodes_by_result(graph) if name}


def feeding(graph: Any, tensors: Collection[str], given: Collection[str] = ()) -> set[str]:
    """These tensors of an ONNX graph, and all whose values go into them, back to those that are `given`."""
    producers = nodes_by_result(graph)
    found: set[str] = set()
    pending = list(tensors)
    while pending:
        name = pending.pop()
        if name in found:
            continue
        found.add(name)
        if name in producers and name not in given:
            pending += _read_by(producers[name])
    return found


@dataclass
class Interface:
    """Matches a binary's inputs and outputs to a reference's, and keeps what it had to assume."""

    is_traced: bool
    """Whether the converter's trace is known. It keeps the source's layouts, and names are not guessed beside it."""
    assumed: list[str] = field(default_factory=list)
    unsettled: list[str] = field(default_factory=list)
    """The tensors whose layout the shapes leave open."""
    _transposed: bool = False
    """Whether the shapes have shown, for any tensor so far, that its channels were moved last."""

    def names(
        self, specs: Sequence[TensorSpec], theirs: Mapping[str, Shape | None], others: Collection[str] = ()
    ) -> dict[str, str]:
        """The reference's name for each tensor that has exactly one counterpart.

        `theirs` are its inputs or its outputs. A partition ends at `others` of its tensors, which match only by name.
        """
        found: dict[str, str] = {}

        def pair(among: Collection[str], matches: Callable[[TensorSpec, str], bool], how: str | None) -> None:
            """Pair tensors that match each other and no others. `how` names the evidence, if that is a guess."""
            free = [name for name in among if name not in found.values()]
            options = {}
            for spec in specs:
                if spec.name not in found:
                    options[spec.name] = [name for name in free if matches(spec, name)]
            for ours, names in options.items():
                if len(names) != 1:
                    continue
                claims = sum(names[0] in each for each in options.values())
                if claims == 1:
                    found[ours] = names[0]
                    if how:
                        self.assumed.append(f"{ours!r} is the reference's {names[0]!r}, by its {how}")

        for spell in _SPELLINGS:
            is_plain = spell is _SPELLINGS[0] or (self.is_traced and spell is converter_name)
            how = None if is_plain else "name"
            for among in (theirs, others):
                pair(among, lambda spec, name: spell(spec.name) == spell(name), how)  # noqa: B023
        if not self.is_traced:
            pair(theirs, lambda spec, name: bool(possible_layouts(theirs[name], spec.shape)), "shape alone")
        return found

    def layouts(self, pairs: Sequence[tuple[TensorSpec, Shape | None]]) -> dict[str, Layout]:
        """The layout of each tensor that fits the reference's shape. Values never decide it.

        Where several fit, channels are taken to be last if the shapes showed that for another tensor.
        """
        options = {spec.name: possible_layouts(shape, spec.shape) for spec, shape in pairs}
        if any(options[spec.name] == [channels_last(len(spec.shape))] for spec, _ in pairs):
            self._transposed = True
        found = {}
        for spec, _ in pairs:
            fitting = options[spec.name]
            if not fitting:
                continue
            moved = channels_last(len(spec.shape))
            layout = moved if self._transposed and moved in fitting else fitting[0]
            found[spec.name] = layout
            if len(fitting) > 1 and (self._transposed or not self.is_traced):
                self.unsettled.append(spec.name)
                self.assumed.append(f"{spec.name!r} is {layout}, which its shape {list(spec.shape)} does not settle")
            elif layout.order:
                self.assumed.append(f"{spec.name!r} is {layout}, by their shapes")
        return found
