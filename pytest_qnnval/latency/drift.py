"""Has a figure grown over many runs, by a step or by a slow creep, and since which run?"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

_WIDTHS = (5, 3, 1)
"""How many runs in a row make a level. Many average the noise out, and one shows a step at either end."""
_FEWEST_FOR_NOISE = 6
_MAD_TO_SIGMA = 1.4826  # from the median absolute deviation of normal noise to its standard deviation
_NEVER_NOISE = 0.5  # a device that flaps between two speeds must not hide the slower one
_SIGMAS = 4.5  # high, because the earlier level is the best of many windows


@dataclass(frozen=True)
class Reading:
    """One run's figure, where more is worse. The bounds are the figure itself if it has none."""

    value: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Growth:
    """A figure has gone from one level to another. `began` is the place of the first run that shows it."""

    before: float
    now: float
    began: int
    is_step: bool


def _noise(values: np.ndarray) -> float:
    """The standard deviation from run to run. Neither a step nor a steady creep adds to it."""
    changes = np.diff(values)
    deviation = np.median(np.abs(changes - np.median(changes)))
    return float(_MAD_TO_SIGMA * deviation / np.sqrt(2))  # a change holds the noise of two runs


def _best_level(values: np.ndarray, width: int) -> tuple[float, int]:
    """The lowest median of `width` runs in a row, and the place of the first of them."""
    medians = np.median(np.lib.stride_tricks.sliding_window_view(values, width), axis=1)
    return float(medians.min()), int(medians.argmin())


def _beginning(values: np.ndarray) -> tuple[int, bool]:
    """Where a level followed by a step, or by a straight climb, fits best; and whether that is the step."""
    places = np.arange(len(values))
    centred = values - values.mean()
    most_explained = -1.0
    beginning = (len(values) - 1, True)
    for start in range(1, len(values)):
        step = (places >= start).astype(float)
        climb = np.maximum(0, places - start + 1.0)
        for shape, is_step in ((step, True), (climb, False)):
            shape = shape - shape.mean()
            explained = float(max(0, shape @ centred) ** 2 / (shape @ shape))
            if explained > most_explained:
                most_explained = explained
                beginning = (start, is_step)
    return beginning


def _exceeds(now: float, before: float, fraction: float) -> bool:
    return now - before > fraction * abs(before)


def _growth_from(values: np.ndarray, before: float, now: float, since: int) -> Growth:
    began, is_step = _beginning(values[since:])
    return Growth(before, now, since + began, is_step)


def find_growth(readings: Sequence[Reading], fraction: float, is_noisy: bool) -> Growth | None:
    """The growth of a figure that now stands more than `fraction` above its best earlier level, and beyond noise.

    One that grew and came back has not grown.
    """
    if len(readings) < 2:
        return None
    values = np.array([reading.value for reading in readings])
    if is_noisy and len(values) >= _FEWEST_FOR_NOISE:
        return _growth_beyond_noise(values, fraction)
    uppers = [reading.upper for reading in readings[:-1]]
    best = int(np.argmin(uppers))
    if not _exceeds(readings[-1].lower, uppers[best], fraction):
        return None
    return _growth_from(values, before=float(values[best]), now=float(values[-1]), since=best)


def _growth_beyond_noise(values: np.ndarray, fraction: float) -> Growth | None:
    """Compare the level of the latest runs with the best earlier level, for each width of either."""
    noise = _noise(values)
    for old_width, new_width in product(_WIDTHS, _WIDTHS):
        if old_width + new_width > len(values):
            continue
        # One run alone is a level only if it is the first. Later on, it is a lucky night.
        earlier = values[:1] if old_width == 1 else values[:-new_width]
        before, since = _best_level(earlier, old_width)
        now = float(np.median(values[-new_width:]))
        is_beyond_noise = now - before > _SIGMAS * noise * np.sqrt(1 / new_width + 1 / old_width)
        is_never_noise = min(new_width, old_width) > 1 and _exceeds(now, before, _NEVER_NOISE)
        has_grown = _exceeds(now, before, fraction) and _exceeds(values[-1], before, fraction)
        if has_grown and (is_beyond_noise or is_never_noise):
            return _growth_from(values, before, now, since)
    return None
