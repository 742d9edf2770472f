"""Comparing builds that take turns on one device, and choosing among a sweep's points.

A point goes by its place, which is its index in `Sweep.points`, and not by its P.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import NamedTuple

from ..errors import Verdict
from .bounds import Bounds, bounds
from .looks import in_two_looks
from .steady import Series
from .verdicts import against

BASELINE = 0
"""The baseline's place among a sweep's points."""
SCREENING_ROUNDS = 5
FINALISTS = 3
CONFIRMING_ROUNDS = 16
LEAST_GAIN = 0.01
"""The smallest gain that counts, as a fraction of the baseline's time."""
_FALSE_WINNER = 0.05
"""The accepted chance of a winner that is no faster than the baseline. The finalists share it."""
_LAUNCHES_A_STAGE = 12

Launcher = Callable[[int], Series | None]
"""Makes one launch of the point at a place. It gives None for a point that no longer runs."""


class Round(NamedTuple):
    """A candidate's launch, and its baseline's beside it."""

    candidate: Series
    baseline: Series


def _slowdowns(rounds: Sequence[Round]) -> list[float]:
    return [each.candidate.median_us / each.baseline.median_us - 1 for each in rounds]


def _untrimmed_slowdowns(rounds: Sequence[Round]) -> list[float]:
    return [each.candidate.untrimmed_median_us / each.baseline.untrimmed_median_us - 1 for each in rounds]


def slowdown_in_looks(launch: Callable[[bool], Series], count: int, margin: float) -> tuple[Verdict, Bounds, Bounds]:
    """Launch a candidate and its baseline in turns, `count` rounds to a look, and judge the slowdown against `margin`.

    Returns the verdict, the steady slowdown, and the slowdown with long warm-ups counted, which a pass needs too.
    `launch(is_candidate)` makes one launch.
    """

    def take(earlier: list[Round]) -> Round:
        # The order is ABBA, so that drift falls on both alike.
        if len(earlier) % 2:
            candidate = launch(True)
            baseline = launch(False)
        else:
            baseline = launch(False)
            candidate = launch(True)
        return Round(candidate, baseline)

    def judge(rounds: list[Round], is_second: bool) -> tuple[Verdict, tuple[Bounds, Bounds]]:
        steady = bounds(_slowdowns(rounds), 0.5)
        untrimmed = bounds(_untrimmed_slowdowns(rounds), 0.5)
        verdict = against(margin, steady)
        if verdict is Verdict.PASS and against(margin, untrimmed) is not Verdict.PASS:
            verdict = Verdict.INCONCLUSIVE
        return verdict, (steady, untrimmed)

    _, verdict, slowdowns = in_two_looks(take, count, judge)
    steady, untrimmed = slowdowns
    return verdict, steady, untrimmed


@dataclass(frozen=True)
class Race:
    """The outcome of timing a sweep's points: a screening of them all, and then a final of the best few."""

    screened: dict[int, float]
    """Each point's median in the screening, the baseline's (0) included."""
    gains: dict[int, float]
    """The gain of each point in the final, from fresh launches only: the best of many looks better than it is."""
    winner: int | None
    slow_starters: tuple[int, ...] = ()
    """The finalists whose gain is gone once long warm-ups are counted. They cannot win."""


