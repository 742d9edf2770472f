"""One check for each graph that a loop runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from ...backends.protocol import Subject
from ..graphs import with_graph
from .replay import GraphNotReached, Replay

R = TypeVar("R")


def checks_by_graph(
    binary: Subject, graphs: Sequence[str], replay: Replay, check: Callable[[Subject, Any], R]
) -> Iterator[Callable[[], R]]:
    """Yield a check, ready to be called, for each graph that the loop runs.

    `graphs` are all of the binary's, unless one was picked. `check` takes a binary and its inputs.

    Make each check before asking for the next: the first rolls the loop out, which shows the graphs that it runs.
    """
    if not graphs:
        yield partial(check, binary, replay)
        return
    pending = list(graphs)

    def first_that_is_reached() -> R:
        while len(pending) > 1:
            with suppress(GraphNotReached):
                return check(with_graph(binary, pending.pop(0)), replay)
        return check(with_graph(binary, pending.pop()), replay)

    yield first_that_is_reached
    for graph in pending:
        if replay.may_reach(graph):
            yield partial(check, with_graph(binary, graph), replay)
