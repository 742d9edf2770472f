"""Reading the `.encodings` file in which AIMET, Qualcomm's quantizer, says how to quantize a float model."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from ..errors import UsageError
from ..host.files import read_text

LIMIT_MB = 1024
_BITS = (4, 8, 16, 32)
_BLOCK_KEYS = ("block_size", "per_block_int_scale")


@dataclass(frozen=True)
class Grid:
    """The integers in which a tensor is stored. A real value is `scale * (integer - zero_point)`."""

    bits: int
    is_signed: bool
    scales: tuple[float, ...]
    """One for the tensor, or one for each channel."""
    zero_points: tuple[int, ...]
    axis: int | None = None
    """The axis of the channels. Files before version 2 leave it to the op that reads the tensor."""

    @property
    def lowest(self) -> int:
        return -(1 << (self.bits - 1)) if self.is_signed else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    @property
    def type_name(self) -> str:
        return f"int{self.bits}" if self.is_signed else f"uint{self.bits}"

    def signed(self) -> "Grid":
        """The same real values as those of an unsigned grid, in signed integers."""
        half = 1 << (self.bits - 1)
        return replace(self, is_signed=True, zero_points=tuple(point - half for point in self.zero_points))


Encodings = dict[str, Grid | None]
"""Each tensor's grid, by its name. None stands for fp16."""


class _Version(msgspec.Struct):
    """The one field that files of all versions have."""

    version: str


class _FileV0(msgspec.Struct):
    """A file of version 0.6.1, which has its entries by tensor name."""

    activation_encodings: dict[str, Any]
    param_encodings: dict[str, Any]


class _FileV1(msgspec.Struct):
    """A file of version 1.0.0, which has lists of named entries."""

    activation_encodings: list[dict[str, Any]]
    param_encodings: list[dict[str, Any]]


class _FileV2(msgspec.Struct):
    """A file of version 2, which does not tell parameters from activations."""

    encodings: list[dict[str, Any]]


class _ChannelV0(msgspec.Struct):
    """One channel of an entry of version 0.6.1."""

    bitwidth: int
    dtype: Literal["int", "float"] = "int"
    is_symmetric: Literal["True", "False"] | bool = False
    scale: float | None = None
    offset: float | None = None


class _EntryV1(msgspec.Struct):
    """One tensor's encoding in version 1.0.0."""

    bw: int
    dtype: Literal["INT", "FLOAT"]
    enc_type: Literal["PER_TENSOR", "PER_CHANNEL"]
    is_sym: bool = False
    scale: list[float] = []
    offset: list[float] = []
    zero_point_shift: list[float] = []


class _EntryV2(msgspec.Struct):
    """One tensor's encoding in version 2."""

    output_dtype: str
    y_scale: float | list[float]
    y_zero_point: float | list[float] | None = None
    axis: int | None = None


def _grid(bits: int, is_signed: bool, scales: list[float], zero_points: list[float], axis: int | None = None) -> Grid:
    """Check an encoding's numbers and make its grid. Raises `ValueError` with the reason if it cannot be built."""
    if bits not in _BITS:
        raise ValueError(f"it has {bits} bits, and only 4, 8, 16 and 32 can be built")
    if not scales or len(scales) != len(zero_points):
        raise ValueError("it needs a scale, and an offset for each scale")
    with np.errstate(over="ignore"):
        stored = np.array(scales, np.float32)
    if not np.all(np.isfinite(stored) & (stored > 0)):
        raise ValueError("a scale is not a positive float32")
    if not all(point.is_integer() for point in zero_points):
        raise ValueError("an offset is not a whole number")
    grid = Grid(bits, is_signed, tuple(stored.tolist()), tuple(map(int, zero_points)), axis)
    if min(grid.zero_points) < grid.lowest or max(grid.zero_points) > grid.highest:
        raise ValueError(f"an offset puts zero outside the range of {grid.type_name}")
    return grid


def _require_fp16(bits: int) -> None:
    if bits != 16:
        raise ValueError(f"it is a float of {bits} bits, and the HTP computes floats in fp16")


def _from_offsets(bits: int, is_signed: bool, scales: list[float], offsets: list[float]) -> Grid:
    """The grid of an entry from before version 2.

    There an offset is minus the zero point of unsigned integers, even where they are signed.
    """
    grid = _grid(bits, False, scales, [-offset for offset in offsets])
    return grid.signed() if is_signed else grid


