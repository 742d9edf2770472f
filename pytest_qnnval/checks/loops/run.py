"""Running a loop for what it returns."""

from typing import Any

from ...artifacts.inputs import InputSet
from ...artifacts.loops import Loop
from ...backends.protocol import Build, Subject
from ...errors import CheckFailed
from ...records.results import Run
from ...runners.executor import Outputs
from ..blame import held_against
from ..context import Context
from ..graphs import unpicked_graphs, with_graph
from ..tally import RunTally
from .on_device import roll_or_blame
from .rollout import LoopFailed


def load_any_graph(context: Context, binary: Subject) -> Build:
    """Load a binary for a loop. The loop picks its own graphs, and any one of them leads to the others."""
    graphs = unpicked_graphs(context, binary)
    if graphs:
        binary = with_graph(binary, graphs[0])
    return context.load(binary)


def run_loop(context: Context, binary: Subject, loop: Loop) -> tuple[list[Run], Any]:
    """Run a loop on a binary. Returns a result for each graph that it ran, and what the loop returned."""
    build = load_any_graph(context, binary)
    tallies: dict[tuple[str, str], RunTally] = {}

    def watch(graph: Build, input_set: InputSet, outputs: Outputs) -> None:
        key = (graph.shipped.sha256, graph.shipped.graph.name)
        if key not in tallies:
            tallies[key] = RunTally(context, graph)
        tallies[key].add([input_set], outputs)

    default_graph = getattr(binary, "graph", None)
    try:
        rollout = roll_or_blame(context, build, loop, default_graph, keep_inputs=False, watch=watch)
    except LoopFailed as error:
        if not isinstance(error.__cause__, AssertionError):
            raise
        with held_against(build):  # an assert in the loop is the user's check of the binary
            raise CheckFailed(f"On {build.shipped.label}, {error}") from error.__cause__
    return [tally.result(rollout.trace) for tally in tallies.values()], rollout.result
