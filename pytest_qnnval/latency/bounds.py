"""Distribution-free confidence bounds for a quantile, from order statistics."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ALPHA = 0.025
"""The one-sided error of each of two looks, which keeps that of a verdict within 5%."""


@functools.lru_cache(maxsize=4096)
def ranks(count: int, quantile: float, alpha: float = ALPHA) -> tuple[int | None, int | None]:
    """Ranks, from 1, of the lower and upper bound among `count` sorted samples. None where there are too few."""
    k = np.arange(count + 1)
    log_factorial = np.concatenate(([0.0], np.cumsum(np.log(k[1:]))))
    log_choose = log_factorial[count] - log_factorial - log_factorial[::-1]
    mass = np.exp(log_choose + k * math.log(quantile) + (count - k) * math.log1p(-quantile))
    lower = int(np.count_nonzero(np.cumsum(mass) <= alpha))
    upper = count + 1 - int(np.count_nonzero(np.cumsum(mass[::-1]) <= alpha))
    return lower or None, upper if upper <= count else None


def fewest_samples(quantile: float, alpha: float = ALPHA) -> int:
    return math.ceil(math.log(alpha) / math.log(quantile))


@dataclass(frozen=True)
class Bounds:
    estimate: float
    lower: float | None
    upper: float | None


def bounds(samples: Sequence[float], quantile: float, alpha: float = ALPHA) -> Bounds:
    ordered = np.sort(samples)
    lower, upper = (None if rank is None else float(ordered[rank - 1]) for rank in ranks(len(ordered), quantile, alpha))
    return Bounds(float(ordered[math.ceil(len(ordered) * quantile - 1e-9) - 1]), lower, upper)
