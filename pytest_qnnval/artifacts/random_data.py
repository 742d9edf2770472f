"""The data behind `"random"`."""

import math
import re

import numpy as np

from .encoding import encode_array
from .manifest import InputUse
from .tensors import TensorSpec, pack

_INDEX_WORDS = re.compile(
    r"(.*mask|len|length|seqlen|index|indices|idx|id|pos|position|token|label|offset|step|count)s?"
)
_PIXELS = (0, 255)


def plain_bytes(spec: TensorSpec, generator: np.random.Generator) -> bytes:
    """Data that follows from a tensor's type and shape alone. Stored records rest on it, so it must never change."""
    if spec.is_float:
        return encode_array(spec, generator.standard_normal(spec.shape), "Random data")
    # Only 0 and 1 are sure to be valid as an index, a mask or a length.
    low, high = spec.integer_range if "fixed" in spec.kind else (0, 1)
    return pack(spec, generator.integers(low, high, spec.shape, endpoint=True))


def _is_named_as_index(name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    return any(_INDEX_WORDS.fullmatch(word.lower()) for word in words)


def _integer_span(spec: TensorSpec, use: InputUse | None) -> tuple[int, int] | None:
    if spec.kind not in ("int", "uint") or spec.size == 1 or _is_named_as_index(spec.name) or (use and use.is_index):
        return None
    low, high = spec.integer_range
    if use and use.quantized_to:
        return max(low, math.ceil(use.quantized_to[0] - 1e-3)), min(high, math.floor(use.quantized_to[1] + 1e-3))
    if spec.bits <= 16:
        return low, high
    # The range of a wider type would overflow fp16.
    return _PIXELS if use and use.is_cast_to_float else None


def spanning_bytes(spec: TensorSpec, use: InputUse | None, generator: np.random.Generator) -> bytes | None:
    """Data that spans a tensor's range, or None if plain data suits it. `use` is None where the model is not known."""
    if spec.is_float and use and use.quantized_to:
        limit = float(np.finfo(spec.storage if spec.kind == "float" else np.float32).max)
        low, high = np.clip(use.quantized_to, -limit, limit)
        return encode_array(spec, generator.uniform(low, high, spec.shape), "Random data")
    if span := _integer_span(spec, use):
        return pack(spec, generator.integers(*span, spec.shape, endpoint=True))
    return None
