"""From launches to pass, fail or inconclusive. The launch, not the sample, is the independent unit.

A sample is the time of one inference. `forgiven` is how many launches may be disturbed without blocking a pass.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import msgspec

from ..errors import Verdict, worst
from ..wording import counted
from .bounds import Bounds, bounds
from .looks import in_two_looks
from .steady import Series


class Budget(msgspec.Struct, frozen=True, omit_defaults=True):
    """One figure, in milliseconds or for DDR traffic in megabytes, against its limit if it has one."""

    name: str
    limit: float | None
    verdict: Verdict
    observed: float | None = None
    lower: float | None = None
    upper: float | None = None
    note: str = ""


def against(limit: float | None, found: Bounds) -> Verdict:
    """Judge a figure against a limit. It passes or fails only if its bounds lie wholly on one side."""
    if limit is None:
        return Verdict.NOT_JUDGED
    if found.upper is not None and found.upper <= limit:
        return Verdict.PASS
    if found.lower is not None and found.lower > limit:
        return Verdict.FAIL
    return Verdict.INCONCLUSIVE


def _in_ms(samples_us: Sequence[float], quantile: float) -> Bounds:
    found = bounds(samples_us, quantile)
    return Bounds(
        estimate=found.estimate / 1e3,
        lower=None if found.lower is None else found.lower / 1e3,
        upper=None if found.upper is None else found.upper / 1e3,
    )


def _pooled_p99(samples_by_launch: Iterable[Sequence[float]]) -> Bounds:
    """The p99 of the samples of several launches taken together, in milliseconds."""
    pooled: list[float] = []
    for samples_us in samples_by_launch:
        pooled += samples_us
    return _in_ms(pooled, 0.99)


def _budget(name: str, limit: float | None, found: Bounds) -> Budget:
    """A budget that is judged by its bounds alone."""
    verdict = against(limit, found)
    if verdict is not Verdict.INCONCLUSIVE:
        return Budget(name, limit, verdict, found.estimate, found.lower, found.upper)
    if found.upper:
        note = (
            f"the budget lies within the bounds: one of {found.upper:.4g} ms would pass, and more launches or a "
            "quieter device would narrow them"
        )
    else:
        note = "too few steady samples were left for an upper bound: plan more samples"
    return _inconclusive(name, limit, found, note)


def _inconclusive(name: str, limit: float | None, found: Bounds, note: str) -> Budget:
    return Budget(name, limit, Verdict.INCONCLUSIVE, found.estimate, found.lower, found.upper, note)


def _warmup_note(launches: Sequence[Series], threat: str) -> str:
    dropped = counted(sum(launch.long_warmup for launch in launches), "sample")
    return (
        f"with the {dropped} of long warm-up counted, {threat}: find what slows the start of a launch, plan more "
        "samples in each, or raise the budget"
    )


def _tail_in_warmup(launches: Sequence[Series], limit: float | None, forgiven: int) -> str | None:
    """Why the p99 would not pass if no more than the fixed cold start were dropped, if so."""
    pooled = _pooled_p99(launch.untrimmed_us for launch in launches)
    if against(limit, pooled) is not Verdict.PASS:
        return _warmup_note(launches, f"the p99 may be {pooled.upper:.4g} ms")
    over = sum(against(limit, _in_ms(launch.untrimmed_us, 0.99)) is Verdict.FAIL for launch in launches)
    if over > forgiven:
        return _warmup_note(launches, f"the p99 of {counted(over, 'launch')} is clearly over the budget")
    return None


def _median(launches: Sequence[Series], limit: float | None, forgiven: int) -> Budget:
    """Judge the median of the launches' medians. Launches that slowed down, or long warm-ups, can block a pass."""
    found = _in_ms([launch.median_us for launch in launches], 0.5)
    if against(limit, found) is not Verdict.PASS:
        return _budget("median", limit, found)
    slowest_ms = [launch.slowest_us / 1e3 for launch in launches if launch.unsteady]
    threats = [time for time in slowest_ms if limit and time > limit]
    if len(threats) > forgiven:
        note = (
            f"{counted(len(threats), 'launch')} slowed down to as much as {max(threats):.4g} ms: let the device cool "
            "first, or give the sustained regime a budget of its own with soak_s"
        )
        return _inconclusive("median", limit, found, note)
    untrimmed = _in_ms([launch.untrimmed_median_us for launch in launches], 0.5)
    if against(limit, untrimmed) is not Verdict.PASS:
        note = _warmup_note(launches, f"the median may be {untrimmed.upper:.4g} ms")
        return _inconclusive("median", limit, found, note)
    return _budget("median", limit, found)


