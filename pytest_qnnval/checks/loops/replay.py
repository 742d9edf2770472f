"""A loop as the inputs of one check: it is rolled out once, and each graph is then given its own steps."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...artifacts.inputs import InputSet
from ...artifacts.loops import Loop
from ...backends.protocol import Build
from ...errors import UsageError
from .rollout import Rollout, graph_key

Roller = Callable[[Loop, str | None], Rollout]
"""Rolls a loop out. It is also given the graph of the steps that name none."""


class GraphNotReached(UsageError):
    """The loop made no step on the graph that is to be checked."""


class Replay:
    """One check's use of a loop. It outlives the check of one graph, so that all graphs get the same rollout.

    With a default graph, the check is of that one alone unless `checks_every_graph` is set.
    """

    def __init__(self, loop: Loop, default_graph: str | None, checks_every_graph: bool = False) -> None:
        self.loop = loop
        self.default_graph = default_graph
        self._checks_every_graph = checks_every_graph or default_graph is None
        self.rollout: Rollout | None = None
        self.free_runs: dict[str, Rollout] = {}
        """In an upgrade, what the loop did by itself on the new SDK, by the hash of the binary."""

    def steps_of(self, build: Build, roll: Roller) -> list[InputSet]:
        """The inputs of the steps that ran a build's graph. The first call rolls the loop out with `roll`."""
        if self.rollout is None:
            self.rollout = roll(self.loop, self.default_graph)
        key = graph_key(build)
        if key not in self.rollout.steps:
            raise GraphNotReached(f"{self.loop} never runs the graph {key!r}, so there is nothing to check it on.")
        if not self._checks_every_graph:
            return self.rollout.steps[key]
        checked = tuple(self.rollout.steps)
        return [replace(input_set, checked_graphs=checked) for input_set in self.rollout.steps[key]]

    def may_reach(self, graph: str) -> bool:
        """Whether the loop runs a graph, or still might because it has not been rolled out."""
        return self.rollout is None or graph in self.rollout.steps


def as_replay(given: Any, subject: Any) -> Replay | None:
    """A check's inputs as a `Replay`, or None unless they are a loop. If none are given, they are its binary's."""
    source = getattr(subject, "inputs", None) if given is None else given
    if isinstance(source, Loop):
        return Replay(source, getattr(subject, "graph", None))
    return source if isinstance(source, Replay) else None