class _Turns:
    """Launches points in shuffled rounds, with the baseline in each."""

    def __init__(self, launch: Launcher) -> None:
        self._launch = launch
        self._shuffler = random.Random(0)

    def rounds(self, count: int, entrants: Sequence[int]) -> dict[int, list[Series]]:
        """Make `count` rounds, and return the launches of each point that ran in all of them."""
        launches: dict[int, list[Series]] = {place: [] for place in (BASELINE, *entrants)}
        for _ in range(count):
            for place in self._shuffler.sample(list(launches), len(launches)):
                series = self._launch(place)
                if series:
                    launches[place].append(series)
        return {place: own for place, own in launches.items() if len(own) == count}

    def confirm(self, screened: dict[int, float], finalists: Sequence[int], guests: Sequence[int] = ()) -> Race:
        """Hold the final, on fresh launches. `guests` are measured beside the finalists, and cannot win."""
        entrants = list(dict.fromkeys([*finalists, *guests]))
        if not entrants:
            return Race(screened, gains={}, winner=None)
        fresh = self.rounds(CONFIRMING_ROUNDS, entrants)
        baseline = fresh.pop(BASELINE)
        paired = {place: _paired(own, baseline) for place, own in fresh.items()}
        gain_bounds = {place: _gain(rounds) for place, rounds in paired.items()}
        gains = {place: gain.estimate for place, gain in gain_bounds.items()}

        faster = [place for place in finalists if place in gain_bounds and _is_clear(gain_bounds[place])]
        slow_starters = tuple(place for place in faster if _untrimmed_gain(paired[place]) < LEAST_GAIN)
        contenders = [place for place in faster if place not in slow_starters]
        winner = max(contenders, key=gains.__getitem__, default=None)
        return Race(screened, gains, winner, slow_starters)


def _paired(candidate: Sequence[Series], baseline: Sequence[Series]) -> list[Round]:
    return [Round(mine, theirs) for mine, theirs in zip(candidate, baseline, strict=True)]


def _gain(rounds: Sequence[Round]) -> Bounds:
    """A finalist's median gain over the baseline, as a fraction."""
    gains = [-slowdown for slowdown in _slowdowns(rounds)]
    return bounds(gains, 0.5, alpha=_FALSE_WINNER / FINALISTS)


def _untrimmed_gain(rounds: Sequence[Round]) -> float:
    return -median(_untrimmed_slowdowns(rounds))


def _is_clear(gain: Bounds) -> bool:
    """Whether a gain is both beyond noise and large enough to count."""
    return gain.lower is not None and gain.lower > 0 and gain.estimate >= LEAST_GAIN


def race(launch: Launcher, points: Sequence[int], eligible: Sequence[int]) -> Race:
    """Screen all the points in the same number of rounds, and hold a final of the fastest that are `eligible`."""
    turns = _Turns(launch)
    screened = {}
    for place, launches in turns.rounds(SCREENING_ROUNDS, points).items():
        screened[place] = median(series.median_us for series in launches)
    still_running = [place for place in eligible if place in screened]
    fastest_first = sorted(still_running, key=screened.__getitem__)
    return turns.confirm(screened, fastest_first[:FINALISTS])


def halving_race(
    launch: Launcher,
    points: Sequence[int],
    pick: Callable[[list[int], dict[int, float]], tuple[Sequence[int], Sequence[int]]],
) -> Race:
    """Race many points. Each stage drops the slower half, so the launches grow only in step with their number.

    `pick` is given the points from the best down and their medians. It names up to `FINALISTS`, and any guests.
    """
    turns = _Turns(launch)
    left = list(points)
    dropped: list[int] = []
    medians: dict[int, list[float]] = {place: [] for place in (BASELINE, *points)}
    count = 2  # so that one disturbed launch does not decide the first and largest cut
    while left:
        stage = turns.rounds(count, left)
        for place, launches in stage.items():
            medians[place] += [series.median_us for series in launches]
        still_running = [place for place in left if place in stage]
        fastest_first = sorted(still_running, key=lambda place: geometric_mean(medians[place]))
        kept = max(FINALISTS, math.ceil(len(fastest_first) / 2))
        left = fastest_first[:kept]
        dropped = fastest_first[kept:] + dropped
        if len(left) <= FINALISTS:
            break
        count = max(1, _LAUNCHES_A_STAGE // len(left))
    screened = {place: median(own) for place, own in medians.items() if own}
    finalists, guests = pick(left + dropped, screened)
    return turns.confirm(screened, finalists, guests)


def pareto(points: Mapping[int, tuple[float, float]]) -> set[int]:
    """The points that no other beats in one figure without losing in the other."""

    def is_beaten(mine: tuple[float, float]) -> bool:
        return any(other != mine and other[0] <= mine[0] and other[1] <= mine[1] for other in points.values())

    return {place for place, figures in points.items() if not is_beaten(figures)}
