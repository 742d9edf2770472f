"""Is a number that the test worked out from its runs within its limits?"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..backends.protocol import Build
from ..config.per_device import for_device
from ..errors import UsageError, Verdict
from ..records.results import BinaryFacts, Metric, Result, Run, Setup
from ..scalars import finite_number, plain
from ..wording import some
from .context import Context
from .graphs import unpicked_graphs, with_graph
from .hollow import distinct_hollow_reasons


class _GraphId(NamedTuple):
    """One graph of one context binary."""

    sha256: str
    graph: str


def check_metric(
    context: Context, earlier: Sequence[Result], name: Any, value: Any, at_least: Any, at_most: Any, owners: Any = None
) -> Metric:
    """Hold a number to its limits, and tie the verdict to the binaries whose runs it came from.

    `earlier` are the results that the test has asked for so far, and `owners` the binaries that it names.
    """
    if not (isinstance(name, str) and name.strip()):
        raise UsageError(f"A metric needs a name, such as 'top-1', not {name!r}.")
    value = plain(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        raise UsageError(f"The metric {name!r} must be one number, not {type(value).__name__}.")
    if at_least is None and at_most is None:
        raise UsageError(f"The metric {name!r} has no limit to assert. Give at_least or at_most.")
    low = _limit(context, at_least, "at_least")
    high = _limit(context, at_most, "at_most")
    if low is not None and high is not None and low > high:
        raise UsageError(f"No value of {name!r} can be at least {low:g} and at most {high:g}.")

    runs = _only_runs(earlier, name) if owners is None else _runs_of(context, earlier, name, owners)
    number = float(value)
    binaries = _distinct_binaries(runs)
    result = Metric(
        verdict=_verdict(number, low, high),
        summary="",
        name=name,
        value=number if math.isfinite(number) else None,
        at_least=low,
        at_most=high,
        binary=binaries[0] if len(binaries) == 1 else None,
        binaries=binaries,
        is_settled=True,
        setup=_setup_of(runs),
    )
    result.hollow = distinct_hollow_reasons(runs)  # the runs warn of these
    result.describe(context.place, len(runs))
    return result


def _verdict(number: float, low: float | None, high: float | None) -> Verdict:
    if not math.isfinite(number):
        return Verdict.FAIL
    if low is None and high is None:  # a mapping by device may give this device no limit
        return Verdict.NOT_JUDGED
    is_too_low = low is not None and number < low
    is_too_high = high is not None and number > high
    return Verdict.FAIL if is_too_low or is_too_high else Verdict.PASS


def _distinct_binaries(runs: Sequence[Run]) -> list[BinaryFacts]:
    by_graph = {_graph_of(run): run.binary for run in runs if run.binary}
    return list(by_graph.values())


def _setup_of(runs: Sequence[Run]) -> Setup:
    """One setup that stands for all the runs.

    A loop's steps are compared in its own result, and count here as inputs fed back.
    """
    setups = [run.setup for run in runs if run.setup]
    is_fed_back = any(setup.loop or setup.is_fed_back for setup in setups)
    return replace(setups[-1].with_inputs_of(setups), loop=None, is_fed_back=is_fed_back)


def _only_runs(earlier: Sequence[Result], name: str) -> list[Run]:
    """The runs so far, if the number can only have come from them, and they are all of one file."""
    runs = [result for result in earlier if isinstance(result, Run)]
    if not runs:
        raise UsageError(
            f"The metric {name!r} is not about any binary, because this test has run none. Call qnn.run before it."
        )
    labels = {}
    for result in earlier:
        if result.binary and not result.asserted:  # it was called for its numbers
            labels[result.binary.file_identity] = result.binary.label
    if len(labels) > 1:
        raise UsageError(
            f"The metric {name!r} could be about any of the {len(labels)} binaries that this test has used "
            f"({some(labels.values())}), so it would vouch for all. Name those whose outputs it was worked out from, "
            "as in qnn.assert_metric(..., binaries=[binary]), or give each binary a test of its own."
        )
    return runs


def _runs_of(context: Context, earlier: Sequence[Result], name: str, owners: Any) -> list[Run]:
    """The runs of the binaries that the test names. Each of those must have been run."""
    subjects = owners if isinstance(owners, list | tuple) else [owners]
    if not subjects:
        raise UsageError(f"The metric {name!r} needs at least one binary in binaries.")
    wanted: set[_GraphId] = set()
    runs = [result for result in earlier if isinstance(result, Run)]
    for subject in subjects:
        builds = _builds_of(context, subject)
        own_graphs = {_GraphId(build.shipped.sha256, build.shipped.graph.name) for build in builds}
        if not any(_graph_of(run) in own_graphs for run in runs):
            raise UsageError(
                f"The metric {name!r} names {builds[0].shipped.label}, which this test has not run. "
                "Call qnn.run on it first."
            )
        wanted |= own_graphs
    return [run for run in runs if _graph_of(run) in wanted]


def _builds_of(context: Context, subject: Any) -> list[Build]:
    """A build for each graph of a binary, unless one was picked."""
    graphs = unpicked_graphs(context, subject)
    if not graphs:
        return [context.load(subject)]
    return [context.load(with_graph(subject, graph)) for graph in graphs]


def _graph_of(run: Run) -> _GraphId:
    assert run.binary
    return _GraphId(run.binary.sha256, run.binary.graph)


def _limit(context: Context, written: Any, key: str) -> float | None:
    limit = for_device(written, context.device, key)
    return None if limit is None else finite_number(limit, key)
