"""How much of an input's data lies beyond the range that it is quantized to."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .quantize import real_values
from .tensors import Array, TensorSpec

MUCH = 0.1
_FEWEST = 3  # one or two values are outliers, however small the tensor is
_SLACK = 0.01  # of the range
_MASK = -5e3  # a value this low is taken for an additive mask
_VANISHES = -20.0  # a mask that is clipped to this or less still hides its place from a softmax

Bounds = tuple[Array | float, Array | float]
"""The lowest and the highest real value, for all flat elements or for each."""


@dataclass(frozen=True)
class Clipping:
    """What quantization cuts off one tensor of one input, or of several."""

    count: int
    total: int
    """The number of non-zero values. Zeros would hide that all the rest of a sparse tensor is lost."""
    data_range: tuple[float, float]
    kept_range: tuple[float, float]
    original: Path | None = None
    """If the host has clipped any, an .npy file of the real values with those as they were given."""

    @property
    def is_much(self) -> bool:
        """Whether a large share of the values is clipped, and not just an outlier or two."""
        is_all = self.total > 0 and self.count == self.total
        return self.count >= MUCH * self.total and (self.count >= _FEWEST or is_all)

    def __add__(self, other: "Clipping") -> "Clipping":
        ends = (*self.data_range, *other.data_range)
        return Clipping(self.count + other.count, self.total + other.total, (min(ends), max(ends)), self.kept_range)


def bounds_of(spec: TensorSpec) -> Bounds:
    """The lowest and the highest real value that a quantized tensor can hold."""
    assert spec.quantization
    count = 1 if spec.quantization.axis is None else spec.size
    low, high = (real_values(spec, np.full(count, end)) for end in spec.integer_range)
    return low, high


def is_clipped(flat: Array, bounds: Bounds) -> Array:
    """For each value, whether it lies beyond the bounds.

    A value that barely passes an end is not counted, nor is a mask that still hides what it is meant to.
    """
    low, high = bounds
    slack = _SLACK * (high - low)
    is_mask = (flat <= np.minimum(_MASK, 10 * low)) & (low <= _VANISHES)
    return np.asarray(((flat < low - slack) & ~is_mask) | (flat > high + slack))


def measure_clipping(values: Array, bounds: Bounds) -> Clipping:
    """Count the values that lie beyond the bounds, and note the range of each."""
    flat = np.asarray(values, np.float64).ravel()
    low, high = bounds
    beyond = is_clipped(flat, bounds)
    data_range = float(np.fmin.reduce(flat, initial=np.inf)), float(np.fmax.reduce(flat, initial=-np.inf))
    kept_range = float(np.min(low)), float(np.max(high))
    return Clipping(int(beyond.sum()), int(np.count_nonzero(flat)), data_range, kept_range)
