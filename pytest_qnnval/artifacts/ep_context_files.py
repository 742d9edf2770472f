"""ONNX Runtime's EPContext models. They are read without the onnx package, which a core install lacks."""

import itertools
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from ..wording import some
from .container_layout import Layout, Span, layout_of, parsing
from .onnx_files import file_beside

MAX_FIELDS = 2_000_000
_MAX_TEXT = 4096
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}

# Field numbers in onnx.proto.
_MODEL_GRAPH, _GRAPH_NODE, _GRAPH_INITIALIZER = 7, 1, 5
_TENSOR_EXTERNAL_DATA, _ENTRY_KEY, _ENTRY_VALUE = 13, 1, 2
_NODE_NAME, _NODE_TYPE, _NODE_ATTRIBUTE = 3, 4, 5
_ATTRIBUTE_NAME, _ATTRIBUTE_INT, _ATTRIBUTE_BYTES = 1, 3, 4


class _Messages:
    """Protobuf's wire format. A string or message is given as its range in the file, so nothing large is copied."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._read = data, itertools.count()

    def _varint(self, at: int, end: int) -> tuple[int, int]:
        value = 0
        for place, byte in enumerate(self._data[at : min(at + 10, end)]):
            value |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                return value, at + place + 1
        raise ValueError("it is truncated or damaged")

    def fields(self, message: range) -> Iterator[tuple[int, int | range]]:
        at, end = message.start, message.stop
        while at < end:
            if next(self._read) > MAX_FIELDS:
                raise ValueError(f"it has more than the {MAX_FIELDS:,} fields allowed")
            tag, at = self._varint(at, end)
            number, wire = divmod(tag, 8)
            if not number or wire not in (_VARINT, _SIZED, *_FIXED_SIZES):
                raise ValueError("it is damaged, or another kind of file")
            value, at = (_FIXED_SIZES[wire], at) if wire in _FIXED_SIZES else self._varint(at, end)
            if wire == _VARINT:
                yield number, value
                continue
            if (at := at + value) > end:
                raise ValueError("it is truncated or damaged")
            yield number, range(at - value, at)

    def parts(self, message: range, number: int) -> Iterator[range]:
        return (value for found, value in self.fields(message) if found == number and isinstance(value, range))

    def text(self, value: int | range | None) -> str:
        part = value[:_MAX_TEXT] if isinstance(value, range) else range(0)
        return self._data[part.start : part.stop].decode(errors="replace")


class _Node(NamedTuple):
    """A node. The fields after its type are those of an EPContext node."""

    name: str
    """For an EPContext node, also that of its graph. The provider does not go by `partition_name`."""
    type: str
    provider: str = ""
    is_main: bool = False
    """Whether it has a context binary. The others use a graph in a main node's."""
    is_multi_soc: bool = False
    context: range | str = ""
    """Where the binary is in the file, or the name of the file that it is."""


def _node(messages: _Messages, message: range, number: int) -> _Node:
    fields = dict(messages.fields(message))
    name, kind = messages.text(fields.get(_NODE_NAME)) or str(number), messages.text(fields.get(_NODE_TYPE))
    if kind != "EPContext":
        return _Node(name, kind)
    attributes = [dict(messages.fields(part)) for part in messages.parts(message, _NODE_ATTRIBUTE)]
    numbers = {messages.text(each.get(_ATTRIBUTE_NAME)): each.get(_ATTRIBUTE_INT, 0) for each in attributes}
    strings = {messages.text(each.get(_ATTRIBUTE_NAME)): each.get(_ATTRIBUTE_BYTES) for each in attributes}
    content = strings.get("ep_cache_context")
    return _Node(
        name,
        kind,
        provider=messages.text(strings.get("source")) or "QNN",
        is_main=bool(numbers.get("main_context", 1)) and content is not None,
        is_multi_soc=bool(numbers.get("is_multi_soc_ep_context")),
        context=content if isinstance(content, range) and numbers.get("embed_mode", 1) else messages.text(content),
    )


