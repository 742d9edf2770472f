"""Where a launch's warm-up ends, and whether it stayed steady afterwards."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

import msgspec
import numpy as np

_BATCH = 5  # the fewest samples whose median is looked at
_SETTLED = 1.02  # warm-up ends at a batch within this factor of the launch's second half
_STRETCHES = 10  # into about how many parts the steady samples are cut, to see whether they slow down
_THROTTLED = 1.25  # a part that is slower by this factor than the fastest before it shows throttling
_DRIFT = 1.05  # a last third that is slower by this factor than the first shows drift

Unsteadiness = Literal["throttling", "drift", "slow warm-up"]


class Series(msgspec.Struct, frozen=True, omit_defaults=True):
    """The timings of one launch. Every sample is kept, and the first `warmup` are left out of the statistics."""

    samples_us: list[float]
    warmup: int
    median_us: float
    slowest_us: float
    """The median of the slowest tenth of the launch, by time."""
    unsteady: Unsteadiness | None = None
    load_us: float | None = None

    @property
    def steady_us(self) -> list[float]:
        """The samples after the warm-up."""
        return self.samples_us[self.warmup :]

    @property
    def untrimmed_us(self) -> list[float]:
        """The steady samples and the long warm-up, which is all that was dropped beyond the fixed cold start."""
        return self.samples_us[least_warmup(len(self.samples_us)) :]

    @property
    def long_warmup(self) -> int:
        """How many samples were dropped beyond the fixed cold start."""
        return max(0, self.warmup - least_warmup(len(self.samples_us)))

    @property
    def untrimmed_median_us(self) -> float:
        """The median with the long warm-up counted."""
        return median(self.untrimmed_us) if self.long_warmup else self.median_us


def least_warmup(count: int) -> int:
    """The fixed cold start: how many of a launch's `count` samples are always dropped."""
    return min(10, max(1, count // 4))


def _medians(samples: Sequence[float], size: int) -> list[float]:
    """The medians of consecutive stretches. They are counted from the end, which is where throttling shows last."""
    stretches = np.asarray(samples[len(samples) % size :]).reshape(-1, size)
    if not len(stretches):
        return [median(samples)]
    return list(map(float, np.median(stretches, axis=1)))


def _warmup(samples: Sequence[float]) -> int:
    """How many samples to drop: those before the launch first gets as fast as its second half.

    A later slowdown can therefore never be cut.
    """
    half = len(samples) // 2
    settled = _SETTLED * median(samples[half:])
    for start in range(least_warmup(len(samples)), half, _BATCH):
        if median(samples[start : start + _BATCH]) <= settled:
            return start
    return half


def _rises(values: Sequence[float]) -> bool:
    """Whether the last third is clearly, and nearly throughout, above the first."""
    third = len(values) // 3
    if third < 2:
        return False
    first, last = sorted(values[:third]), sorted(values[-third:])
    outliers = third // 4  # this many of each may overlap the other
    return median(last) > _DRIFT * median(first) and last[outliers] > first[-1 - outliers]


def _throttles(stretches: Sequence[float], earlier_medians: Sequence[float]) -> bool:
    """Whether a stretch is much slower than the fastest stretch or launch before it."""
    fastest = min([stretches[0], *earlier_medians])
    for stretch in stretches:
        if stretch > _THROTTLED * fastest:
            return True
        fastest = min(fastest, stretch)
    return False


def analyse(samples: Sequence[float], earlier: Sequence[Series] = (), load_us: float | None = None) -> Series:
    """Find a launch's warm-up, its median, and whether it was unsteady.

    `earlier` are the launches before this one in the same check, since a chip also heats up across them.
    """
    warmup = _warmup(samples)
    steady = samples[warmup:]
    stretches = _medians(steady, max(_BATCH, len(steady) // _STRETCHES))
    typical = median(steady)
    earlier_medians = [series.median_us for series in earlier]
    unsteady: Unsteadiness | None = None
    if _throttles(stretches, earlier_medians):
        unsteady = "throttling"
    elif _rises(stretches) or _rises([*earlier_medians, typical]):
        unsteady = "drift"
    elif warmup > least_warmup(len(samples)) and warmup == len(samples) // 2:
        unsteady = "slow warm-up"
    return Series(
        list(samples), warmup, median_us=typical, slowest_us=max(stretches), unsteady=unsteady, load_us=load_us
    )
