"""Finding the context binaries in a file, and one graph among them."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..errors import UsageError
from ..host.cache import Cache
from ..wording import did_you_mean, some
from .container_layout import GraphChoice
from .info import BinaryInfo, GraphInfo
from .unpacking import cached_layout, file_of


class Contained(NamedTuple):
    """One context binary, which is the file itself or a part of it."""

    node: str | None
    """What its container calls it, such as the name of an EPContext node."""
    file: Path
    info: BinaryInfo
    choice: GraphChoice = GraphChoice()

    @property
    def graphs(self) -> tuple[GraphInfo, ...]:
        """The graphs that its container runs. Any other in `info` is of another model that shares the context."""
        asked = self.choice.among([graph.name for graph in self.info.graphs])
        return tuple(graph for graph in self.info.graphs if graph.name in asked)


class PickedGraph(NamedTuple):
    """One graph, with the context binary that holds it."""

    file: Path
    info: BinaryInfo
    graph: GraphInfo


def contexts_in(path: Path, describe: Callable[[Path, str | None], BinaryInfo], cache: Cache) -> list[Contained]:
    """The context binaries of a bare binary or a container, each as a file of its own.

    `describe` is given each context's file, and what to call one that came out of a container.
    """
    layout = cached_layout(path, cache)
    contexts = []
    for node, span in layout.contexts.items():
        file = file_of(span, cache)
        shown = None if node is None else f"The context {node!r} of {path}"
        info = msgspec.structs.replace(describe(file, shown), other_ops=layout.other_ops)
        contexts.append(Contained(node, file, info, layout.choices.get(node, GraphChoice())))
    _require_named_graphs(path, contexts)
    return contexts


def _run_graphs(contexts: Sequence[Contained]) -> list[tuple[Contained, GraphInfo]]:
    """Each graph that the container runs, with its context."""
    graphs = []
    for context in contexts:
        graphs += [(context, graph) for graph in context.graphs]
    return graphs


def _held_names(contexts: Sequence[Contained]) -> list[str]:
    """The names of all graphs in these contexts, also those that belong to other models."""
    names = []
    for context in contexts:
        names += [graph.name for graph in context.info.graphs]
    return names


def _require_named_graphs(path: Path, contexts: Sequence[Contained]) -> None:
    """Refuse a container that names a graph which is not there. It would not load, and no other graph can stand in."""
    held_by_any = set(_held_names(contexts))
    for context in contexts:
        held = _held_names([context])
        absent = [name for name in context.choice.among(held) if name not in held]
        absent += [name for name in context.choice.loose if name not in held_by_any]
        if absent:
            raise UsageError(
                f"{path} names the graph {some(map(repr, absent))}, but its context holds only "
                f"{some(map(repr, held), 12)}. They do not belong together: compile the model again."
            )


def graph_names(contexts: Sequence[Contained]) -> tuple[str, ...]:
    """A name for each graph that picks it alone: its own, else its context's, else CONTEXT/GRAPH."""
    graphs = _run_graphs(contexts)
    by_name = Counter(graph.name for _, graph in graphs)
    by_node = Counter(context.node for context, _ in graphs)
    names = []
    for context, graph in graphs:
        if by_name[graph.name] == 1:
            names.append(graph.name)
        elif context.node and by_node[context.node] == 1 and context.node not in by_name:
            names.append(context.node)
        else:
            names.append(f"{context.node}/{graph.name}")
    return tuple(names)


def name_in(contexts: Sequence[Contained], file: Path, graph: GraphInfo) -> str:
    """The one of `graph_names` that picks this graph."""
    graphs = [(context.file, each.name) for context, each in _run_graphs(contexts)]
    return graph_names(contexts)[graphs.index((file, graph.name))]


def graphs_called(contexts: Sequence[Contained], wanted: str | None) -> list[tuple[Contained, GraphInfo]]:
    """The graphs of that name, else those of the context of that name, else CONTEXT/GRAPH. None asks for all."""
    graphs = _run_graphs(contexts)
    if wanted is None:
        return graphs
    by_name = [(context, graph) for context, graph in graphs if wanted == graph.name]
    by_context = [(context, graph) for context, graph in graphs if wanted == context.node]
    by_both = [(context, graph) for context, graph in graphs if wanted == f"{context.node}/{graph.name}"]
    return by_name or by_context or by_both


def no_such_graph(path: Path, contexts: Sequence[Contained], wanted: str) -> UsageError:
    """The error for a name that picks none of a file's graphs."""
    names = graph_names(contexts)
    if wanted in _held_names(contexts):
        return UsageError(
            f"{path} does not run the graph {wanted!r}, which belongs to another model that shares its context. "
            f"Give that model instead. This one runs {some(names, 12)}."
        )
    return UsageError(f"{path} has no graph {wanted!r}. {did_you_mean(wanted, names)}")


def pick_graph(path: Path, contexts: Sequence[Contained], wanted: str | None, or_only: bool = False) -> PickedGraph:
    """The one graph that a graph's name or a context's picks. It is an error if that picks none, or several.

    With `or_only`, a file's only graph serves whatever its name.
    """
    names = graph_names(contexts)
    if or_only and len(names) == 1:
        wanted = None
    graphs = graphs_called(contexts, wanted)
    if wanted is not None and not graphs:
        raise no_such_graph(path, contexts, wanted)
    if len(graphs) != 1:
        raise UsageError(
            f"{path} holds {len(names)} graphs: {some(names, 12)}. Pick one with graph= or --graph, or set "
            "binary.graph on what qnn.build gave."
        )
    context, graph = graphs[0]
    return PickedGraph(context.file, context.info, graph)


def other_graphs(contexts: Sequence[Contained], file: Path, picked: str) -> tuple[str, ...]:
    """The graphs besides the one that was picked, as a message names them."""
    names = []
    for context, graph in _run_graphs(contexts):
        if (context.file, graph.name) == (file, picked):
            continue
        needs_context = len(contexts) > 1 and context.node not in (None, graph.name)
        names.append(f"{graph.name!r} (context {context.node!r})" if needs_context else repr(graph.name))
    return tuple(names)


def own_graphs(contexts: Sequence[Contained], file: Path) -> tuple[str, ...]:
    """The graphs that a container runs of the context in `file`, or none if it runs them all."""
    for context in contexts:
        if context.file == file and len(context.graphs) < len(context.info.graphs):
            return tuple(graph.name for graph in context.graphs)
    return ()
