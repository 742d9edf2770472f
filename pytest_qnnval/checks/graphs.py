"""A binary with several graphs, as one binary for each of them."""

import copy

from ..artifacts.declarations import Binary
from ..backends.protocol import Subject
from ..errors import UsageError
from .context import Context


def unpicked_graphs(context: Context, subject: Subject) -> tuple[str, ...]:
    """All of a binary's graphs if it has several and none was picked, and otherwise none."""
    if isinstance(subject, Binary) and subject.graph is not None:
        return ()
    names = context.backend(subject).graph_names(subject)
    return names if len(names) > 1 else ()


def pick_graph(subject: Subject, graph: object) -> Subject:
    """Apply a check's `graph=` argument to its binary. None leaves the binary as it is."""
    if graph is None:
        return subject
    if not isinstance(graph, str):
        raise UsageError(f"graph must be the name of a graph, not {graph!r}.")
    return with_graph(subject, graph)


def with_graph(subject: Subject, graph: str) -> Binary:
    """A new `Binary` for the same file, with this graph picked."""
    picked = copy.copy(subject) if isinstance(subject, Binary) else Binary(subject)  # type: ignore[arg-type]
    picked.graph = graph
    return picked
