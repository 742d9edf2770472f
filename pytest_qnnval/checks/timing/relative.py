"""Is a candidate no slower than its baseline, by a margin?"""

from collections.abc import Mapping, Sequence
from typing import Any

from ...artifacts.inputs import InputSet
from ...backends.protocol import Build
from ...errors import UsageError, Verdict
from ...latency.plan import Plan, read_plan
from ...latency.ranking import slowdown_in_looks
from ...latency.steady import Series
from ...records.results import Latency, Relative
from ...runners.executor import NO_TURNS
from ..accuracy.bit_accuracy import require_baseline
from ..accuracy.comparison import require_same_inputs
from ..blame import held_against
from ..clipping import clipping_warnings
from ..context import Context
from ..inputs import timing_inputs
from ..provenance import caption_of, facts_of, setup_of, why_no_estimate
from .arguments import positive
from .jobs import hash_outputs
from .launches import MEDIAN_SAMPLES
from .profiles import add_growth_by_node
from .summaries import launches_for


def check_not_slower(
    context: Context, candidate: Any, baseline: Any, inputs: Any, margin: Any, plan: Mapping[str, Any] | None
) -> Relative:
    """Time a candidate and its baseline in turns, and judge the slowdown against `margin`, a fraction.

    Where they cannot take turns, their estimates are compared instead.
    """
    _refuse_measurements(candidate, baseline)
    allowed = positive(context, margin, "margin")
    if allowed is None or allowed >= 1:
        raise UsageError(f"margin is a fraction below 1, such as 0.05 for 5%, not {margin!r}.")
    wanted_plan = read_plan(plan)
    new = context.load(candidate)
    result = Relative(verdict=Verdict.NOT_JUDGED, summary="", margin=allowed, binary=facts_of(new))
    old = require_baseline(context, new, baseline, with_twins=False)
    if old is None:
        result.summary = f"{new.model_name} is pinned to P=0, which is the baseline itself"
        return result
    if old.shipped.identity == new.shipped.identity:
        raise UsageError(
            f"{new.shipped.label} has the same bytes as {old.shipped.label}, so timing both proves nothing."
        )
    executor = context.executor(new)
    for build in (old, new):
        executor.check(build.shipped)
    with held_against(new):
        require_same_inputs(old.shipped, new.shipped)
    input_sets = timing_inputs(context, inputs, new, old)
    result.warnings += clipping_warnings(input_sets)
    if context.is_estimated or executor.queue:
        finding = _by_estimate(old, new, result)
        result.headline(caption_of(context, new), old.shipped.label, finding)
        if executor.queue:
            result.summary += f"; {NO_TURNS}"
    else:
        with held_against(new):
            _by_turns(context, old, new, input_sets, wanted_plan, result)
    result.baseline, result.setup = facts_of(old), setup_of(executor, input_sets)
    if result.launches and result.verdict is Verdict.FAIL:
        add_growth_by_node(context, old, new, input_sets, result)
    if result.launches:
        hash_outputs(context, executor, new.shipped, input_sets, result)
    return result


def _refuse_measurements(candidate: Any, baseline: Any) -> None:
    """Refuse the results of latency checks, given in place of binaries."""
    if not (isinstance(candidate, Latency) or isinstance(baseline, Latency)):
        return
    difference = None
    if isinstance(candidate, Latency) and isinstance(baseline, Latency):
        difference = baseline.unlike(candidate)
    reason = difference or "they were not taken in turns"
    raise UsageError(f"These measurements are refused as a pair: {reason}. Give the two binaries instead.")


def _by_estimate(old: Build, new: Build, result: Relative) -> str:
    """Fail the result if even the candidate's lowest estimate is too slow, and return the finding in words."""
    theirs, mine = old.notes.estimate, new.notes.estimate
    if not (theirs and theirs.cycles and theirs.cycles_upper and mine and mine.cycles and mine.cycles_lower):
        return why_no_estimate(new if theirs else old)
    if mine.cycles_lower > theirs.cycles_upper * (1 + result.margin):
        result.verdict = Verdict.FAIL
    return f"{mine.cycles / theirs.cycles - 1:+.1%} by estimate, which can fail this check but never pass it"


def _by_turns(
    context: Context, old: Build, new: Build, input_sets: Sequence[InputSet], plan: Plan, result: Relative
) -> None:
    """Launch the two builds in turns, and put the launches, the slowdown and the verdict in the result."""
    launches_class = launches_for(new.backend, context.executor(new))
    timed = launches_class(context, new, input_sets, timer="execute", plan=plan, baseline=lambda: old.shipped)

    def launch(is_candidate: bool) -> Series:
        launches = result.launches if is_candidate else result.baseline_launches
        build = new if is_candidate else old
        with held_against(build):
            launches.append(timed.launch(build.shipped, launches))
        return launches[-1]

    rounds = timed.fit([old.shipped, new.shipped], samples=MEDIAN_SAMPLES)
    timed.cool()
    result.verdict, steady, untrimmed = slowdown_in_looks(launch, rounds, result.margin)
    result.slowdown, result.lower, result.upper = steady.estimate, steady.lower, steady.upper
    result.describe_turns(caption_of(context, new), old.shipped.label, timed.samples_per_launch, untrimmed)
