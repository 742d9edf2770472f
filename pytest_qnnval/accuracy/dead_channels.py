"""Channels that hold one value on the device although they vary in the reference. A tensor's SQNR can hide them."""

from collections.abc import Callable, Iterable

import msgspec
import numpy as np

from ..artifacts.tensors import Array, TensorSpec

_FEWEST_VALUES = 8  # fewer may be equal by chance
_ABOVE_NOISE = 6
_VISIBLE_IN_OUTPUT = 0.1  # as a score or probability

Pairs = Callable[[], Iterable[tuple[Array, Array]]]
"""Gives the expected and observed values for each input, in the tensor's shape."""


class DeadChannels(msgspec.Struct, frozen=True):
    """A tensor's dead channels: the axis along which they lie, how many they are, and the first one's index."""

    axis: int
    count: int
    first: int


def _by_channel(values: Array, axis: int) -> Array:
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


class ChannelWatch:
    """Looks for dead channels in one tensor, over all inputs. No layout is assumed: they may lie along any axis."""

    def __init__(self, spec: TensorSpec, input_count: int, is_output: bool) -> None:
        self._spec, self._is_output = spec, is_output
        self._level: dict[int, Array] = {}
        """By axis, the first value of each channel."""
        self._flat: dict[int, Array] = {}
        """By axis, which channels have held nothing but that value so far."""
        for axis, length in enumerate(spec.shape):
            if length > 1 and input_count * spec.size >= _FEWEST_VALUES * length:
                self._flat[axis] = np.ones(length, bool)

    def add(self, observed: Array) -> None:
        """Take the device's values for one more input."""
        for axis, flat in list(self._flat.items()):
            rows = _by_channel(observed, axis)
            level = self._level.setdefault(axis, rows[:, :1].copy())
            flat &= (rows == level).all(axis=1)
            if not flat.any():
                del self._flat[axis]

    def dead(self, pairs: Pairs) -> DeadChannels | None:
        """The dead channels along the axis that has the largest share of them, if there are any."""
        found = []
        for axis, flat in self._flat.items():
            channels = np.flatnonzero(flat)[self._alive(axis, flat, pairs)]
            if len(channels):
                found.append(DeadChannels(axis, count=len(channels), first=int(channels[0])))
        return max(found, key=lambda each: each.count / self._spec.shape[each.axis], default=None)

    def _alive(self, axis: int, flat: Array, pairs: Pairs) -> Array:
        """Which flat channels clearly vary in the reference. One that barely clears a Relu there does not."""
        wanted, noise, peak = [], 0.0, 0.0
        for expected, observed in pairs():
            rows = _by_channel(expected, axis)
            wanted.append(rows[flat])
            errors = np.abs(rows[~flat] - _by_channel(observed, axis)[~flat])
            if errors.size:
                noise = max(noise, float(np.sqrt(np.mean(errors**2))))
            peak = max(peak, float(np.abs(rows).max()))
        values = np.concatenate(wanted, axis=1)
        away, spread = np.abs(values - self._level[axis][flat]), np.ptp(values, axis=1)
        step = max(self._spec.quantization.scales) if self._spec.quantization else peak / 1000
        visible = max(2 * step, _ABOVE_NOISE * noise)
        alive: Array = ((away > visible).mean(axis=1) >= 0.25) & (spread > visible)
        if self._is_output:  # small values that share a scale with large ones, such as scores with boxes
            alive |= ((away > 0).mean(axis=1) >= 0.9) & (spread >= _VISIBLE_IN_OUTPUT)
        return alive
