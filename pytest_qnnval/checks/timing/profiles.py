"""Launches with detailed profiling. They slow inference, so they are made apart and never feed a verdict."""

from collections import Counter
from collections.abc import Sequence
from statistics import median

from ...artifacts.inputs import InputSet
from ...backends.protocol import Build
from ...errors import QnnvalError
from ...latency.op_times import growth, time_by_node
from ...records.results import Latency, Relative, Result
from ...runners import Launch
from ..context import Context

_INFERENCES = 5
_COSTLIEST = 5
_SHOWN_NODES = 10
NOT_ON_EMULATOR = "there is no time by node: the emulator's cycles by op bear no relation to a board's"


def _profiled(context: Context, build: Build, input_sets: Sequence[InputSet], result: Result) -> Launch | None:
    """Make one profiled launch. If that fails, warn in the result and return None."""
    try:
        return context.executor(build).timings(build.shipped, input_sets, _INFERENCES, "detailed")
    except QnnvalError as error:
        result.warnings.append(f"The detailed profile of {build.shipped.label} could not be taken: {error}")
        return None


def _node_times(build: Build, launch: Launch) -> dict[str, float]:
    """Milliseconds by node. The cycles are those of the launch's last inference, and so is the time."""
    times_us = launch.accelerator_us or launch.execute_us
    if not times_us:
        return {}
    return time_by_node(launch.op_cycles, times_us[-1] / 1e3, build.notes.ops)


def _add_overhead(launch: Launch, result: Latency) -> None:
    """Say how much of the call was spent outside the accelerator, if the launch tells."""
    if launch.accelerator_us:
        call = median(launch.execute_us) / 1e3
        outside = call - median(launch.accelerator_us) / 1e3
        result.details.append(
            f"in that run the call took {call:.4g} ms, of which {outside:.4g} ms were outside the accelerator"
        )


def add_time_by_node(context: Context, build: Build, input_sets: Sequence[InputSet], result: Latency) -> None:
    """Profile a build, and put its costliest ops and its time by node in the result."""
    launch = _profiled(context, build, input_sets, result)
    if launch is None:
        return
    result.costliest_ops = dict(Counter(launch.op_cycles).most_common(_COSTLIEST))
    if context.is_emulated:
        result.details.append(NOT_ON_EMULATOR)
        _add_overhead(launch, result)
        return
    result.node_ms = _node_times(build, launch)
    if not result.node_ms:
        result.warnings.append(f"The runner gave no cycles by op for {build.shipped.label}.")
        return
    total = sum(result.node_ms.values())
    result.details.append("time by node, from a separate run with detailed profiling:")
    for node, time in list(result.node_ms.items())[:_SHOWN_NODES]:
        result.details.append(f"  {node}: {time:.3g} ms, {time / total:.0%}")
    if len(result.node_ms) > _SHOWN_NODES:
        result.details.append(f"  and {len(result.node_ms) - _SHOWN_NODES:,} more in the record")
    _add_overhead(launch, result)


def add_growth_by_node(
    context: Context, old: Build, new: Build, input_sets: Sequence[InputSet], result: Relative
) -> None:
    """Profile both builds, and put the nodes whose time grew most in the result."""
    if context.is_emulated:
        result.details.append(NOT_ON_EMULATOR)
        return

    def profile(build: Build) -> dict[str, float]:
        launch = _profiled(context, build, input_sets, result)
        return _node_times(build, launch) if launch else {}

    before, after = profile(old), profile(new)
    if not (before and after):
        return
    if before.keys().isdisjoint(after):
        result.details.append("the two profiles have no node in common, so they cannot show which grew")
        return
    result.grown_ms = dict(list(growth(before, after).items())[:_COSTLIEST])
    if result.grown_ms:
        result.details.append("the nodes that grew most, from separate runs with detailed profiling:")
    for node, gain in result.grown_ms.items():
        result.details.append(f"  {node}: {gain:+.3g} ms, from {before.get(node, 0):.3g} to {after[node]:.3g} ms")
