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

# Protobuf's wire types, and the bytes that those of a fixed size take.
_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}

# Field numbers in onnx.proto.
_MODEL_GRAPH, _GRAPH_NODE, _GRAPH_INITIALIZER = 7, 1, 5
_TENSOR_EXTERNAL_DATA, _ENTRY_KEY, _ENTRY_VALUE = 13, 1, 2
_NODE_NAME, _NODE_TYPE, _NODE_ATTRIBUTE = 3, 4, 5
_ATTRIBUTE_NAME, _ATTRIBUTE_INT, _ATTRIBUTE_BYTES = 1, 3, 4


class _Messages:
    """A reader of protobuf's wire format. A string or message is given as its range in the file, and not copied."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._fields_read = itertools.count()

    def _varint(self, at: int, end: int) -> tuple[int, int]:
        """The number that starts at `at`, and the place after it."""
        value = 0
        for place, byte in enumerate(self._data[at : min(at + 10, end)]):
            value |= (byte & 0x7F) << (7 * place)
            if byte < 0x80:
                return value, at + place + 1
        raise ValueError("it is truncated or damaged")

    def fields(self, message: range) -> Iterator[tuple[int, int | range]]:
        """Yield the number of each field in a message, with its integer or the range of its bytes."""
        at, end = message.start, message.stop
        while at < end:
            if next(self._fields_read) > MAX_FIELDS:
                raise ValueError(f"it has more than the {MAX_FIELDS:,} fields allowed")
            tag, at = self._varint(at, end)
            number, wire = divmod(tag, 8)
            if not number or wire not in (_VARINT, _SIZED, *_FIXED_SIZES):
                raise ValueError("it is damaged, or another kind of file")
            if wire == _VARINT:
                value, at = self._varint(at, end)
                yield number, value
                continue
            if wire == _SIZED:
                size, at = self._varint(at, end)
            else:
                size = _FIXED_SIZES[wire]
            if at + size > end:
                raise ValueError("it is truncated or damaged")
            yield number, range(at, at + size)
            at += size

    def parts(self, message: range, number: int) -> Iterator[range]:
        """Yield the inner messages in the field of this number."""
        for found, value in self.fields(message):
            if found == number and isinstance(value, range):
                yield value

    def text(self, value: int | range | None) -> str:
        """A field's value as text, cut to a length that suits names. It is empty for a field that has none."""
        if not isinstance(value, range):
            return ""
        part = value[:_MAX_TEXT]
        return self._data[part.start : part.stop].decode(errors="replace")


class _Node(NamedTuple):
    """A node of the model's graph. The fields after its type are those of an EPContext node."""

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
    name = messages.text(fields.get(_NODE_NAME)) or str(number)
    kind = messages.text(fields.get(_NODE_TYPE))
    if kind != "EPContext":
        return _Node(name, kind)
    attributes = [dict(messages.fields(part)) for part in messages.parts(message, _NODE_ATTRIBUTE)]
    numbers = {messages.text(each.get(_ATTRIBUTE_NAME)): each.get(_ATTRIBUTE_INT, 0) for each in attributes}
    strings = {messages.text(each.get(_ATTRIBUTE_NAME)): each.get(_ATTRIBUTE_BYTES) for each in attributes}
    content = strings.get("ep_cache_context")
    is_embedded = bool(numbers.get("embed_mode", 1))
    return _Node(
        name,
        kind,
        provider=messages.text(strings.get("source")) or "QNN",
        is_main=bool(numbers.get("main_context", 1)) and content is not None,
        is_multi_soc=bool(numbers.get("is_multi_soc_ep_context")),
        context=content if is_embedded and isinstance(content, range) else messages.text(content),
    )


def _nodes(path: Path, shown: Path) -> list[_Node]:
    with parsing(path, f"{shown} is not a readable ONNX model") as data:
        messages = _Messages(data)
        nodes: list[_Node] = []
        for graph in messages.parts(range(len(data)), _MODEL_GRAPH):
            for message in messages.parts(graph, _GRAPH_NODE):
                nodes.append(_node(messages, message, len(nodes)))
        return nodes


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
    """Refuse an EPContext model for several SoCs. Any other fault of the file is left to whoever reads it next."""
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


def _qnn_providers(nodes: list[_Node], shown: Path) -> set[str]:
    """The names by which the nodes call the QNN provider. It is an error if they have none."""
    if not nodes:
        raise UsageError(f"{shown} is not a usable ONNX model: it has no nodes.")
    providers = dict.fromkeys(node.provider for node in nodes if node.provider)
    if not providers:
        raise UsageError(f"{shown} has no EPContext node, so it is a model and not a binary. Build it first.")
    ours = {provider for provider in providers if "qnn" in provider.casefold()}
    if not ours:
        raise UsageError(f"{shown} was compiled for {some(providers)}, so it holds no QNN context binary.")
    return ours


def _context_span(node: _Node, path: Path, shown: Path) -> Span:
    if isinstance(node.context, range):
        return Span(path, node.context.start, len(node.context))
    return Span.whole(file_beside(path, node.context, "context", shown))


def ep_context_layout(path: Path, shown: Path) -> Layout:
    """The contexts of an EPContext model, its other ops and the files that it names. Messages call it `shown`."""
    nodes = _nodes(path, shown)
    _refuse_multi_soc(nodes, shown)
    ours = _qnn_providers(nodes, shown)
    partitions, other_ops = [], []
    for node in nodes:
        if node.provider in ours:
            partitions.append(node)
        elif node.type != "Constant":
            other_ops.append(f"{node.provider} partition" if node.provider else node.type)
    contexts = [(node.name, _context_span(node, path, shown)) for node in _nodes_with_context(partitions, shown)]
    loose = [node.name for node in partitions if not node.is_main]
    files = [path, *(span.file for _, span in contexts)]
    missing = []
    for location in _weight_locations(path, shown):
        try:
            files.append(file_beside(path, location, "weights"))
        except UsageError:  # no check runs the ops that need it, so the contexts can be checked all the same
            missing.append(location)
    layout = layout_of(shown, contexts, other_ops).with_choices(contexts, loose)
    return layout._replace(files=tuple(dict.fromkeys(files)), missing=tuple(missing))
