"""Finding the context binaries in a file, and one graph among them."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..errors import UsageError
from ..host.cache import Cache
from ..wording import did_you_mean, some
from .info import BinaryInfo, GraphInfo
from .unpacking import cached_layout, file_of


class Contained(NamedTuple):
    """One context binary, which is the file itself or a part of it."""

    node: str | None
    """What its container calls it, such as the name of an EPContext node."""
    file: Path
    info: BinaryInfo


def contexts_in(path: Path, describe: Callable[[Path, str | None], BinaryInfo], cache: Cache) -> list[Contained]:
    """`describe` is given each context's file, and what to call one that came out of a container."""
    layout, contexts = cached_layout(path, cache), []
    for node, span in layout.contexts.items():
        file = file_of(span, cache)
        info = describe(file, None if node is None else f"The context {node!r} of {path}")
        contexts.append(Contained(node, file, msgspec.structs.replace(info, other_ops=layout.other_ops)))
    return contexts


def graph_names(contexts: Sequence[Contained]) -> tuple[str, ...]:
    """A name for each graph that picks it alone: its own, else its context's, else CONTEXT/GRAPH."""
    graphs = [(node, graph.name) for node, _, info in contexts for graph in info.graphs]
    by_name, by_node = Counter(name for _, name in graphs), Counter(node for node, _ in graphs)
    return tuple(
        name if by_name[name] == 1 else node if node and by_node[node] == 1 and not by_name[node] else f"{node}/{name}"
        for node, name in graphs
    )


def name_in(contexts: Sequence[Contained], file: Path, graph: GraphInfo) -> str:
    """The one of `graph_names` that picks this graph."""
    graphs = [(context.file, each.name) for context in contexts for each in context.info.graphs]
    return graph_names(contexts)[graphs.index((file, graph.name))]


def graphs_called(contexts: Sequence[Contained], wanted: str | None) -> list[tuple[Contained, GraphInfo]]:
    """The graphs of that name, else those of the context of that name, else CONTEXT/GRAPH. None asks for all."""
    graphs = [(context, graph) for context in contexts for graph in context.info.graphs]
    return (
        [(context, graph) for context, graph in graphs if wanted in (None, graph.name)]
        or [(context, graph) for context, graph in graphs if wanted == context.node]
        or [(context, graph) for context, graph in graphs if wanted == f"{context.node}/{graph.name}"]
    )


def pick_graph(
    path: Path, contexts: Sequence[Contained], wanted: str | None, or_only: bool = False
) -> tuple[Path, BinaryInfo, GraphInfo]:
    """By a graph's name or its context's. With `or_only`, a file's only graph serves whatever its name."""
    names = graph_names(contexts)
    graphs = graphs_called(contexts, None if or_only and len(names) == 1 else wanted)
    if wanted is not None and not graphs:
        raise UsageError(f"{path} has no graph {wanted!r}. {did_you_mean(wanted, names)}")
    if len(graphs) != 1:
        raise UsageError(
            f"{path} holds {len(names)} graphs: {some(names, 12)}. Pick one with graph= or --graph, or set "
            "binary.graph on what qnn.build gave."
        )
    context, graph = graphs[0]
    return context.file, context.info, graph


def other_graphs(contexts: Sequence[Contained], file: Path, picked: str) -> tuple[str, ...]:
    """The graphs besides the one that was picked, as a message names them."""
    return tuple(
        repr(graph.name) + (f" (context {node!r})" if node not in (None, graph.name) and len(contexts) > 1 else "")
        for node, theirs, info in contexts
        for graph in info.graphs
        if (theirs, graph.name) != (file, picked)
    )
