"""A user's array or raw file as the exact bytes that a graph input takes, or the reason it does not fit."""

from pathlib import Path

import numpy as np

from ..errors import UsageError
from .quantize import quantize, to_bfloat16
from .tensors import Array, TensorSpec, pack

_ENOUGH_TO_TELL = 8


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def split_stack(spec: TensorSpec, array: Array, where: str) -> list[Array] | Array:
    """The one input that an array is, or the several that it stacks along its first axis."""
    if _squeezed(array.shape) == _squeezed(spec.shape) or array.shape == (spec.size,):
        return [array]
    if array.ndim > 1 and len(array) and _squeezed(array.shape[1:]) == _squeezed(spec.shape):
        return array
    message = f"{where} has shape {list(array.shape)}, but input {spec.name!r} is {spec.describe()}."
    if array.size == spec.size:
        message += " The size is right, so check the layout (NCHW or NHWC)."
    raise UsageError(message)


def encode_array(spec: TensorSpec, array: Array, where: str) -> bytes:
    """An array as the bytes of a graph input. Floats are quantized or narrowed, and integers must fit as they are.

    `where` is what errors call the array.
    """
    problem = f"{where} does not fit input {spec.name!r} ({spec.describe()})"
    if array.dtype.kind not in "fiub":
        raise UsageError(f"{problem}: it holds {array.dtype}, not numbers.")
    is_native = (array.dtype.kind, array.dtype.itemsize) == (spec.storage.kind, spec.storage.itemsize)
    if is_native and spec.is_float:
        return pack(spec, array)
    if spec.quantization and array.dtype.kind == "f":
        if np.isnan(array).any():
            raise UsageError(f"{problem}: NaN cannot be quantized.")
        return pack(spec, quantize(spec, array))
    if spec.quantization and not is_native:
        raise UsageError(
            f"{problem}: give floats, or {spec.storage} values that are already quantized, not {array.dtype}."
        )
    if spec.kind == "bfloat":
        return pack(spec, to_bfloat16(array))
    if spec.is_float:
        with np.errstate(over="ignore"):
            narrowed = array.astype(spec.storage)
        if (np.isinf(narrowed) & np.isfinite(array)).any():
            raise UsageError(f"{problem}: it has values beyond the range of {spec.dtype}.")
        return pack(spec, narrowed)
    low, high = spec.integer_range
    is_whole = array.dtype.kind != "f" or bool((array == np.floor(array)).all())
    if not (is_whole and low <= array.min().item() and array.max().item() <= high):
        raise UsageError(f"{problem}: it needs whole numbers from {low} to {high}.")
    return pack(spec, array)


def _require_likely_type(spec: TensorSpec, path: Path) -> None:
    """Refuse a raw file that evidently holds float32 where int32 would be read, or the reverse.

    Four bytes an element may be either, and each is absurd when it is read as the other.
    """
    floats = np.fromfile(path, "<f4")
    floats = floats[floats != 0]
    if not floats.size:
        return
    with np.errstate(invalid="ignore"):
        sizes = np.abs(floats)
        is_ordinary = bool(((sizes > 1e-9) & (sizes < 1e8)).all())
        holds_floats = is_ordinary and (floats.size >= _ENOUGH_TO_TELL or bool((floats == np.floor(floats)).all()))
    is_read_as_integers = spec.bits == 32 and not spec.is_float
    takes = f"input {spec.name!r} is {spec.describe()}"
    if holds_floats and is_read_as_integers:
        raise UsageError(
            f"{path} evidently holds float32, as qnn-net-run's files do by default, but {takes}. Its value "
            f"{floats[0]:g} would be read as {floats[:1].view(spec.storage)[0]:,}. "
            f"Save it as {spec.storage}, or as .npy."
        )
    holds_integers = (sizes < np.finfo(np.float32).tiny).all()  # as floats, small integers are subnormal
    if holds_integers and not is_read_as_integers:
        raise UsageError(
            f"{path} evidently holds int32, but a raw file of its size is read as float32, and {takes}. "
            f"Save it as {spec.storage}, or as .npy."
        )


def read_raw(spec: TensorSpec, path: Path) -> bytes | Array:
    """Read a headerless file: as the tensor's native bytes if it has that size, else as an array of float32."""
    size, float32_size = path.stat().st_size, 4 * spec.size
    if size == float32_size:
        _require_likely_type(spec, path)
    if size == spec.nbytes:
        return path.read_bytes()
    if size == float32_size:
        return np.fromfile(path, "<f4")
    fitting = f"{spec.nbytes:,} bytes as {spec.dtype}"
    if spec.nbytes != float32_size:
        fitting += f" or {float32_size:,} as float32"
    raise UsageError(f"{path} has {size:,} bytes, but input {spec.name!r} {list(spec.shape)} takes {fitting}.")
