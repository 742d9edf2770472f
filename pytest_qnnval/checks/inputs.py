"""Which inputs a check runs on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..artifacts.declarations import Inputs
from ..artifacts.inputs import InputSet, prepare_inputs
from ..artifacts.loops import Loop
from ..artifacts.programs import Program
from ..backends.protocol import Build
from ..errors import UsageError
from ..runners.executor import Hashes, Outputs
from .accuracy.pairs import Placement, remember_baseline
from .blame import as_yardstick, held_against
from .context import Context
from .ends import inputs_of
from .loops.on_device import roll_on, roll_or_blame
from .loops.replay import Replay, Roller
from .loops.rollout import Rollout, graph_key


def _for_graph(source: Any, build: Build) -> Any:
    """The inputs for this build's graph if they are given by the graphs' names, and otherwise `source` itself."""
    if not isinstance(source, Mapping):
        return source
    tensor_names = {spec.name for spec in build.shipped.graph.inputs}.union(build.notes.source_inputs)
    if not tensor_names.isdisjoint(source):
        return source
    graph_names = {*build.backend.graph_names(build.binary), build.graph_alias}
    if graph_names.isdisjoint(source):
        return source
    for name in (build.binary.graph, build.shipped.graph.name, build.graph_alias):
        if name in source:
            return source[name]
    raise UsageError(f"The inputs are given by graph, and there are none for {build.graph_alias!r}.")


def _source(given: Any, builds: Sequence[Build], default: str | None) -> Any:
    """The inputs to use: those given to the check, else those of the first build that has any, else the default."""
    if given is not None:
        return given
    for build in builds:
        if isinstance(build.binary.inputs, Iterator):
            raise UsageError(
                f"The inputs of {builds[0].model_name} are an iterator, which only its first check could read. Give it "
                "to the check itself, or give the Model or Binary a list."
            )
        if build.binary.inputs is not None:
            return build.binary.inputs
    if default is None:
        raise UsageError(
            f"There are no inputs for {builds[0].shipped.label}. Give inputs to the check, the Model or the "
            'Binary; "random" is seeded random data.'
        )
    return default


def _roll_on_baseline(context: Context, builds: Sequence[Build], loop: Loop, default_graph: str | None) -> Rollout:
    """Roll a loop out on the baseline, the last of `builds`, and remember its outputs for the comparison.

    A check that has no baseline rolls its loop out on the binary itself.
    """
    if len(builds) == 1:
        return roll_or_blame(context, builds[0], loop, default_graph)
    baseline = builds[-1]
    executor = context.executor(baseline)
    programs: dict[str, Program] = {}
    hashes: dict[str, list[Hashes]] = {}

    def watch(graph: Build, input_set: InputSet, outputs: Outputs) -> None:
        key = graph_key(graph)
        programs[key] = graph.shipped
        hashes.setdefault(key, []).extend(outputs.hashes)

    # The baseline's file may know the one graph that is checked by another name, or have no other.
    ours, theirs = graph_key(builds[0]), graph_key(baseline)
    is_renamed = ours != theirs and (default_graph is not None or not ours)
    if is_renamed:
        default_graph = baseline.binary.graph
    with held_against(baseline), as_yardstick(executor, "baseline"):
        rollout = roll_on(context, executor, baseline, loop, default_graph, watch=watch)
    for key, steps in rollout.steps.items():
        remember_baseline(Placement(executor, programs[key]), steps, hashes[key], context.folders.scratch)
    if is_renamed and theirs in rollout.steps:
        return replace(rollout, steps={ours: rollout.steps[theirs]})
    return rollout


def read_inputs(
    context: Context,
    given: Inputs | InputSet | Replay | None,
    *builds: Build,
    default: str | None = None,
    roll: Roller | None = None,
) -> list[InputSet]:
    """A check's inputs for the first of `builds`. The last is its baseline, on which a loop runs unless `roll` does."""
    source = _source(given, builds, default)
    if isinstance(source, InputSet):
        return [source]
    if isinstance(source, Loop):
        source = Replay(source, builds[0].binary.graph)
    if isinstance(source, Replay):
        if roll is None:
            roll = partial(_roll_on_baseline, context, builds)
        return source.steps_of(builds[0], roll)
    return list(stream_inputs(context, context.folders.scratch / "inputs", source, *builds))


def timing_inputs(context: Context, given: Inputs | None, *builds: Build) -> list[InputSet]:
    """The inputs of a check that does not judge values. They default to random data, which need not span a range."""
    return [each.plain or each for each in read_inputs(context, given, *builds, default="random")]


def stream_inputs(context: Context, folder: Path, given: Inputs | None, *builds: Build) -> Iterator[InputSet]:
    """Yield inputs that are no loop, writing them into `folder` one at a time."""
    source = _for_graph(_source(given, builds, None), builds[0])
    return prepare_inputs(source, inputs_of(*builds), context.site.folders, folder)
