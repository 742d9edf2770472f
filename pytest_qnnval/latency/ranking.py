"""Comparing builds that take turns on one device, and choosing among a sweep's points."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from ..errors import Verdict
from .bounds import Bounds, bounds
from .looks import in_two_looks
from .steady import Series
from .verdicts import against

SCREENING_ROUNDS, FINALISTS, CONFIRMING_ROUNDS = 5, 3, 16
LEAST_GAIN = 0.01
_FALSE_WINNER = 0.05
_LAUNCHES_A_STAGE = 12


Round = tuple[Series, Series]
"""A candidate's launch, and its baseline's beside it."""


def _slowdowns(rounds: Sequence[Round]) -> list[float]:
    return [mine.median_us / theirs.median_us - 1 for mine, theirs in rounds]


def _untrimmed_slowdowns(rounds: Sequence[Round]) -> list[float]:
    return [mine.untrimmed_median_us / theirs.untrimmed_median_us - 1 for mine, theirs in rounds]


def slowdown_in_looks(launch: Callable[[bool], Series], count: int, margin: float) -> tuple[Verdict, Bounds, Bounds]:
    """The verdict, the steady slowdown, and the slowdown with long warm-ups counted, which a pass needs too.

    `launch(is_candidate)` makes one launch. The order is ABBA, so that drift falls on both alike.
    """

    def take(earlier: list[Round]) -> Round:
        sides = {side: launch(side) for side in ((True, False) if len(earlier) % 2 else (False, True))}
        return sides[True], sides[False]

    def judge(rounds: list[Round], is_second: bool) -> tuple[Verdict, tuple[Bounds, Bounds]]:
        steady, untrimmed = bounds(_slowdowns(rounds), 0.5), bounds(_untrimmed_slowdowns(rounds), 0.5)
        verdict = against(margin, steady)
        is_threatened = verdict is Verdict.PASS and against(margin, untrimmed) is not Verdict.PASS
        return Verdict.INCONCLUSIVE if is_threatened else verdict, (steady, untrimmed)

    _, verdict, slowdowns = in_two_looks(take, count, judge)
    return verdict, *slowdowns


@dataclass(frozen=True)
class Race:
    screened: dict[int, float]
    """Each point's median in the screening, the baseline's (0) included."""
    gains: dict[int, float]
    """For the finalists, from fresh launches only: the best of many always looks better than it is."""
    winner: int | None
    slow_starters: tuple[int, ...] = ()
    """The finalists whose gain is gone once long warm-ups are counted. They cannot win."""


class _Turns:
    """Launches in shuffled rounds, with the baseline (0) in each. `launch` gives None for one that no longer runs."""

    def __init__(self, launch: Callable[[int], Series | None]) -> None:
        self._launch, self._shuffler = launch, random.Random(0)

    def rounds(self, count: int, entrants: Sequence[int]) -> dict[int, list[Series]]:
        launches: dict[int, list[Series]] = {p: [] for p in (0, *entrants)}
        for _ in range(count):
            for p in self._shuffler.sample(list(launches), len(launches)):
                if series := self._launch(p):
                    launches[p].append(series)
        return {p: own for p, own in launches.items() if len(own) == count}

    def confirm(self, screened: dict[int, float], finalists: Sequence[int], guests: Sequence[int] = ()) -> Race:
        """`guests` are measured beside the finalists, and cannot win."""
        if not (entrants := list(dict.fromkeys([*finalists, *guests]))):
            return Race(screened, {}, None)
        fresh = self.rounds(CONFIRMING_ROUNDS, entrants)
        baseline = fresh.pop(0)
        paired = {p: list(zip(own, baseline, strict=True)) for p, own in fresh.items()}
        found = {
            p: bounds([-each for each in _slowdowns(own)], 0.5, _FALSE_WINNER / FINALISTS) for p, own in paired.items()
        }
        faster = [p for p in finalists if p in found and (found[p].lower or 0) > 0 and found[p].estimate >= LEAST_GAIN]
        slow_starters = tuple(p for p in faster if -median(_untrimmed_slowdowns(paired[p])) < LEAST_GAIN)
        gains = {p: gain.estimate for p, gain in found.items()}
        winner = max((p for p in faster if p not in slow_starters), key=gains.__getitem__, default=None)
        return Race(screened, gains, winner, slow_starters)


def race(launch: Callable[[int], Series | None], points: Sequence[int], eligible: Sequence[int]) -> Race:
    """`launch(p)` makes one launch, or gives None for a point that no longer runs."""
    turns = _Turns(launch)
    launches = turns.rounds(SCREENING_ROUNDS, points)
    screened = {p: median(series.median_us for series in own) for p, own in launches.items()}
    return turns.confirm(screened, sorted((p for p in eligible if p in screened), key=screened.__getitem__)[:FINALISTS])


def halving_race(
    launch: Callable[[int], Series | None],
    points: Sequence[int],
    pick: Callable[[list[int], dict[int, float]], tuple[Sequence[int], Sequence[int]]],
) -> Race:
    """For many points: each stage drops the slower half, so the launches grow only in step with their number.

    `pick` is given the points from the best down and their medians. It names up to `FINALISTS`, and any guests.
    """
    turns, left, dropped = _Turns(launch), list(points), list[int]()
    medians: dict[int, list[float]] = {p: [] for p in (0, *points)}
    count = 2  # so that one disturbed launch does not decide the first and largest cut
    while left:
        stage = turns.rounds(count, left)
        for p, own in stage.items():
            medians[p] += [series.median_us for series in own]
        left = sorted((p for p in left if p in stage), key=lambda p: geometric_mean(medians[p]))
        kept = max(FINALISTS, -(-len(left) // 2))
        left, dropped = left[:kept], left[kept:] + dropped
        if len(left) <= FINALISTS:
            break
        count = max(1, _LAUNCHES_A_STAGE // len(left))
    screened = {p: median(own) for p, own in medians.items() if own}
    return turns.confirm(screened, *pick(left + dropped, screened))


def pareto(points: Mapping[int, tuple[float, float]]) -> set[int]:
    """The points that no other beats in one figure without losing in the other."""
    return {
        p
        for p, mine in points.items()
        if not any(other != mine and other[0] <= mine[0] and other[1] <= mine[1] for other in points.values())
    }
