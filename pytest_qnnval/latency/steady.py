"""Where a launch's warm-up ends, and whether it stayed steady afterwards."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

import msgspec
import numpy as np

_BATCH = 5
_SETTLED = 1.02
_STRETCHES = 10
_THROTTLED = 1.25
_DRIFT = 1.05

Unsteadiness = Literal["throttling", "drift", "slow warm-up"]


class Series(msgspec.Struct, frozen=True, omit_defaults=True):
    """One process launch. Every sample is kept, and the first `warmup` are left out of the statistics."""

    samples_us: list[float]
    warmup: int
    median_us: float
    slowest_us: float
    """The median of the slowest tenth of the launch, by time."""
    unsteady: Unsteadiness | None = None
    load_us: float | None = None

    @property
    def steady_us(self) -> list[float]:
        return self.samples_us[self.warmup :]

    @property
    def untrimmed_us(self) -> list[float]:
        """The steady samples and the long warm-up, which is all that was dropped beyond the fixed cold start."""
        return self.samples_us[least_warmup(len(self.samples_us)) :]

    @property
    def long_warmup(self) -> int:
        return max(0, self.warmup - least_warmup(len(self.samples_us)))

    @property
    def untrimmed_median_us(self) -> float:
        return median(self.untrimmed_us) if self.long_warmup else self.median_us


def least_warmup(count: int) -> int:
    return min(10, max(1, count // 4))


def _medians(samples: Sequence[float], size: int) -> list[float]:
    """Of consecutive stretches. They are counted from the end, which is where throttling shows last."""
    whole = np.asarray(samples[len(samples) % size :]).reshape(-1, size)
    return list(map(float, np.median(whole, axis=1))) if len(whole) else [median(samples)]


def _warmup(samples: Sequence[float]) -> int:
    """Up to where the launch first gets as fast as its second half. A later slowdown can therefore never be cut."""
    half = len(samples) // 2
    settled = _SETTLED * median(samples[half:])
    starts = range(least_warmup(len(samples)), half, _BATCH)
    return next((start for start in starts if median(samples[start : start + _BATCH]) <= settled), half)


def _rises(values: Sequence[float]) -> bool:
    """Whether the last third is clearly, and nearly throughout, above the first."""
    third = len(values) // 3
    first, last = sorted(values[:third]), sorted(values[len(values) - third :])
    return third >= 2 and median(last) > _DRIFT * median(first) and last[third // 4] > first[-1 - third // 4]


def analyse(samples: Sequence[float], earlier: Sequence[Series] = (), load_us: float | None = None) -> Series:
    """`earlier` are the launches before this one in the same check, since a chip also heats up across them."""
    warmup = _warmup(samples)
    steady = samples[warmup:]
    stretches = _medians(steady, max(_BATCH, len(steady) // _STRETCHES))
    typical = median(steady)
    fastest_before = np.minimum.accumulate([min([stretches[0], *(s.median_us for s in earlier)]), *stretches[:-1]])
    unsteady: Unsteadiness | None = None
    if (np.asarray(stretches) > _THROTTLED * fastest_before).any():
        unsteady = "throttling"
    elif _rises(stretches) or _rises([*(series.median_us for series in earlier), typical]):
        unsteady = "drift"
    elif warmup > least_warmup(len(samples)) and warmup == len(samples) // 2:
        unsteady = "slow warm-up"
    return Series(list(samples), warmup, typical, max(stretches), unsteady, load_us)
