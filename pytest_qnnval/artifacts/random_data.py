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


def _words(name: str) -> list[str]:
    """The words of a name in snake_case or camelCase, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]


def _is_named_as_index(name: str) -> bool:
    return any(_INDEX_WORDS.fullmatch(word) for word in _words(name))


def _integer_span(spec: TensorSpec, use: InputUse | None) -> tuple[int, int] | None:
    """The lowest and highest value to draw for an integer tensor, or None if it keeps its plain data."""
    if spec.kind not in ("int", "uint") or spec.size == 1:
        return None
    if _is_named_as_index(spec.name) or (use and use.is_index):
        return None
    low, high = spec.integer_range
    if use and use.quantized_to:
        lowest_kept, highest_kept = use.quantized_to
        return max(low, math.ceil(lowest_kept - 1e-3)), min(high, math.floor(highest_kept + 1e-3))
    if spec.bits <= 16:
        return low, high
    if use and use.is_cast_to_float:
        return _PIXELS  # the range of a wider type would overflow fp16
    return None


def is_barely_tried(spec: TensorSpec, use: InputUse | None) -> bool:
    """Whether an integer tensor gets only 0 and 1, although it is not known to be a mask."""
    if spec.kind not in ("int", "uint") or _integer_span(spec, use):
        return False
    is_named_as_mask = "".join(_words(spec.name)).endswith(("mask", "masks"))
    return not (is_named_as_mask or (use and use.is_mask))


def spanning_bytes(spec: TensorSpec, use: InputUse | None, generator: np.random.Generator) -> bytes | None:
    """Data that spans a tensor's range, or None if plain data suits it. `use` is None where the model is not known."""
    if spec.is_float and use and use.quantized_to:
        limit = float(np.finfo(spec.storage if spec.kind == "float" else np.float32).max)
        low, high = np.clip(use.quantized_to, -limit, limit)
        return encode_array(spec, generator.uniform(low, high, spec.shape), "Random data")
    span = _integer_span(spec, use)
    if span:
        return pack(spec, generator.integers(*span, spec.shape, endpoint=True))
    return None
