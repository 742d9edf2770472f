"""How far apart two tensors of one description are."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from ..artifacts.quantize import real_values
from ..artifacts.tensors import Array, TensorSpec, unpack
from ..wording import counted
from .bands import Sums
from .huge_values import Rest, has_huge, rests_of

_CHUNK = 1 << 20  # elements at a time, which bounds memory
SQNR_LIMIT_DB, UNBOUNDED = 300.0, 1e18  # JSON has no infinity
_FEW_ULPS = 16
_MASK_SIZE = 5e3


class Difference(msgspec.Struct, frozen=True):
    """How two tensors whose bits differ compare: in how many elements, where first, and by how much."""

    count: int
    """How many of the `size` elements differ."""
    size: int
    element: tuple[int, ...]
    """The first element that differs."""
    expected: str
    observed: str
    largest: int
    unit: str
    """Steps for integer and quantized types, ulps for floats."""
    sqnr_db: float
    """This and the cosine are those of the rest beside a mask or other huge values, if that is worse."""
    cosine: float
    fp16_steps: float | None = None
    """For floats, the largest error in fp16's spacing at that value, or at the tensor's RMS for smaller values."""

    @property
    def extent(self) -> str:
        """The largest error in words. A tiny error across zero is billions of ulps, so many are not quoted."""
        if self.fp16_steps is None or self.largest <= _FEW_ULPS:
            return counted(self.largest, self.unit)
        if self.fp16_steps >= UNBOUNDED:
            return "NaN or infinity"
        decimals = 2 if self.fp16_steps < 100 else 0
        return f"{self.fp16_steps:,.{decimals}f} fp16 steps"


class Similarity:
    """SQNR and cosine of real values that arrive in pieces. A NaN or infinity on one side only makes both the worst."""

    def __init__(self) -> None:
        self._signal = self._noise = self._product = self._energy = 0.0

    @classmethod
    def of(cls, sums: Sums) -> "Similarity":
        similarity = cls()
        similarity._signal, similarity._noise = sums.signal, sums.noise
        similarity._product, similarity._energy = sums.product, sums.energy
        return similarity

    def add(self, expected: Array, observed: Array) -> None:
        agree = (expected == observed) | (np.isnan(expected) & np.isnan(observed))
        kept = np.isfinite(expected) | ~agree
        expected, observed = expected[kept], observed[kept]
        with np.errstate(all="ignore"):
            self._signal += float(np.sum(expected**2))
            self._energy += float(np.sum(observed**2))
            self._product += float(np.sum(expected * observed))
            self._noise += float(np.sum((expected - observed) ** 2))

    @property
    def sqnr_db(self) -> float:
        if self._noise == 0:
            return SQNR_LIMIT_DB
        if not (0 < self._signal < math.inf and self._noise < math.inf):
            return -SQNR_LIMIT_DB
        return min(SQNR_LIMIT_DB, max(-SQNR_LIMIT_DB, 10 * (math.log10(self._signal) - math.log10(self._noise))))

    @property
    def cosine(self) -> float:
        if self._noise == 0:
            return 1.0
        scale = math.sqrt(self._signal) * math.sqrt(self._energy)
        if not math.isfinite(scale):
            return -1.0
        return max(-1.0, min(1.0, self._product / scale)) if scale else 0.0


def _on_a_line(spec: TensorSpec, elements: Array) -> Array:
    """Unsigned integers whose distances are steps or ulps. -0.0 lies one ulp below 0.0."""
    bits: Array = elements.view(f"<u{elements.itemsize}")
    sign = bits.dtype.type(1 << (8 * elements.itemsize - 1))
    if spec.is_float:
        return np.where(bits & sign, ~bits, bits | sign)
    return np.asarray(bits ^ sign) if spec.is_signed else bits


def _distances(spec: TensorSpec, expected: Array, observed: Array) -> Array:
    """How many steps or ulps lie between each two elements."""
    left, right = _on_a_line(spec, expected), _on_a_line(spec, observed)
    return np.asarray(np.maximum(left, right) - np.minimum(left, right))


def _show(spec: TensorSpec, elements: Array, index: int) -> str:
    """One element as text, with its bits or its real value."""
    one = elements[index : index + 1]
    real = real_values(spec, one, index)[0]
    if spec.is_float:
        bits = int(one.view(f"<u{one.itemsize}")[0])
        return f"{real:.9g} (0x{bits:0{2 * one.itemsize}x})"
    return f"{one[0]} (= {real:.6g})" if spec.quantization else str(one[0])


def _real_pieces(spec: TensorSpec, expected: Array, observed: Array) -> Iterator[tuple[Array, Array]]:
    for start in range(0, expected.size, _CHUNK):
        piece = slice(start, start + _CHUNK)
        yield real_values(spec, expected[piece], start), real_values(spec, observed[piece], start)


def _ordinary_rms(spec: TensorSpec, elements: Array) -> float:
    """The RMS of a float tensor without its huge values, which would make it as large as themselves."""
    energy, count = 0.0, 0
    for start in range(0, elements.size, _CHUNK):
        values = real_values(spec, elements[start : start + _CHUNK])
        ordinary = values[np.abs(values) < _MASK_SIZE]
        energy += float(np.sum(ordinary**2))
        count += ordinary.size
    return math.sqrt(energy / max(1, count))


def _fp16_steps(spec: TensorSpec, expected: Array, observed: Array, rests: Sequence[Rest]) -> float:
    """The largest error in steps of fp16, rounded up to a hundredth.

    A step is fp16's spacing at the expected value or, for a smaller one, at the RMS of the tensor or of its rest.
    """
    rms = _ordinary_rms(spec, expected)
    largest = 0.0
    for left, right in _real_pieces(spec, expected, observed):
        differs = (left != right) & ~(np.isnan(left) & np.isnan(right))
        sizes = np.abs(left[differs])
        floors = np.full(sizes.shape, rms)
        for rest in rests:
            floors = np.where(sizes < rest.limit, np.minimum(floors, rest.sums.rms), floors)
        floors = np.maximum(floors, float(np.finfo(np.float16).smallest_normal))
        with np.errstate(all="ignore"):
            spacing = 2.0 ** (np.floor(np.log2(np.maximum(sizes, floors))) - 10)
            steps = np.nan_to_num(np.abs(left[differs] - right[differs]) / spacing, nan=UNBOUNDED)
        largest = max(largest, float(steps.max(initial=0)))
    return math.ceil(min(largest, UNBOUNDED) * 100) / 100


def measure_difference(spec: TensorSpec, expected_bytes: Any, observed_bytes: Any) -> Difference | None:
    """Measure how two raw tensors of one spec differ. None if every element has the same bits."""
    expected, observed = unpack(spec, expected_bytes), unpack(spec, observed_bytes)
    count, largest, first = 0, 0, None
    similarity, holds_huge = Similarity(), False
    for start in range(0, expected.size, _CHUNK):
        left, right = expected[start : start + _CHUNK], observed[start : start + _CHUNK]
        distances = _distances(spec, left, right)
        count += int(np.count_nonzero(distances))
        largest = max(largest, int(distances.max()))
        if first is None and count:
            first = start + int(np.argmax(distances != 0))
        wanted = real_values(spec, left, start)
        similarity.add(wanted, real_values(spec, right, start))
        holds_huge |= has_huge(wanted)
    if first is None:
        return None
    rests = rests_of(spec, _real_pieces(spec, expected, observed)) if holds_huge else []
    # A waiver has no way to warn, so every rest counts. Only a quantized one may move by a step, as any value may.
    harmless = ("sound", "drowned") if spec.quantization and largest <= 1 else ("sound",)
    parts = [similarity, *(Similarity.of(rest.sums) for rest in rests if rest.standing not in harmless)]
    element = np.unravel_index(first, spec.shape) if spec.shape else ()
    return Difference(
        count=count,
        size=expected.size,
        element=tuple(int(index) for index in element),
        expected=_show(spec, expected, first),
        observed=_show(spec, observed, first),
        largest=largest,
        unit="ulp" if spec.is_float else "step",
        sqnr_db=min(part.sqnr_db for part in parts),
        cosine=min(part.cosine for part in parts),
        fp16_steps=_fp16_steps(spec, expected, observed, rests) if spec.is_float else None,
    )
