"""The builds that a sweep is to try."""

import copy
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from ...artifacts.declarations import Model, Recipe
from ...artifacts.manifest import BuildOptions
from ...compile.options import check_options
from ...errors import UsageError
from ...records.results import Point
from ...scalars import is_integer, plain
from ..context import Context
from .arguments import read_points, read_several

MOST_BUILDS = 2000


def _read_axis(context: Context, name: str, value: Any) -> list[int] | None:
    if (listed := read_several(context, value, name)) is None:
        return None
    chip, values = context.device.chip, dict[int, None]()
    for each in map(plain, listed):
        if not is_integer(each):
            raise UsageError(f"{name} takes whole numbers, not {each!r}.")
        each = chip.vtcm_mb if (name, each) == ("vtcm_mb", 0) else each
        check_options(msgspec.structs.replace(BuildOptions(chip.model, o=3, p=0), **{name: each}), chip)
        values[each] = None
    if not values:
        raise UsageError(f"{name} is empty. Give the values to try, or leave it out.")
    return list(values)


@dataclass(frozen=True)
class Space:
    model: Model
    graph: str | None
    p: list[int]
    """Without 0, which is always tried."""
    axes: dict[str, list[int]]
    """The values of each option that is searched beside P."""

    @classmethod
    def read(cls, context: Context, model: Model, graph: str | None, p: Any, options: Mapping[str, Any]) -> "Space":
        axes = {name: values for name, value in options.items() if (values := _read_axis(context, name, value))}
        space = cls(model, graph, read_points(context, p), axes)
        if not (space.p or axes):
            raise UsageError("A sweep needs at least one non-zero P point.")
        if (count := len(space.points())) > MOST_BUILDS:
            raise UsageError(f"This sweep has {count:,} builds, and the limit is {MOST_BUILDS:,}. Try fewer values.")
        return space

    def points(self) -> list[Point]:
        """Every combination. P points exist only at O=3."""
        choices: list[dict[str, Any]] = [
            dict(zip(self.axes, each, strict=True)) for each in itertools.product(*self.axes.values())
        ]
        points = (Point(p=p, status="not checked", **choice) for choice in choices for p in (0, *self.p))
        return [point for point in points if not point.p or point.o in (None, 3)]

    def recipe(self, point: Point | None = None, layers: bool = True) -> Recipe:
        """Without a point, the baseline's."""
        if point is None or not point.options:
            return Recipe(self.model, point.p if point else 0, None, layers, self.graph)
        model = copy.copy(self.model)
        model.vtcm_mb, model.hvx_threads = point.vtcm_mb or model.vtcm_mb, point.hvx_threads or model.hvx_threads
        return Recipe(model, point.p, point.o, layers, self.graph, point.options)
