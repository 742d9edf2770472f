"""Which build a sweep recommends, and why."""

from collections.abc import Iterable

from ...backends.protocol import Build
from ...errors import Verdict
from ...latency.ranking import BASELINE, pareto
from ...records.results import Point, Sweep
from ...wording import some
from ..context import Context
from ..provenance import caption_of
from .sweep_command import settling_command
from .sweep_space import Space

SHORTLIST = 5
"""How many of the builds with the best estimates are named for timing on a board."""


def _cost(point: Point, result: Sweep) -> float | None:
    """What a point is ranked by, if that is known: its median in ms, or its estimated cycles."""
    if result.source == "measured":
        return point.median_ms
    return point.estimate.cycles if point.estimate else None


def _overlap(first: Point, second: Point) -> bool:
    """Whether two points' ranges of estimated cycles overlap."""
    estimates = [point.estimate for point in (first, second) if point.estimate]
    lows = [estimate.cycles_lower or estimate.cycles or 0 for estimate in estimates]
    highs = [estimate.cycles_upper or estimate.cycles or 0 for estimate in estimates]
    return max(lows) <= min(highs)


def _choose_by_estimate(result: Sweep, ranked: list[int]) -> str:
    """Set the shortlist, the ties and any winner from estimates, and return the conclusion in words.

    For P alone, a build whose whole range lies below the baseline's is named. A wider search is left to a board.
    """
    points = result.points
    baseline, fastest = points[BASELINE], points[ranked[0]]
    result.shortlist = [place for place in ranked if place != BASELINE][:SHORTLIST]
    if result.searched:  # other options beside P
        lead = points[result.shortlist[0]] if result.shortlist else baseline
        return (
            f"only a board can name a winner; first on the shortlist is {lead.label}{_against_baseline(lead, result)}"
        )
    result.ties = [points[place].p for place in ranked if _overlap(points[place], fastest)]
    if baseline.p in result.ties:
        return (
            f"a tie: the estimate ranges of {len(result.ties)} builds overlap, the baseline's among them, so keep P=0"
        )
    result.winner = ranked[0]
    if baseline.over_limit:
        return f"use {fastest.label}: the baseline is over {result.limit_words}"
    other_ties = [str(p) for p in result.ties[1:]]
    tied = f", tied with P={some(other_ties)}" if other_ties else ""
    return f"use {fastest.label}{tied}: its estimate range lies below the baseline's"


def _choose_by_measurement(result: Sweep, ranked: list[int]) -> str:
    """The conclusion of a race, in words. If the baseline is over a limit, there is a winner even without a gain."""
    if result.points[BASELINE].over_limit:
        result.winner = result.winner or ranked[0]
        return f"use {result.points[result.winner].label}: the baseline is over {result.limit_words}"
    winner = result.best_point
    if winner:
        return f"use {winner.label}: {winner.gain:.1%} faster than the baseline on fresh samples"
    if result.searched:
        return "a tie: no build beats the baseline by more than noise, so keep the baseline"
    return "a tie: no P point beats the baseline by more than noise, so keep P=0"


def _against_baseline(point: Point, result: Sweep) -> str:
    """How a point compares with the baseline, as words to follow its label."""
    if result.source == "measured":
        return f": {-(point.gain or 0):+.1%} in time"
    mine, theirs = _cost(point, result), _cost(result.points[BASELINE], result)
    return f": {mine / theirs - 1:+.1%} in cycles" if mine and theirs else ""


def _advice(context: Context, space: Space, result: Sweep) -> list[str]:
    """The lines under the table: the shortlist if nothing has won, and the build with the least VTCM."""
    lines = []
    if result.shortlist and result.winner is None:
        lines.append("shortlist for a board, all bit-accurate, against the baseline:")
        for rank, place in enumerate(result.shortlist, 1):
            point = result.points[place]
            lines.append(f"  {rank}. {point.label}{_against_baseline(point, result)}")
        lines.append(f"to settle it: {settling_command(context, space, result)}")
    if result.lean is not None:
        lean = result.points[result.lean]
        lines.append(
            f"least VTCM at no cost, which leaves more to other graphs: {lean.label}{_against_baseline(lean, result)}"
        )
    return lines


def _limits(result: Sweep) -> str:
    limits = []
    if result.max_ddr_mb:
        limits.append(f"{result.max_ddr_mb:g} MB of DDR traffic")
    if result.max_memory_mb:
        limits.append(f"{result.max_memory_mb:g} MB of memory")
    return " and ".join(limits)


def _costs(result: Sweep) -> dict[int, float]:
    """The known costs of the baseline and of the bit-accurate points, by place."""
    costs = {}
    for place, point in enumerate(result.points):
        cost = _cost(point, result)
        if cost is not None and point.is_ranked:
            costs[place] = cost
    return costs


def _traffic(result: Sweep, places: Iterable[int]) -> dict[int, float]:
    """The DDR traffic in MB of those of the points that state it, by place."""
    traffic = {}
    for place in places:
        estimate = result.points[place].estimate
        if estimate and estimate.ddr_mb:
            traffic[place] = estimate.ddr_mb
    return traffic


def _choose(result: Sweep, costs: dict[int, float], has_traffic: bool) -> str:
    """Set the verdict and the winner, and return the conclusion in words."""
    points = result.points
    is_any_accurate = any(point.status == "bit-accurate" for point in points)
    is_all_over = all(point.over_limit for point in points if point.sha256)
    # A search of options checks only its best builds, so it checks none if it can rank none.
    had_none_to_check = result.searched and (is_all_over or not costs)
    if not is_any_accurate and not had_none_to_check:
        result.verdict = Verdict.FAIL
        return "no other build is usable" if result.searched else "no P point is usable"
    if not costs or (result.max_ddr_mb and not has_traffic):
        result.winner, result.verdict = None, Verdict.NOT_JUDGED
        return "the compiler gives no estimates for this SoC, so nothing is chosen"
    if result.max_memory_mb and not any(point.sizes and point.sizes.memory_mb for point in points):
        result.winner, result.verdict = None, Verdict.NOT_JUDGED
        return "these binaries do not state their memory, so nothing is chosen"

    within_limits = [place for place in costs if not points[place].over_limit]
    if not within_limits:
        result.verdict = Verdict.FAIL
        return f"no build is within {_limits(result)}"
    ranked = sorted(within_limits, key=costs.__getitem__)
    if result.source == "estimated":
        return _choose_by_estimate(result, ranked)
    return _choose_by_measurement(result, ranked)


def conclude(context: Context, space: Space, baseline: Build, result: Sweep) -> None:
    """Finish a sweep whose points are filled in: its Pareto front, verdict, winner, summary and advice."""
    costs = _costs(result)
    traffic = _traffic(result, costs)
    for place in pareto({place: (costs[place], traffic[place]) for place in traffic}):
        result.points[place].pareto = True
    conclusion = _choose(result, costs, has_traffic=bool(traffic))
    result.best = None if result.winner is None else result.points[result.winner].p
    result.describe(caption_of(context, baseline), conclusion)
    result.details += _advice(context, space, result)
