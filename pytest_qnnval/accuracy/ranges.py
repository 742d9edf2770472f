"""Reference values that the device's types cannot hold: masks, fp16 overflow and truncated integers."""

from typing import Literal

import msgspec
import numpy as np

from ..artifacts.quantize import real_values
from ..artifacts.tensors import Array, TensorSpec

FP16_MAX = 65504.0
_SATURATED = (0.9 * FP16_MAX, 2.01 * FP16_MAX)  # the HTP has no infinity, and counts on for one more exponent
_MASK = -1e7  # the usual -1e9, even after it is scaled
_MASK_IN_OUTPUT = -0.99e9
_MILD_MASK = -5e3  # BERT's -10,000, which only a quantized layer cannot hold
_VANISHES = 20.0  # Softmax gives nothing to what lies this far down
_INT32 = (-(2**31), 2**31 - 1)

Harm = Literal["overflow", "truncation", "weak mask", "mask in range"]


class Excess(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The values of one tensor that are beyond its type's range in the reference."""

    left_out: int = 0
    """How many are not in the tensor's score."""
    undefined: int = 0
    """How many of those are NaN in the reference."""
    harm: Harm | None = None
    """What they would explain, if this tensor or one that reads it fails."""
    peak: float = 0.0
    """The reference's largest magnitude among them, with an infinity as the largest float32."""

    def __add__(self, other: "Excess") -> "Excess":
        return Excess(
            left_out=self.left_out + other.left_out,
            undefined=self.undefined + other.undefined,
            harm=self.harm or other.harm,
            peak=max(self.peak, other.peak),
        )


def _peak(values: Array) -> float:
    return float(min(np.abs(values).max(initial=0), np.finfo(np.float32).max))


def _reach(spec: TensorSpec) -> float:
    """The largest magnitude that a quantized tensor can hold."""
    return max(float(np.abs(real_values(spec, np.full(spec.size, end))).max()) for end in spec.integer_range)


def _beyond_integers(spec: TensorSpec, values: Array) -> Array:
    """Which values an integer tensor cannot hold. The HTP computes 64-bit integers in 32 bits."""
    low, high = _INT32 if spec.bits > 32 else spec.integer_range
    return (values < low) | (values > high)


def input_excess(spec: TensorSpec, values: Array) -> Excess:
    """What an input holds that the HTP's arithmetic cannot."""
    if spec.quantization:
        return Excess()
    if spec.is_float:
        beyond = np.isfinite(values) & (np.abs(values) > FP16_MAX) & (values > _MASK)
    else:
        beyond = _beyond_integers(spec, values)
    harm: Harm = "overflow" if spec.is_float else "truncation"
    return Excess(harm=harm, peak=_peak(values[beyond])) if beyond.any() else Excess()


def find_excess(spec: TensorSpec, expected: Array, observed: Array, is_output: bool) -> tuple[Array, Excess]:
    """Which of a tensor's flat values to leave out of its score, and what is known of them.

    Whether an inner layer's saturation does harm shows in the layers after it. Nothing comes after a final output,
    so there only a mask is left out.
    """
    if is_output:
        return _beyond_range(spec, expected, observed, is_output)
    undefined = np.isnan(expected) & ~np.isnan(observed)  # as in a Softmax of a row that is all mask
    if spec.dtype == "float16":  # the HTP's largest values have the bits of NaN
        observed = np.where(np.isnan(observed), np.copysign(np.inf, observed), observed)
    left_out, excess = _beyond_range(spec, expected, observed, is_output)
    count = int(undefined.sum())
    return left_out | undefined, excess + Excess(left_out=count, undefined=count)


def _beyond_range(spec: TensorSpec, expected: Array, observed: Array, is_output: bool) -> tuple[Array, Excess]:
    """`find_excess` for the values that are beyond the range of the tensor's type."""
    nothing = np.zeros(expected.shape, bool)
    if not (spec.is_float or spec.quantization):
        cut = _beyond_integers(spec, expected) & (expected != observed)
        if cut.any():
            return nothing, Excess(harm="truncation", peak=_peak(expected[cut]))
        return nothing, Excess()
    if not (np.abs(expected) > -_MILD_MASK).any():
        return nothing, Excess()
    if spec.quantization:
        return _beyond_steps(spec, expected, observed, is_output)
    return _beyond_fp16(expected, observed, is_output)


def _is_mask(expected: Array, is_output: bool) -> Array:
    limit = _MASK_IN_OUTPUT if is_output else _MASK
    return np.asarray(np.isinf(expected) | (expected <= limit))


def _beyond_steps(spec: TensorSpec, expected: Array, observed: Array, is_output: bool) -> tuple[Array, Excess]:
    """The masks of a quantized tensor. They do harm if they stretch its range, or end up too weak to hide anything."""
    reach = _reach(spec)
    is_mask = _is_mask(expected, is_output)
    if not is_output:
        is_mask |= expected <= min(_MILD_MASK, -10 * reach)
    masked = is_mask & (np.sign(expected) == np.sign(observed))
    harm: Harm | None = None
    if masked.any():
        if reach > FP16_MAX:
            harm = "mask in range"
        elif np.abs(observed[masked]).min() < _VANISHES:
            harm = "weak mask"
    return masked, Excess(left_out=int(masked.sum()), harm=harm, peak=_peak(expected[masked]))


def _beyond_fp16(expected: Array, observed: Array, is_output: bool) -> tuple[Array, Excess]:
    """The masks of a float tensor and, in an inner layer, the values at which fp16 saturates."""
    wanted, held = np.abs(expected), np.abs(observed)
    same_sign = np.sign(expected) == np.sign(observed)
    is_mask = _is_mask(expected, is_output)
    masked = is_mask & same_sign & (held >= _VANISHES)
    at_limit = np.isinf(observed) | ((held >= _SATURATED[0]) & (held <= _SATURATED[1]))
    overflowed = ~is_mask & same_sign & (wanted > FP16_MAX) & at_limit
    is_cut = ~np.isclose(expected, observed, rtol=0.01)
    harm: Harm | None = "overflow" if (overflowed & is_cut).any() else None
    overflowed &= is_cut | (wanted < 1.01 * FP16_MAX)  # a reference device saturates too
    left_out = masked if is_output else masked | overflowed
    peak = _peak(expected[overflowed]) if harm else _peak(expected[masked])
    return left_out, Excess(left_out=int(left_out.sum()), harm=harm, peak=peak)