def _p99(launches: Sequence[Series], limit: float | None, forgiven: int) -> Budget:
    """Judge the p99 of all the steady samples.

    Pooled samples overstate what is known when launches differ, so the launches have to agree with them.
    """
    pooled = _pooled_p99(launch.steady_us for launch in launches)
    verdict = against(limit, pooled)
    by_launch = [_in_ms(launch.steady_us, 0.99) for launch in launches]
    over = sum(against(limit, own) is Verdict.FAIL for own in by_launch)
    if verdict is Verdict.PASS and over > forgiven:
        note = f"the p99 of {counted(over, 'launch')} is clearly over the budget: find what disturbed them, or raise it"
        return _inconclusive("p99", limit, pooled, note)
    if verdict is Verdict.PASS:
        threat = _tail_in_warmup(launches, limit, forgiven)
        if threat:
            return _inconclusive("p99", limit, pooled, threat)
    if verdict is Verdict.FAIL:
        typical_launch = bounds([own.estimate for own in by_launch], 0.5)
        if against(limit, typical_launch) is not Verdict.FAIL:
            note = (
                "the pooled p99 is over the budget, but that of many launches is not: plan more launches, or raise it"
            )
            return _inconclusive("p99", limit, pooled, note)
    return _budget("p99", limit, pooled)


def judge(launches: Sequence[Series], limits: Mapping[str, float], forgiven: int = 0) -> list[Budget]:
    """A budget for each figure that has a limit or was observed: median, p99, first inference and load time.

    `forgiven` launches may be disturbed without blocking a pass.
    """
    budgets = [
        _median(launches, limits.get("median"), forgiven),
        _p99(launches, limits.get("p99"), forgiven),
        judge_figures("first", [launch.samples_us[0] for launch in launches], limits.get("first")),
        judge_figures("load", [launch.load_us for launch in launches], limits.get("load")),
    ]
    return [budget for budget in budgets if budget.limit is not None or budget.observed is not None]


def judge_figures(name: str, figures_us: Sequence[float | None], limit: float | None) -> Budget:
    """Judge the median of a figure that each launch gives once."""
    given = [figure for figure in figures_us if figure]
    if given:
        return _budget(name, limit, _in_ms(given, 0.5))
    return Budget(name, limit, Verdict.NOT_JUDGED, note="the runner does not report it")


def overall(budgets: Sequence[Budget]) -> Verdict:
    """The worst verdict among the budgets that have a limit."""
    return worst(budget.verdict for budget in budgets if budget.limit is not None)


def measure_in_looks(
    launch: Callable[[Sequence[Series]], Series], count: int, limits: Mapping[str, float]
) -> tuple[list[Series], list[Budget]]:
    """Make `count` launches and, if they are inconclusive, as many again. Returns them all, with their budgets.

    In that second look, one disturbed launch is forgiven.
    """

    def judge_look(launches: list[Series], is_second: bool) -> tuple[Verdict, list[Budget]]:
        budgets = judge(launches, limits, forgiven=1 if is_second else 0)
        return overall(budgets), budgets

    launches, _, budgets = in_two_looks(launch, count, judge_look)
    return launches, budgets