def _nodes(path: Path, shown: Path) -> list[_Node]:
    with parsing(path, f"{shown} is not a readable ONNX model") as data:
        messages = _Messages(data)
        graphs = messages.parts(range(len(data)), _MODEL_GRAPH)
        parts = (part for graph in graphs for part in messages.parts(graph, _GRAPH_NODE))
        return [_node(messages, part, number) for number, part in enumerate(parts)]


def _weight_locations(path: Path, shown: Path) -> list[str]:
    """The files in which the ops outside QNN keep their weights, as the model names them."""
    locations = []
    with parsing(path, f"{shown} is not a readable ONNX model") as data:
        messages = _Messages(data)
        for graph in messages.parts(range(len(data)), _MODEL_GRAPH):
            for tensor in messages.parts(graph, _GRAPH_INITIALIZER):
                for entry in messages.parts(tensor, _TENSOR_EXTERNAL_DATA):
                    fields = dict(messages.fields(entry))
                    if messages.text(fields.get(_ENTRY_KEY)) == "location":
                        locations.append(messages.text(fields.get(_ENTRY_VALUE)))
    return list(dict.fromkeys(locations))


def _refuse_multi_soc(nodes: list[_Node], shown: Path) -> None:
    if any(node.is_multi_soc for node in nodes):
        raise UsageError(
            f"{shown} is a multi-SoC EPContext model: its context is a DLC with a cached binary for each of several "
            "SoCs, and those cannot be checked. Compile its source model for one SoC."
        )


def refuse_multi_soc_model(path: Path) -> None:
    """Whatever else is wrong with the file is left to whoever reads it next."""
    try:
        nodes = _nodes(path, path)
    except UsageError:
        return
    _refuse_multi_soc(nodes, path)


def _nodes_with_context(partitions: list[_Node], shown: Path) -> list[_Node]:
    """The main nodes. A model that has none leaves the loading to another, but may still say which file it uses."""
    pointing = [node for node in partitions if node.is_main] or [node for node in partitions if node.context]
    if not pointing:
        raise UsageError(
            f"The EPContext nodes of {shown} use the context of another model, and do not say which. Give that "
            f"model's .bin instead, and pick {some(node.name for node in partitions)} with graph= or --graph."
        )
    return pointing


def ep_context_layout(path: Path, shown: Path) -> Layout:
    """`shown` is what messages call the file."""
    nodes = _nodes(path, shown)
    _refuse_multi_soc(nodes, shown)
    if not nodes:
        raise UsageError(f"{shown} is not a usable ONNX model: it has no nodes.")
    if not (providers := dict.fromkeys(node.provider for node in nodes if node.provider)):
        raise UsageError(f"{shown} has no EPContext node, so it is a model and not a binary. Build it first.")
    ours = {provider for provider in providers if "qnn" in provider.casefold()}
    if not ours:
        raise UsageError(f"{shown} was compiled for {some(providers)}, so it holds no QNN context binary.")

    def span(context: range | str) -> Span:
        if isinstance(context, range):
            return Span(path, context.start, len(context))
        return Span.whole(file_beside(path, context, "context", shown))

    partitions = [node for node in nodes if node.provider in ours]
    pointing = _nodes_with_context(partitions, shown)
    contexts = [(node.name, span(node.context)) for node in pointing]
    loose = [node.name for node in partitions if not node.is_main]
    others = (
        f"{node.provider} partition" if node.provider else node.type
        for node in nodes
        if node.provider not in ours and node.type != "Constant"
    )
    files, missing = [path, *(each.file for _, each in contexts)], []
    for location in _weight_locations(path, shown):
        try:
            files.append(file_beside(path, location, "weights"))
        except UsageError:  # no check runs the ops that need it, so the contexts can be checked all the same
            missing.append(location)
    layout = layout_of(shown, contexts, others).with_choices(contexts, loose)
    return layout._replace(files=tuple(dict.fromkeys(files)), missing=tuple(missing))
