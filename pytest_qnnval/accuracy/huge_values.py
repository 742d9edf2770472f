"""The rest of a tensor beside its huge values, such as a mask, which would carry its SQNR and cosine alone.

A sound tensor of wide range has small values too, and their error can be as large as that of the large ones. So a
rest is set apart only if it is a population of its own, and it can fail only if nothing else explains its error.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from ..artifacts.tensors import Array, TensorSpec
from .bands import END, PER_OCTAVE, Bands, Sums, band_of, start_of

_HUGE = 50.0
_SURELY_HUGE = 1000.0
_GAP = 10.0
_UNLIKELY, _RULED_OUT = -3, -6  # chances, as powers of ten
_COUNTED_OCTAVES = 10
WRONG_DB = 20.0
_TINY = 0.01  # the device's exp, log and sigmoid are not exact in proportion down here
_FP16_ROUNDING, _FP16_SMALLEST = 2.0**-11, 2.0**-14
_BFLOAT_ROUNDING = 2.0**-8
_MARGIN = 4
_SWAMPED_SHARE = 0.05
_VALLEY_BANDS, _VALLEY_SIGMAS = 6, 3.8

Standing = Literal["sound", "drowned", "doubtful", "judged"]
"""What a rest's error amounts to.

sound: no more than its type's noise.
drowned: large for such values, but like that of the huge ones, as with coarse steps or the device's sigmoid.
doubtful: more than either, or due to a mask's steps. It may still have a harmless cause.
judged: more than either, and nothing harmless explains it.
"""


@dataclass(frozen=True)
class Rest:
    """Values of one tensor that lie far below its huge ones."""

    sums: Sums
    limit: float
    """Its expected values are smaller than this."""
    huge: float
    """How large the huge values are."""
    standing: Standing


def rests_of(spec: TensorSpec, pieces: Iterable[tuple[Array, Array]]) -> list[Rest]:
    """The rests of one tensor. Each level of a mask can set one apart.

    `pieces` are its flat real values, expected and observed.
    """
    bands = Bands()
    for expected, observed in pieces:
        bands.add(expected, observed)
    if not bands.occupied or bands.magnitude(bands.occupied[-1]) < _HUGE:
        return []
    rests = list(_below_gaps(spec, bands))
    worst = max(_below_valleys(spec, bands), key=_badness, default=None)
    return [*rests, worst] if worst else rests


def has_huge(values: Array) -> bool:
    """A quick test of whether `rests_of` could find anything."""
    return bool((np.abs(values) >= _HUGE).any())


def _badness(rest: Rest) -> tuple[bool, float]:
    return rest.standing == "doubtful", rest.sums.noise / rest.sums.signal


def _below_gaps(spec: TensorSpec, bands: Bands) -> Iterator[Rest]:
    """The rests below gaps in magnitude. Gaps cut a tensor into groups, and each but the highest is a rest."""
    edges = [0]
    for lower, upper in pairwise(bands.occupied):
        if bands.magnitude(upper) >= max(_HUGE, _GAP * bands.magnitude(lower)):
            edges.append(upper)
    edges.append(END)
    for first, end, next_end in zip(edges, edges[1:], edges[2:], strict=False):
        rest, neighbours = bands.between(first, end), bands.between(end, next_end)
        chance = _chance_of_gap(bands, first, end)
        may_be_one_population = chance > _UNLIKELY and not _is_one_level(neighbours)
        if may_be_one_population and rest.rms_error <= _leak(spec, neighbours):
            continue
        standing = _standing(spec, rest, neighbours)
        leak = _leak(spec, bands.between(end, END))
        is_certain = chance <= _RULED_OUT and neighbours.rms >= 0.99 * _SURELY_HUGE
        if standing == "doubtful" and is_certain and _is_unexplained(spec, rest, neighbours, leak):
            standing = "judged"
        yield Rest(rest, start_of(end), neighbours.rms, standing)


def _chance_of_gap(bands: Bands, first: int, end: int) -> float:
    """The chance, as a power of ten, that evenly spread values leave the gap above a rest.

    Values at or next to zero do not count, since a Relu or its like puts any number there.
    """
    top = max(band for band in bands.occupied if band < end)
    if bands.magnitude(top) < _FP16_SMALLEST:
        return 0.0
    count = bands.between(max(1, first, top - _COUNTED_OCTAVES * PER_OCTAVE), end).count
    return count * math.log10(bands.magnitude(top) / bands.magnitude(end))


def _below_valleys(spec: TensorSpec, bands: Bands) -> Iterator[Rest]:
    """Plainly wrong values below huge ones that leave no clear gap, such as a huge channel or a graded mask."""
    lowest, whole = int(band_of(np.array(1.0))), bands.between(0, END)
    for end in sorted({max(lowest, band + 1) for band in bands.occupied}):
        rest, huge = bands.between(0, end), bands.between(end, END)
        is_swamped = rest.rms > _FP16_SMALLEST and rest.signal <= _SWAMPED_SHARE * whole.signal
        if not (is_swamped and rest.is_below(WRONG_DB)):
            continue
        if not (_is_valley(bands, end) or _is_one_level(huge)):
            continue
        standing = _standing(spec, rest, huge)
        if standing != "sound":
            yield Rest(rest, start_of(end), huge.rms, standing)


def _is_valley(bands: Bands, edge: int) -> bool:
    """Whether far more values lie below an edge, and far fewer just above it, than an even spread would put there."""
    first = int(band_of(np.array(_FP16_SMALLEST)))
    below = bands.between(first, edge).count
    near = bands.between(first, edge + _VALLEY_BANDS).count
    share: float = 2.0 ** (-_VALLEY_BANDS / PER_OCTAVE)
    return below - near * share >= _VALLEY_SIGMAS * math.sqrt(near * share * (1 - share))


def _is_one_level(huge: Sums) -> bool:
    """Whether huge values are nearly equal, as those of a mask or padding are."""
    spread = 0.2 if huge.mean < 0 else 0.01  # a negative mask may have been added to scores
    return huge.count > 1 and huge.deviation <= spread * abs(huge.mean)


def _is_mask(huge: Sums) -> bool:
    return huge.mean < 0 and _is_one_level(huge)


def _rounding(spec: TensorSpec, values: Sums) -> float:
    """The error of holding such values in the tensor's type. The HTP computes wider floats in fp16."""
    if spec.quantization:
        return max(spec.quantization.scales) / 2
    if not spec.is_float:
        return 0.0
    relative = _BFLOAT_ROUNDING if spec.kind == "bfloat" else _FP16_ROUNDING
    return max(_FP16_SMALLEST, values.rms * relative)


def _leak(spec: TensorSpec, huge: Sums) -> float:
    """The error that a small value may have if it was computed as the huge ones were."""
    return _MARGIN * max(huge.rms_error, _rounding(spec, huge))


def _standing(spec: TensorSpec, rest: Sums, huge: Sums) -> Standing:
    """What a rest's error amounts to beside these huge values. Only the caller can raise it to judged."""
    if rest.rms_error > 2 * _rounding(spec, rest):
        is_noisy = huge.rms_error > _rounding(spec, huge) and not _is_mask(huge)
        return "drowned" if is_noisy and rest.rms_error <= _leak(spec, huge) else "doubtful"
    if not (spec.quantization and rest.rms > _FP16_SMALLEST and rest.is_below(WRONG_DB)):
        return "sound"
    return "doubtful" if _is_one_level(huge) else "drowned"


def _is_unexplained(spec: TensorSpec, rest: Sums, neighbours: Sums, leak: float) -> bool:
    """Whether neither tiny values nor coarse steps explain a rest's error, and it is large or beside a mask."""
    if rest.rms < _TINY or (spec.quantization and rest.rms_error <= leak):
        return False
    return _is_mask(neighbours) or rest.is_below(WRONG_DB)
