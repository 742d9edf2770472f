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
    """False for a lone score, or a few counts, flags or class numbers, which a sound model often repeats."""
    return spec.size >= (2 if spec.is_float or spec.quantization else _FEWEST_INTEGERS)


def _chunks(spec: TensorSpec, data: Any) -> list[Array]:
    elements = unpack(spec, data)
    return [elements[start : start + _CHUNK] for start in range(0, elements.size, _CHUNK)]


def _finite(spec: TensorSpec, elements: Array) -> Array:
    return np.asarray(np.isfinite(real_values(spec, elements) if spec.kind == "bfloat" else elements))


def has_non_finite(spec: TensorSpec, data: Any) -> bool:
    return spec.is_float and not all(_finite(spec, chunk).all() for chunk in _chunks(spec, data))


def flatness(spec: TensorSpec, data: Any) -> Flatness | None:
    """None for a tensor with at least two values, one of them finite."""
    chunks = _chunks(spec, data)
    if chunks and spec.is_float and not any(_finite(spec, chunk).any() for chunk in chunks):
        return "not finite"
    return "constant" if all((chunk == chunks[0][0]).all() for chunk in chunks) else None


@functools.lru_cache(maxsize=4096)
def _usual_fills(dtype: str, offset: int | None, bits: int | None) -> dict[bytes, Flatness]:
    """The repeating bytes of a tensor that was never written, is saturated, or has overflowed.

    `offset` and `bits` are its quantization's. Thousands of outputs share a few such encodings.
    """
    spec = TensorSpec("", dtype, (), None if offset is None else Quantization((1.0,), (offset,), bits=bits))
    if spec.is_float:
        sign, width = 1 << spec.bits - 1, spec.bits // 8
        patterns = (each | signed for each in _NOT_FINITE_BITS.get(spec.dtype, ()) for signed in (0, sign))
        fills: dict[bytes, Flatness] = {each.to_bytes(width, "little"): "not finite" for each in patterns}
        one = b"\x80\x3f" if spec.kind == "bfloat" else pack(spec, np.ones(1))
        return {**fills, bytes(width): "constant", sign.to_bytes(width, "little"): "constant", one: "constant"}
    low, high = spec.integer_range
    values = {0, low, high, -spec.quantization.offsets[0] if spec.quantization else 1}
    per_byte = max(1, 8 // spec.bits)
    return {pack(spec, np.full(per_byte, value, spec.storage)): "constant" for value in values if low <= value <= high}


@functools.lru_cache(maxsize=1024)
def _hash_of_fill(fill: bytes, size: int, algorithm: str) -> str:
    hashed, block = hashlib.new(algorithm, usedforsecurity=False), fill * _CHUNK
    for start in range(0, size, len(block)):
        hashed.update(block[: size - start])
    return hashed.hexdigest()


def flatness_by_hash(spec: TensorSpec, digest: str, algorithm: str) -> Flatness | None:
    """For a tensor that stays on the target. It knows only the usual fills."""
    encoding = (spec.quantization.offsets[0], spec.quantization.bits) if spec.quantization else (None, None)
    fills, size = _usual_fills(spec.dtype, *encoding).items(), spec.nbytes
    return next((kind for fill, kind in fills if _hash_of_fill(fill, size, algorithm) == digest), None)
