"""Tensor descriptions, converting between their bytes and NumPy arrays, and respelling their names."""

import hashlib
import math
import re
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Quantization(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a tensor's integers stand for real values.

    real = scale * (stored + offset), with one pair per index of `axis` if there is one.
    """

    scales: tuple[float, ...]
    offsets: tuple[int, ...]
    axis: int | None = None
    bits: int | None = None

    def __str__(self) -> str:
        first = f"scale {self.scales[0]:.9g}, offset {self.offsets[0]}"
        if self.bits:
            first += f", {self.bits} bits"
        if self.axis is None:
            return first
        fingerprint = hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:8]
        return f"{len(self.scales)} scales along axis {self.axis} (first {first}; set {fingerprint})"


class TensorSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    """The name, type, shape and quantization of one of a graph's tensors."""

    name: str
    dtype: str
    """A kind (int, uint, float, bfloat, sfixed, ufixed, bool) and its bits, such as ufixed8."""
    shape: tuple[int, ...]
    quantization: Quantization | None = None
    id: int = 0

    @property
    def kind(self) -> str:
        """The type without its bits, such as ufixed."""
        return self.dtype.rstrip("0123456789")

    @property
    def bits(self) -> int:
        return int(self.dtype[len(self.kind) :])

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The number of bytes, with sub-byte elements packed."""
        return (self.size * self.bits + 7) // 8

    @property
    def is_float(self) -> bool:
        return "float" in self.kind

    @property
    def is_signed(self) -> bool:
        return self.kind in ("int", "sfixed")

    @property
    def storage(self) -> np.dtype[Any]:
        """The NumPy type of one element. Sub-byte types take a byte each, and bfloat16 is its bit pattern."""
        if self.kind == "float":
            letter = "f"
        elif self.is_signed:
            letter = "i"
        else:
            letter = "u"
        return np.dtype(f"<{letter}{max(1, self.bits // 8)}")

    @property
    def integer_range(self) -> tuple[int, int]:
        """The lowest and the highest stored integer. A quantization may use fewer bits than the type has."""
        if self.kind == "bool":
            return 0, 1
        bits = self.quantization.bits if self.quantization and self.quantization.bits else self.bits
        if self.is_signed:
            half = 1 << (bits - 1)
            return -half, half - 1
        return 0, (1 << bits) - 1

    def describe(self) -> str:
        """The type, shape and quantization, for a message."""
        text = f"{self.dtype} {list(self.shape)}"
        return f"{text}, {self.quantization}" if self.quantization else text

    def disagreement(self, other: "TensorSpec") -> str | None:
        """Why the bytes of two tensors cannot mean the same, if so."""
        if self.dtype != other.dtype:
            return f"data type {other.dtype}, expected {self.dtype}"
        if self.shape != other.shape:
            return f"shape {list(other.shape)}, expected {list(self.shape)}"
        if self.quantization != other.quantization:
            return f"quantization {other.quantization}, expected {self.quantization}"
        return None


def unpack(spec: TensorSpec, data: Any) -> Array:
    """The flat elements in a buffer. Sub-byte elements are packed from the low bits up."""
    if spec.bits >= 8:
        return np.frombuffer(data, spec.storage)
    # Each element is shifted to the top of a byte of its own and back down, which also extends its sign.
    shifts = np.arange(8 - spec.bits, -1, -spec.bits, dtype=np.uint8)
    raised = np.frombuffer(data, np.uint8)[:, None] << shifts
    return np.ravel(raised.view(spec.storage) >> (8 - spec.bits))[: spec.size]


def to_array(spec: TensorSpec, data: Any) -> Array:
    """The elements in a buffer, in the tensor's shape."""
    return unpack(spec, data).reshape(spec.shape)


def pack(spec: TensorSpec, elements: Array) -> bytes:
    """The bytes of a tensor with these stored elements. It is the reverse of `unpack`."""
    flat = np.ascontiguousarray(elements, spec.storage).ravel()
    if spec.bits >= 8:
        return flat.tobytes()
    per_byte = 8 // spec.bits
    low_bits = flat.view(np.uint8) & ((1 << spec.bits) - 1)
    by_byte = np.pad(low_bits, (0, -flat.size % per_byte)).reshape(-1, per_byte)
    shifts = np.arange(0, 8, spec.bits, dtype=np.uint8)
    return bytes(np.bitwise_or.reduce(by_byte << shifts, axis=1).tobytes())


def converter_name(name: str) -> str:
    """What the ONNX converter makes of a tensor's name."""
    respelt = re.sub(rb"\W", b"_", name.encode()).decode()
    return f"_{respelt}" if respelt[:1].isdigit() else respelt


def file_name(name: str) -> str:
    """A tensor's or test's name as one harmless path component. Different names give different components."""
    encodable = name.encode(errors="replace").decode()
    quoted = re.sub(r'[%/\\:*?"<>|\x00-\x1f]|^\.', lambda match: f"%{ord(match[0]):02X}", encodable)
    if len(quoted.encode()) > 200 or not quoted:
        return f"{quoted[:40]}%{hashlib.sha256(quoted.encode()).hexdigest()[:16]}"
    return quoted
