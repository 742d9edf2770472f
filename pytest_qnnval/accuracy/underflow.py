"""Values that are too small for fp16, and whether their loss explains a tensor's error."""

import numpy as np

from ..artifacts.tensors import Array

FP16_NORMAL, _FP16_SMALLEST = 2.0**-14, 2.0**-24
_ROUNDINGS = 4
_RUINOUS = 0.01  # an SQNR of 20 dB
_MOST, _DENSER = 0.8, 10


def underflowed(expected: Array, observed: Array) -> Array:
    """Which values are so small that the device holds them coarsely, or as zero."""
    sizes, errors = np.abs(expected), np.abs(observed - expected)
    is_rounded = (observed == 0) | (errors <= _ROUNDINGS * _FP16_SMALLEST)
    return np.asarray((sizes < FP16_NORMAL) & (errors > 0.01 * sizes) & (sizes > 0) & is_rounded)


def is_ruined(expected: Array, observed: Array, lost: Array) -> bool:
    """Whether the lost values alone spoil their own tensor."""
    return bool(np.square((observed - expected)[lost]).sum() > _RUINOUS * np.square(expected).sum())


def explains(lost: Array, errors: Array) -> bool:
    """Whether a tensor's error lies where values were lost, in itself or in a tensor that is broadcast to it.

    Any wide tensor loses a few values, and a Softmax most, so that alone shows nothing.
    """
    try:
        inside = np.broadcast_to(lost, errors.shape)
    except ValueError:
        return False
    noise = np.square(np.nan_to_num(errors, nan=1e30, posinf=1e30, neginf=1e30))
    if not noise[inside].sum() > _MOST * noise.sum():
        return False
    return bool(inside.all() or noise[inside].mean() > _DENSER * noise[~inside].mean())
