"""Which build a sweep recommends, and why."""

from ...backends.protocol import Build
from ...errors import Verdict
from ...latency.ranking import pareto
from ...records.results import Point, Sweep
from ...wording import some
from ..context import Context
from ..provenance import caption_of


def _cost(point: Point, result: Sweep) -> float | None:
    return point.median_ms if result.source == "measured" else point.estimate.cycles if point.estimate else None


def _overlap(first: Point, second: Point) -> bool:
    ranges = [
        (e.cycles_lower or e.cycles or 0, e.cycles_upper or e.cycles or 0)
        for e in (first.estimate, second.estimate)
        if e
    ]
    return max(low for low, _ in ranges) <= min(high for _, high in ranges)


def _choose(result: Sweep, ranked: list[Point]) -> str:
    """`ranked` holds the usable points within the DDR limit, fastest first."""
    baseline, fastest = result.points[0], ranked[0]
    if result.source == "estimated":
        result.ties = [point.p for point in ranked if _overlap(point, fastest)]
        if baseline.p not in result.ties:
            result.best = fastest.p
    if result.best is None and baseline.over_limit:
        result.best = fastest.p
    if baseline.over_limit:
        return f"use P={result.best}: the baseline is over the DDR limit"
    if result.source == "measured":
        winner = next((point for point in ranked if point.p == result.best), None)
        if winner:
            return f"use P={winner.p}: {winner.gain:.1%} faster than the baseline on fresh samples"
        return "a tie: no P point beats the baseline by more than noise, so keep P=0"
    if result.best is None:
        return (
            f"a tie: the estimate ranges of {len(result.ties)} builds overlap, the baseline's among them, so keep P=0"
        )
    tied = f", tied with P={some(map(str, result.ties[1:]))}" if len(result.ties) > 1 else ""
    return f"use P={result.best}{tied}: its estimate range lies below the baseline's"


def conclude(context: Context, baseline: Build, result: Sweep) -> None:
    usable = [point for point in result.points if point.is_ranked]
    costs = {point.p: cost for point in usable if (cost := _cost(point, result)) is not None}
    traffic = {point.p: point.estimate.ddr_mb for point in usable if point.estimate and point.estimate.ddr_mb}
    front = pareto({p: (cost, traffic[p]) for p, cost in costs.items() if p in traffic})
    for point in usable:
        point.pareto = point.p in front
    ranked = sorted((point for point in usable if point.p in costs and not point.over_limit), key=lambda x: costs[x.p])
    accurate = sum(point.status == "bit-accurate" for point in result.points)
    if not accurate:
        result.verdict, conclusion = Verdict.FAIL, "no P point is usable"
    elif not costs or (result.max_ddr_mb and not traffic):
        result.best = None
        result.verdict, conclusion = (
            Verdict.NOT_JUDGED,
            "the compiler gives no estimates for this SoC, so nothing is chosen",
        )
    elif not ranked:
        result.verdict, conclusion = Verdict.FAIL, f"no build is within {result.max_ddr_mb:g} MB of DDR traffic"
    else:
        conclusion = _choose(result, ranked)
    result.describe(caption_of(context, baseline), conclusion)
