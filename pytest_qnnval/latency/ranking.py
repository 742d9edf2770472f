"""Comparing builds that take turns on one device, and choosing among P points."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from ..errors import Verdict
from .bounds import Bounds, bounds
from .verdicts import against

SCREENING_ROUNDS, FINALISTS, CONFIRMING_ROUNDS = 5, 3, 16
LEAST_GAIN = 0.01
_FALSE_WINNER = 0.05


def slowdown_in_looks(launch: Callable[[bool], float], rounds: int, margin: float) -> tuple[Verdict, Bounds]:
    """`launch(is_candidate)` gives one launch's median. The order is ABBA, so that drift falls on both alike."""
    slowdowns: list[float] = []
    for _ in range(2):
        for _ in range(rounds):
            medians = {side: launch(side) for side in ((True, False) if len(slowdowns) % 2 else (False, True))}
            slowdowns.append(medians[True] / medians[False] - 1)
        found = bounds(slowdowns, 0.5)
        if (verdict := against(margin, found)) is not Verdict.INCONCLUSIVE:
            break
    return verdict, found


@dataclass(frozen=True)
class Race:
    screened: dict[int, float]
    """Each point's median in the screening, the baseline's (0) included."""
    gains: dict[int, float]
    """For the finalists, from fresh launches only: the best of many always looks better than it is."""
    winner: int | None


def race(launch: Callable[[int], float], points: Sequence[int], eligible: Sequence[int]) -> Race:
    """`launch(p)` gives one launch's median, or infinity for a point that no longer runs."""
    shuffler = random.Random(0)

    def rounds(count: int, entrants: Sequence[int]) -> dict[int, list[float]]:
        medians: dict[int, list[float]] = {p: [] for p in (0, *entrants)}
        for _ in range(count):
            for p in shuffler.sample(list(medians), len(medians)):
                medians[p].append(launch(p))
        return {p: times for p, times in medians.items() if math.inf not in times}

    screened = {p: median(times) for p, times in rounds(SCREENING_ROUNDS, points).items()}
    finalists = sorted((p for p in eligible if p in screened), key=screened.__getitem__)[:FINALISTS]
    if not finalists:
        return Race(screened, {}, None)
    fresh = rounds(CONFIRMING_ROUNDS, finalists)
    baseline = fresh.pop(0)
    found = {
        p: bounds(
            [1 - mine / theirs for mine, theirs in zip(times, baseline, strict=True)], 0.5, _FALSE_WINNER / FINALISTS
        )
        for p, times in fresh.items()
    }
    proven = [p for p, gain in found.items() if (gain.lower or 0) > 0 and gain.estimate >= LEAST_GAIN]
    gains = {p: gain.estimate for p, gain in found.items()}
    return Race(screened, gains, max(proven, key=gains.__getitem__, default=None))


def pareto(points: Mapping[int, tuple[float, float]]) -> set[int]:
    """The points that no other beats in one figure without losing in the other."""
    return {
        p
        for p, mine in points.items()
        if not any(other != mine and other[0] <= mine[0] and other[1] <= mine[1] for other in points.values())
    }
