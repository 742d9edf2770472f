"""Converting between a binary's tensors and the service's arrays, whose outputs are dequantized and may be renamed."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ...artifacts.quantize import quantize, real_values
from ...artifacts.tensors import Array, TensorSpec, converter_name, pack, to_array
from ...wording import some

_TYPES = {"float16", "float32", "bool8", "int8", "int16", "int32", "int64", "uint8", "uint16"}
_TYPES |= {"sfixed8", "sfixed16", "ufixed8", "ufixed16"}
_WHOLE_IN_FLOAT32 = 2**24


class Unrecoverable(Exception):
    """What the device computed cannot be told from what the service gave."""


def is_supported(spec: TensorSpec) -> bool:
    """Whether the service has a type for this tensor."""
    return spec.dtype in _TYPES


def as_input(spec: TensorSpec, data: bytes) -> Array:
    """A native input file's bytes as the array that the service takes."""
    array = to_array(spec, data)
    return array.view(bool) if spec.kind == "bool" else array


def _squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def matched(specs: Sequence[TensorSpec], given: Mapping[str, Sequence[Array]]) -> dict[str, str]:
    """The service's name for each output. A position counts only where shapes can confirm it."""
    for spell in (str, converter_name):
        if sorted(given) == sorted(spell(spec.name) for spec in specs):
            return {spec.name: spell(spec.name) for spec in specs}
    numbered = [f"output_{place}" for place in range(len(specs))]
    is_distinct = len({_squeezed(spec.shape) for spec in specs}) == len(specs)
    if set(given) == set(numbered) and is_distinct:
        return {spec.name: name for spec, name in zip(specs, numbered, strict=True)}
    is_numbered = len(given) == len(specs) and all(re.fullmatch(r"output_\d+", name) for name in given)
    if is_numbered:
        raise Unrecoverable(
            "its outputs are numbered and not named, and some have the same shape, so they cannot be told apart"
        )
    expected = some(spec.name for spec in specs)
    raise Unrecoverable(f"it gave the outputs {some(given) or 'none'}, and the binary has {expected}")


def _is_one_to_one(spec: TensorSpec) -> bool:
    """Whether float32 keeps all of a tensor's quantization steps apart."""
    assert spec.quantization
    reach = max(map(abs, spec.quantization.offsets)) + 2**spec.bits
    return 4 * reach < _WHOLE_IN_FLOAT32 and min(spec.quantization.scales) >= float(np.finfo(np.float32).tiny)


def recovered(spec: TensorSpec, array: Array) -> bytes:
    """The bytes that the device wrote, provided that they, and no others, give exactly this array."""
    if _squeezed(array.shape) != _squeezed(spec.shape):
        raise Unrecoverable(f"{spec.name!r} has the shape {list(array.shape)}, and the binary's is {list(spec.shape)}")
    flat = array.ravel()
    if flat.dtype == spec.storage or (spec.kind == "bool" and flat.dtype == bool):
        return pack(spec, flat)
    if flat.dtype != np.float32 or (spec.quantization and not _is_one_to_one(spec)):
        raise Unrecoverable(f"{spec.name!r} came as {flat.dtype}, from which {spec.describe()} cannot be recovered")
    with np.errstate(all="ignore"):
        if spec.quantization:
            stored = quantize(spec, np.nan_to_num(flat))
            again = real_values(spec, stored).astype(np.float32)
        else:
            stored = flat.astype(spec.storage)
            again = stored.astype(np.float32)
    if spec.is_float:  # by bits, so that NaNs and the sign of zero count
        wrong = again.view(np.uint32) != flat.view(np.uint32)
    elif spec.quantization:
        wrong = again != flat
    else:  # a large integer may have been rounded on its way into float32
        wrong = (again != flat) | (np.abs(flat) >= _WHOLE_IN_FLOAT32)
    if wrong.any():
        grid = "quantization grid" if spec.quantization else "exact values"
        raise Unrecoverable(
            f"{spec.name!r} holds {flat[wrong][0]:.9g}, which is off the {grid} of {spec.describe()}, so the bytes "
            "that the device wrote cannot be recovered"
        )
    return pack(spec, stored)
