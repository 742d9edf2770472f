"""Is a candidate no slower than its baseline, by a margin?"""

from collections.abc import Mapping, Sequence
from typing import Any

from ..artifacts.builds import Build
from ..artifacts.inputs import Sample
from ..errors import UsageError, Verdict
from ..latency.plan import Plan, read_plan
from ..latency.ranking import slowdown_in_looks
from ..latency.steady import Series
from ..latency.verdicts import against
from ..records.results import Latency, Relative
from .bit_accuracy import require_baseline
from .comparison import require_same_inputs
from .context import Context, facts_of, setup_of
from .hollow import graph_coverage
from .latency_text import warmup_share, warmup_warnings, why_no_estimate
from .sitting import MEDIAN_SAMPLES, Sitting
from .timed_jobs import hash_outputs
from .timing_arguments import positive


def check_not_slower(
    context: Context, candidate: Any, baseline: Any, inputs: Any, margin: Any, plan: Mapping[str, Any] | None
) -> Relative:
    if isinstance(candidate, Latency) or isinstance(baseline, Latency):
        both = isinstance(candidate, Latency) and isinstance(baseline, Latency)
        reason = (both and baseline.unlike(candidate)) or "they were not taken in turns"
        raise UsageError(f"These measurements are refused as a pair: {reason}. Give the two binaries instead.")
    allowed = positive(context, margin, "margin")
    if allowed is None or allowed >= 1:
        raise UsageError(f"margin is a fraction below 1, such as 0.05 for 5%, not {margin!r}.")
    wanted, new = read_plan(plan), context.load(candidate)
    result = Relative(verdict=Verdict.NOT_JUDGED, summary="", margin=allowed, binary=facts_of(new))
    if (old := require_baseline(context, new, baseline, with_twins=False)) is None:
        result.summary = f"{new.model_name} is pinned to P=0, which is the baseline itself"
        return result
    if (old.shipped.sha256, old.shipped.graph) == (new.shipped.sha256, new.shipped.graph):
        raise UsageError(
            f"{new.shipped.label} has the same bytes as {old.shipped.label}, so timing both proves nothing."
        )
    executor = context.executor()
    for build in (old, new):
        executor.check(build.shipped)
    require_same_inputs(old.shipped, new.shipped)
    samples = context.samples(inputs, new, old, default="random")
    place = context.place + graph_coverage(context, new)
    figures = (
        _by_estimate(old, new, result)
        if context.is_estimated
        else _by_turns(context, old, new, samples, wanted, result)
    )
    result.baseline, result.setup = facts_of(old), setup_of(executor, samples)
    result.summary = f"{new.shipped.label} against {old.shipped.label} {place}: {figures}, margin {allowed:.1%}"
    if result.launches:
        hash_outputs(context, executor, new.shipped, samples, result)
    return result


def _by_estimate(old: Build, new: Build, result: Relative) -> str:
    theirs, mine = old.notes.estimate, new.notes.estimate
    if not (theirs and theirs.cycles and theirs.cycles_upper and mine and mine.cycles and mine.cycles_lower):
        return why_no_estimate(new if theirs else old)
    if mine.cycles_lower > theirs.cycles_upper * (1 + result.margin):
        result.verdict = Verdict.FAIL
    return f"{mine.cycles / theirs.cycles - 1:+.1%} by estimate, which can fail this check but never pass it"


def _by_turns(context: Context, old: Build, new: Build, samples: Sequence[Sample], plan: Plan, result: Relative) -> str:
    sitting = Sitting(context, samples, "execute", plan, lambda: old.shipped)

    def launch(is_candidate: bool) -> Series:
        launches = result.launches if is_candidate else result.baseline_launches
        launches.append(sitting.launch((new if is_candidate else old).shipped, launches))
        return launches[-1]

    rounds = sitting.fit([old.shipped, new.shipped], samples=MEDIAN_SAMPLES)
    sitting.cool()
    result.verdict, found, untrimmed = slowdown_in_looks(launch, rounds, result.margin)
    result.slowdown, result.lower, result.upper = found.estimate, found.lower, found.upper
    result.details += [
        f"{len(result.launches)} rounds in turns, {sitting.samples_per_launch} inferences a launch",
        f"dropped as warm-up: {warmup_share(result.launches):.0%} of the candidate's samples and "
        f"{warmup_share(result.baseline_launches):.0%} of the baseline's",
    ]
    result.warnings += warmup_warnings(result.launches, new.shipped.label)
    if result.verdict is Verdict.INCONCLUSIVE and against(result.margin, found) is Verdict.PASS:
        result.details.append(
            f"with long warm-ups counted, the slowdown may be {untrimmed.upper:+.1%}: find what slows the start of a "
            "launch, plan more samples in each, or raise the margin"
        )
    elif result.verdict is Verdict.INCONCLUSIVE:
        enough = max(found.upper or 0, untrimmed.upper or 0)
        result.details.append(
            f"a margin of {enough:.1%} would pass; more launches or a quieter device would narrow this"
        )
    label = " of emulator time" if context.target.facts.emulated else ""
    return f"{found.estimate:+.1%}{label} ({found.lower:+.1%} to {found.upper:+.1%})"