def _from_v0(entry: Any, is_parameter: bool) -> Grid | None:
    if isinstance(entry, dict):
        raise ValueError("it is a PyTorch module's. Give NAME.encodings, and not NAME_torch.encodings")
    channels = msgspec.convert(entry, list[_ChannelV0])
    kinds = {(each.bitwidth, each.dtype, str(each.is_symmetric) == "True") for each in channels}
    if len(kinds) != 1:
        raise ValueError("it needs one or more channels of the same type")
    bits, dtype, is_symmetric = kinds.pop()
    if dtype == "float":
        _require_fp16(bits)
        return None
    scales = [each.scale for each in channels if each.scale is not None]
    offsets = [each.offset for each in channels if each.offset is not None]
    if len(scales) != len(channels):
        raise ValueError("it needs a scale for each channel")
    return _from_offsets(bits, is_symmetric and is_parameter, scales, offsets)


def _refuse_blocks(entry: dict[str, Any]) -> None:
    if any(entry.get(key) for key in _BLOCK_KEYS):
        raise ValueError("it is in blocks (blockwise or LPBQ). Quantize it per channel, or export with to_onnx_qdq")


def _from_v1(written: dict[str, Any], is_parameter: bool) -> Grid | None:
    _refuse_blocks(written)
    entry = msgspec.convert(written, _EntryV1)
    if entry.dtype == "FLOAT":
        _require_fp16(entry.bw)
        return None
    if any(entry.zero_point_shift):
        raise ValueError("it has a zero_point_shift, which integers cannot hold")
    return _from_offsets(entry.bw, entry.is_sym and is_parameter, entry.scale, entry.offset)


def _from_v2(written: dict[str, Any], is_parameter: bool) -> Grid | None:
    _refuse_blocks(written)
    if written.get("output_dtype") == "float16":
        return None
    entry = msgspec.convert(written, _EntryV2)
    integer = re.fullmatch(r"(?P<unsigned>u?)int(?P<bits>\d{1,2})", entry.output_dtype)
    if not integer:
        raise ValueError(f"its type is {entry.output_dtype!r}, and only integers and float16 can be built")
    scales = entry.y_scale if isinstance(entry.y_scale, list) else [entry.y_scale]
    zero_points = entry.y_zero_point
    if not isinstance(zero_points, list):
        zero_points = [zero_points or 0.0] * len(scales)
    return _grid(int(integer["bits"]), not integer["unsigned"], scales, zero_points, entry.axis)


_READERS = {"0.6.1": _from_v0, "1.0.0": _from_v1, "2.0.0": _from_v2, "2.1.0": _from_v2}


class _Listed(NamedTuple):
    """An entry as a file of any version lists it, before it is checked."""

    name: Any
    entry: Any
    is_parameter: bool


def _entries(text: str, version: str) -> Iterator[_Listed]:
    if version == "0.6.1":
        by_name = msgspec.json.decode(text, type=_FileV0)
        for name, entry in by_name.activation_encodings.items():
            yield _Listed(name, entry, is_parameter=False)
        for name, entry in by_name.param_encodings.items():
            yield _Listed(name, entry, is_parameter=True)
    elif version == "1.0.0":
        listed = msgspec.json.decode(text, type=_FileV1)
        for entry in listed.activation_encodings:
            yield _Listed(entry.get("name"), entry, is_parameter=False)
        for entry in listed.param_encodings:
            yield _Listed(entry.get("name"), entry, is_parameter=True)
    else:
        for entry in msgspec.json.decode(text, type=_FileV2).encodings:
            yield _Listed(entry.get("name"), entry, is_parameter=False)


def read_encodings(path: Path) -> Encodings:
    """Every encoding in a file. One that cannot be built as it is written is an error."""
    text = read_text(path, LIMIT_MB)
    try:
        version = msgspec.json.decode(text, type=_Version).version
        if version not in _READERS:
            raise UsageError(f"{path.name} has the version {version!r}, and this release reads {', '.join(_READERS)}.")
        entries = list(_entries(text, version))
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"{path.name} is not a readable file of AIMET encodings: {error}.") from None
    if not entries:
        raise UsageError(
            f"{path.name} holds no encodings. Call compute_encodings before AIMET's export or, if the whole model is "
            "meant to be fp16, give encodings=False (--no-encodings)."
        )
    encodings: Encodings = {}
    for name, entry, is_parameter in entries:
        if not (isinstance(name, str) and name):
            raise UsageError(f"An encoding in {path.name} has no name.")
        try:
            grid = _READERS[version](entry, is_parameter)
        except (ValueError, msgspec.ValidationError) as error:
            raise UsageError(f"The encoding of {name!r} cannot be used: {error}.") from None
        if encodings.setdefault(name, grid) != grid:
            raise UsageError(f"{path.name} has two different encodings of {name!r}.")
    return encodings
