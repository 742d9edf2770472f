"""Sums over two tensors' elements, by the magnitude of the expected value. They take no sort and little memory."""

import math
from dataclasses import dataclass

import numpy as np

from ..artifacts.tensors import Array

PER_OCTAVE = 4
_SMALLEST, _LARGEST = 2.0**-24, 2.0**128
_FIRST_EXPONENT = math.log2(_SMALLEST)


def band_of(magnitudes: Array) -> Array:
    """The band of each magnitude. Band 0 holds exact zeros, and each further one a quarter of an octave."""
    octaves = np.log2(np.clip(magnitudes, _SMALLEST, _LARGEST)) - _FIRST_EXPONENT
    return np.where(magnitudes == 0, 0, 1 + (octaves * PER_OCTAVE).astype(np.intp))


def start_of(band: int) -> float:
    """The smallest magnitude in a band."""
    return float(2.0 ** ((band - 1) / PER_OCTAVE + _FIRST_EXPONENT))


END = int(band_of(np.array(_LARGEST))) + 1


@dataclass(frozen=True)
class Sums:
    """The sums over some elements of two tensors, from which their SQNR and cosine follow."""

    count: float
    total: float
    """Of the expected values."""
    signal: float
    """Of their squares."""
    noise: float
    """Of the squared errors."""
    product: float
    """Of expected times observed."""
    energy: float
    """Of the observed values' squares."""

    @property
    def rms(self) -> float:
        return math.sqrt(self.signal / max(1, self.count))

    @property
    def rms_error(self) -> float:
        return math.sqrt(self.noise / max(1, self.count))

    @property
    def mean(self) -> float:
        return self.total / max(1, self.count)

    @property
    def deviation(self) -> float:
        return math.sqrt(max(0, self.rms**2 - self.mean**2))

    def is_below(self, sqnr_db: float) -> bool:
        """Whether the elements' SQNR is below this."""
        return bool(self.signal < self.noise * 10 ** (sqnr_db / 10))


class Bands:
    """The `Sums` of each band of magnitude, gathered from real values that arrive in pieces.

    It skips NaN and infinity, which the whole tensor's score sees.
    """

    def __init__(self) -> None:
        self._sums = np.zeros((6, END))

    def add(self, expected: Array, observed: Array) -> None:
        finite = np.isfinite(expected) & np.isfinite(observed)
        left, right = (np.clip(side[finite].astype(np.float64), -_LARGEST, _LARGEST) for side in (expected, observed))
        bands = band_of(np.abs(left))
        # One row for each field of Sums, in its order. Without terms, bincount counts.
        for row, terms in enumerate((None, left, left**2, (left - right) ** 2, left * right, right**2)):
            self._sums[row] += np.bincount(bands, terms, END)

    @property
    def occupied(self) -> list[int]:
        """The bands that hold any element, lowest first."""
        return [int(band) for band in np.flatnonzero(self._sums[0])]

    def between(self, first: int, end: int) -> Sums:
        """The sums over the bands from `first` up to, but not including, `end`."""
        return Sums(*map(float, self._sums[:, first:end].sum(axis=1)))

    def magnitude(self, band: int) -> float:
        """The RMS of one band's expected values."""
        return self.between(band, band + 1).rms
