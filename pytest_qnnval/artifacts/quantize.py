"""Converting between real numbers and a tensor's stored elements."""

import math

import numpy as np

from .tensors import Array, TensorSpec


def _parameters(spec: TensorSpec, start: int, count: int) -> tuple[Array, Array]:
    """Scale and offset for each of `count` flat elements from `start`, or one pair for all."""
    assert spec.quantization
    scales = np.array(spec.quantization.scales, np.float32)
    offsets = np.array(spec.quantization.offsets, np.int64)
    axis = spec.quantization.axis
    if axis is None:
        return scales, offsets
    stride = math.prod(spec.shape[axis:][1:])  # two slices, so that an axis of -1 works too
    channels = np.arange(start, start + count) // stride % spec.shape[axis]
    return scales[channels], offsets[channels]


def quantize(spec: TensorSpec, values: Array) -> Array:
    """The flat stored elements for real values.

    They match the SDK's tools to the bit: from float32, over the encoded range, with halves rounded up.
    """
    with np.errstate(over="ignore"):
        flat = values.astype(np.float32).ravel().astype(np.float64)
    scales, offsets = _parameters(spec, 0, flat.size)
    low, high = spec.integer_range
    bottom = ((offsets + low).astype(np.float32) * scales).astype(np.float64)  # this one product is single precision
    top = (offsets + high) * scales.astype(np.float64)
    steps = np.clip((high - low) * (flat - bottom) / (top - bottom), 0, high - low)
    whole = np.floor(steps)
    return np.asarray(whole + (steps - whole >= 0.5) + low).astype(spec.storage)


def to_bfloat16(values: Array) -> Array:
    """The flat bit patterns of the nearest bfloat16 values, with ties to even."""
    single = values.astype(np.float32).ravel()
    bits = single.view(np.uint32).astype(np.uint64)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(single), 0x7FC0, nearest_even).astype(np.uint16)


def real_values(spec: TensorSpec, elements: Array, start: int = 0) -> Array:
    """What flat stored elements stand for, as float64. `start` is the place of the first in its tensor."""
    if spec.kind == "bfloat":
        elements = (elements.astype(np.uint32) << 16).view(np.float32)
    with np.errstate(invalid="ignore"):  # signalling NaNs
        values = elements.astype(np.float64)
    if spec.quantization:
        scales, offsets = _parameters(spec, start, elements.size)
        return np.asarray((values + offsets) * scales)
    return values


def in_steps(spec: TensorSpec, errors: Array) -> Array:
    """Flat real-valued errors of a quantized tensor, in its quantization steps."""
    scales, _ = _parameters(spec, 0, errors.size)
    return np.asarray(errors / scales)
