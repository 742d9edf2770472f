"""How a tensor's axes are ordered in a binary, as far as its shape there and in the reference can tell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..artifacts.tensors import Array

Shape = Sequence[int | None]
"""None stands for an open axis."""

_NAMES = {3: ("NCW", "NWC"), 4: ("NCHW", "NHWC"), 5: ("NCDHW", "NDHWC")}


@dataclass(frozen=True)
class Layout:
    """The binary's tensor is the reference's, transposed by `order`."""

    order: tuple[int, ...] | None = None

    def __str__(self) -> str:
        if self.order is None:
            return "in the reference's layout"
        first, last = _NAMES[len(self.order)]
        ours, theirs = (last, first) if self.order[-1] == 1 else (first, last)
        return f"{ours} in the binary and {theirs} in the reference"

    def to_binary(self, values: Array, shape: tuple[int, ...]) -> Array:
        return (values.transpose(self.order) if self.order else values).reshape(shape)

    def to_reference(self, values: Array, shape: Shape | None) -> Array:
        if self.order:
            return values.transpose(np.argsort(self.order))
        return values if shape is None or _fits(shape, values.shape) else values.reshape([n or -1 for n in shape])


def channels_last(rank: int) -> Layout:
    return Layout((0, *range(2, rank), 1))


def _fits(theirs: Shape, ours: Sequence[int]) -> bool:
    return len(theirs) == len(ours) and all(size in (None, own) for size, own in zip(theirs, ours, strict=True))


def possible_layouts(theirs: Shape | None, ours: tuple[int, ...]) -> list[Layout]:
    """Those that fit the two shapes and put the elements in different orders, with the unchanged one first."""
    rank, found = len(ours), dict[tuple[int, ...], Layout]()
    if theirs is None or _fits(theirs, ours):
        found[tuple(axis for axis in range(rank) if ours[axis] > 1)] = Layout()
    if theirs is not None and len(theirs) == rank and rank in _NAMES:
        for layout in (channels_last(rank), Layout((0, rank - 1, *range(1, rank - 1)))):
            assert layout.order
            if _fits([theirs[axis] for axis in layout.order], ours):
                found.setdefault(tuple(int(axis) for axis in np.argsort(layout.order) if ours[axis] > 1), layout)
    if not found and theirs is not None and [n for n in theirs if n != 1] == [n for n in ours if n != 1]:
        return [Layout()]  # only axes of one element differ, as when a scalar becomes [1]
    return list(found.values())
