"""How far apart two tensors of one description are."""

import math
from typing import Any

import msgspec
import numpy as np

from ..artifacts.quantize import real_values
from ..artifacts.tensors import Array, TensorSpec, unpack
from ..wording import counted

_CHUNK = 1 << 20  # elements at a time, which bounds memory
SQNR_LIMIT_DB, UNBOUNDED = 300.0, 1e18  # JSON has no infinity
_FEW_ULPS = 16
_MASK_SIZE = 5e3


class Difference(msgspec.Struct, frozen=True):
    count: int
    size: int
    element: tuple[int, ...]
    """The first element that differs."""
    expected: str
    observed: str
    largest: int
    unit: str
    """Steps for integer and quantized types, ulps for floats."""
    sqnr_db: float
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
        return f"{self.fp16_steps:,.{2 if self.fp16_steps < 100 else 0}f} fp16 steps"


class Similarity:
    """SQNR and cosine of real values that arrive in pieces. A NaN or infinity on one side only makes both the worst."""

    def __init__(self) -> None:
        self._signal = self._noise = self._product = self._energy = 0.0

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
    sign = bits.dtype.type(1 << 8 * elements.itemsize - 1)
    if spec.is_float:
        return np.where(bits & sign, ~bits, bits | sign)
    return np.asarray(bits ^ sign) if spec.is_signed else bits


def _show(spec: TensorSpec, elements: Array, index: int) -> str:
    one = elements[index : index + 1]
    real = real_values(spec, one, index)[0]
    if spec.is_float:
        return f"{real:.9g} ({int(one.view(f'<u{one.itemsize}')[0]):#0{2 + 2 * one.itemsize}x})"
    return f"{one[0]} (= {real:.6g})" if spec.quantization else str(one[0])


def _fp16_steps(spec: TensorSpec, expected: Array, observed: Array) -> float:
    """Rounded up to a hundredth. Masks are left out of the RMS, which they would make as large as themselves."""
    starts, energy, count, largest = range(0, expected.size, _CHUNK), 0.0, 0, 0.0
    for start in starts:
        values = real_values(spec, expected[start : start + _CHUNK])
        ordinary = values[np.abs(values) < _MASK_SIZE]
        energy, count = energy + float(np.sum(ordinary**2)), count + ordinary.size
    floor = max(math.sqrt(energy / max(1, count)), float(np.finfo(np.float16).smallest_normal))
    for start in starts:
        left, right = (real_values(spec, side[start : start + _CHUNK]) for side in (expected, observed))
        differs = (left != right) & ~(np.isnan(left) & np.isnan(right))
        with np.errstate(all="ignore"):
            spacing = 2.0 ** (np.floor(np.log2(np.maximum(np.abs(left[differs]), floor))) - 10)
            steps = np.nan_to_num(np.abs(left[differs] - right[differs]) / spacing, nan=UNBOUNDED)
        largest = max(largest, float(steps.max(initial=0)))
    return math.ceil(min(largest, UNBOUNDED) * 100) / 100


def measure_difference(spec: TensorSpec, expected_bytes: Any, observed_bytes: Any) -> Difference | None:
    """None if every element has the same bits."""
    expected, observed = unpack(spec, expected_bytes), unpack(spec, observed_bytes)
    count, largest, first = 0, 0, None
    similarity = Similarity()
    for start in range(0, expected.size, _CHUNK):
        left, right = expected[start : start + _CHUNK], observed[start : start + _CHUNK]
        a, b = _on_a_line(spec, left), _on_a_line(spec, right)
        distances = np.maximum(a, b) - np.minimum(a, b)
        count += int(np.count_nonzero(distances))
        largest = max(largest, int(distances.max()))
        if first is None and count:
            first = start + int(np.argmax(distances != 0))
        similarity.add(real_values(spec, left, start), real_values(spec, right, start))
    if first is None:
        return None
    return Difference(
        count=count,
        size=expected.size,
        element=tuple(int(index) for index in np.unravel_index(first, spec.shape)) if spec.shape else (),
        expected=_show(spec, expected, first),
        observed=_show(spec, observed, first),
        largest=largest,
        unit="ulp" if spec.is_float else "step",
        sqnr_db=similarity.sqnr_db,
        cosine=similarity.cosine,
        fp16_steps=_fp16_steps(spec, expected, observed) if spec.is_float else None,
    )
