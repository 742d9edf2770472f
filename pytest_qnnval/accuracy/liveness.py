"""Whether a tensor holds anything that a comparison could tell apart, from its bytes or from its hash alone."""

import functools
import hashlib
from typing import Any, Literal

import numpy as np

from ..artifacts.quantize import real_values
from ..artifacts.tensors import Array, Quantization, TensorSpec, pack, unpack

Flatness = Literal["constant", "not finite"]
"""Every element has one value, or every element is NaN or infinite."""

_CHUNK = 1 << 16  # elements at a time; most tensors show life in their first chunk
_FEWEST_INTEGERS = 16
# Infinity, then the NaNs that processors make, among them half precision's widened. Each may have either sign.
_NOT_FINITE_BITS = {
    "float16": (0x7C00, 0x7E00, 0x7FFF),
    "bfloat16": (0x7F80, 0x7FC0, 0x7FFF),
    "float32": (0x7F800000, 0x7FC00000, 0x7FFFE000, 0x7FFFFFFF),
    "float64": (0x7FF0 << 48, 0x7FF8 << 48, (1 << 63) - 1),
}


def should_vary(spec: TensorSpec) -> bool:
    """Whether one value throughout this tensor would be suspect.

    It is not for a lone score, or a few counts, flags or class numbers, which a sound model often repeats.
    """
    is_real = spec.is_float or spec.quantization
    fewest = 2 if is_real else _FEWEST_INTEGERS
    return spec.size >= fewest


def _chunks(spec: TensorSpec, data: Any) -> list[Array]:
    elements = unpack(spec, data)
    return [elements[start : start + _CHUNK] for start in range(0, elements.size, _CHUNK)]


def _finite(spec: TensorSpec, elements: Array) -> Array:
    if spec.kind == "bfloat":
        elements = real_values(spec, elements)
    return np.asarray(np.isfinite(elements))


def has_non_finite(spec: TensorSpec, data: Any) -> bool:
    """Whether a tensor's bytes hold any NaN or infinity."""
    return spec.is_float and not all(_finite(spec, chunk).all() for chunk in _chunks(spec, data))


def flatness(spec: TensorSpec, data: Any) -> Flatness | None:
    """Whether a tensor's bytes are constant, or nowhere finite. None if it has two values, one of them finite."""
    chunks = _chunks(spec, data)
    if chunks and spec.is_float and not any(_finite(spec, chunk).any() for chunk in chunks):
        return "not finite"
    return "constant" if all((chunk == chunks[0][0]).all() for chunk in chunks) else None


@functools.lru_cache(maxsize=4096)
def _usual_fills(dtype: str, offset: int | None, bits: int | None) -> dict[bytes, Flatness]:
    """The repeating bytes of a tensor that was never written, is saturated, or has overflowed.

    `offset` and `bits` are its quantization's. Thousands of outputs share a few such encodings.
    """
    quantization = None if offset is None else Quantization((1.0,), (offset,), bits=bits)
    spec = TensorSpec("", dtype, (), quantization)
    return _float_fills(spec) if spec.is_float else _integer_fills(spec)


def _float_fills(spec: TensorSpec) -> dict[bytes, Flatness]:
    sign, width = 1 << (spec.bits - 1), spec.bits // 8
    fills: dict[bytes, Flatness] = {}
    for pattern in _NOT_FINITE_BITS.get(spec.dtype, ()):
        fills[pattern.to_bytes(width, "little")] = "not finite"
        fills[(pattern | sign).to_bytes(width, "little")] = "not finite"
    zero, negative_zero = bytes(width), sign.to_bytes(width, "little")
    one = b"\x80\x3f" if spec.kind == "bfloat" else pack(spec, np.ones(1))
    return fills | {zero: "constant", negative_zero: "constant", one: "constant"}


def _integer_fills(spec: TensorSpec) -> dict[bytes, Flatness]:
    low, high = spec.integer_range
    zero_point_or_one = -spec.quantization.offsets[0] if spec.quantization else 1
    values = {0, low, high, zero_point_or_one}
    per_byte = max(1, 8 // spec.bits)
    return {pack(spec, np.full(per_byte, value, spec.storage)): "constant" for value in values if low <= value <= high}


@functools.lru_cache(maxsize=1024)
def _hash_of_fill(fill: bytes, size: int, algorithm: str) -> str:
    """The hash of `size` bytes that repeat `fill`."""
    hashed, block = hashlib.new(algorithm, usedforsecurity=False), fill * _CHUNK
    for start in range(0, size, len(block)):
        hashed.update(block[: size - start])
    return hashed.hexdigest()


def flatness_by_hash(spec: TensorSpec, digest: str, algorithm: str) -> Flatness | None:
    """`flatness` from a hash alone, for a tensor that stays on the target. It knows only the usual fills."""
    offset = bits = None
    if spec.quantization:
        offset, bits = spec.quantization.offsets[0], spec.quantization.bits
    size = spec.nbytes
    for fill, kind in _usual_fills(spec.dtype, offset, bits).items():
        if _hash_of_fill(fill, size, algorithm) == digest:
            return kind
    return None
