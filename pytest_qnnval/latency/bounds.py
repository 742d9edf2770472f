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
    # The number of samples below the true quantile is binomial. `mass[k]` is the chance that it is k.
    k = np.arange(count + 1)
    log_factorial = np.concatenate(([0.0], np.cumsum(np.log(k[1:]))))
    log_choose = log_factorial[count] - log_factorial - log_factorial[::-1]
    mass = np.exp(log_choose + k * math.log(quantile) + (count - k) * math.log1p(-quantile))
    lower = int(np.count_nonzero(np.cumsum(mass) <= alpha))
    upper = count + 1 - int(np.count_nonzero(np.cumsum(mass[::-1]) <= alpha))
    lower_rank = lower if lower >= 1 else None
    upper_rank = upper if upper <= count else None
    return lower_rank, upper_rank


def fewest_samples(quantile: float, alpha: float = ALPHA) -> int:
    """How many samples it takes for a quantile to have an upper bound."""
    return math.ceil(math.log(alpha) / math.log(quantile))


@dataclass(frozen=True)
class Bounds:
    """An estimate and its confidence bounds. A bound is None if there are too few samples for it."""

    estimate: float
    lower: float | None
    upper: float | None


def bounds(samples: Sequence[float], quantile: float, alpha: float = ALPHA) -> Bounds:
    """A quantile of the samples, with bounds that are each wrong with a chance of at most `alpha`."""
    ordered = np.sort(samples)
    lower_rank, upper_rank = ranks(len(ordered), quantile, alpha)
    rank = math.ceil(len(ordered) * quantile - 1e-9)  # rounding must not lift a whole number to the next
    return Bounds(
        estimate=float(ordered[rank - 1]),
        lower=None if lower_rank is None else float(ordered[lower_rank - 1]),
        upper=None if upper_rank is None else float(ordered[upper_rank - 1]),
    )
