"""How a tensor's axes are ordered in a binary, as far as its shape there and in the reference can tell."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..artifacts.tensors import Array

Shape = Sequence[int | None]
"""None stands for an open axis."""

_NAMES = {3: ("NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


@dataclass(frozen=True)
class Layout:
    """How a binary orders a tensor's axes: as the reference does, or transposed by `order`."""

    order: tuple[int, ...] | None = None

    def __str__(self) -> str:
        if self.order is None:
            return "in the reference's layout"
        first, last = _NAMES[len(self.order)]
        ours, theirs = (last, first) if self.order[-1] == 1 else (first, last)
        return f"{ours} in the binary and {theirs} in the reference"

    def to_binary(self, values: Array, shape: tuple[int, ...]) -> Array:
        """The reference's values in the binary's layout and `shape`."""
        if self.order:
            values = values.transpose(self.order)
        return values.reshape(shape)

    def to_reference(self, values: Array, shape: Shape | None) -> Array:
        """The binary's values in the reference's layout and `shape`."""
        if self.order:
            return values.transpose(np.argsort(self.order))
        if shape is None or _fits(shape, values.shape):
            return values
        if _lacks_leading_axes(shape, values.shape):
            return values.reshape((1,) * (len(shape) - values.ndim) + values.shape)
        return values.reshape([size or -1 for size in shape])


def channels_last(rank: int) -> Layout:
    """The layout of a binary that has moved the reference's second axis to the end."""
    return Layout((0, *range(2, rank), 1))


def _fits(theirs: Shape, ours: Sequence[int]) -> bool:
    return len(theirs) == len(ours) and all(size in (None, own) for size, own in zip(theirs, ours, strict=True))


def _lacks_leading_axes(theirs: Shape, ours: Sequence[int]) -> bool:
    """Whether `ours` is `theirs` without leading axes that can have one element, as the converter leaves a bias."""
    extra = len(theirs) - len(ours)
    return extra > 0 and _fits(theirs, [1] * extra + list(ours))


def possible_layouts(theirs: Shape | None, ours: tuple[int, ...]) -> list[Layout]:
    """The layouts that fit the reference's shape `theirs` and the binary's `ours`, with the unchanged one first.

    Of several that put the elements in the same order, only the first is given.
    """
    if theirs is None:
        return [Layout()]
    rank = len(ours)

    def element_order(axes: Iterable[int]) -> tuple[int, ...]:
        return tuple(int(axis) for axis in axes if ours[axis] > 1)

    found: dict[tuple[int, ...], Layout] = {}
    if _fits(theirs, ours):
        found[element_order(range(rank))] = Layout()
    if len(theirs) == rank and rank in _NAMES:
        channels_first = Layout((0, rank - 1, *range(1, rank - 1)))
        for layout in (channels_last(rank), channels_first):
            assert layout.order
            if _fits([theirs[axis] for axis in layout.order], ours):
                found.setdefault(element_order(np.argsort(layout.order)), layout)
    if not found and (_squeezed(theirs) == _squeezed(ours) or _lacks_leading_axes(theirs, ours)):
        return [Layout()]  # only axes of one element differ, as when a scalar becomes [1]
    return list(found.values())


def _squeezed(shape: Shape) -> list[int | None]:
    return [size for size in shape if size != 1]
