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
    """The distinct values to try for one option, each checked against the SoC. None if it is not searched."""
    listed = read_several(context, value, name)
    if listed is None:
        return None
    chip = context.device.chip
    values = []
    for number in map(plain, listed):
        if not is_integer(number):
            raise UsageError(f"{name} takes whole numbers, not {number!r}.")
        if name == "vtcm_mb" and number == 0:  # all that the SoC has
            number = chip.vtcm_mb
        options = msgspec.structs.replace(BuildOptions(chip.model, o=3, p=0), **{name: number})
        check_options(options, chip)
        values.append(number)
    if not values:
        raise UsageError(f"{name} is empty. Give the values to try, or leave it out.")
    return list(dict.fromkeys(values))


@dataclass(frozen=True)
class Space:
    """A model, with the P points and the values of other options that a sweep combines."""

    model: Model
    graph: str | None
    p: list[int]
    """The P points without 0, which is always tried."""
    axes: dict[str, list[int]]
    """The values of each option that is searched beside P."""

    @classmethod
    def read(cls, context: Context, model: Model, graph: str | None, p: Any, options: Mapping[str, Any]) -> "Space":
        """The space that a sweep's arguments describe. One that is empty or too large is refused."""
        axes = {}
        for name, written in options.items():
            values = _read_axis(context, name, written)
            if values:
                axes[name] = values
        space = cls(model, graph, read_points(context, p), axes)
        if not (space.p or axes):
            raise UsageError("A sweep needs at least one non-zero P point.")
        count = len(space.points())
        if count > MOST_BUILDS:
            raise UsageError(f"This sweep has {count:,} builds, and the limit is {MOST_BUILDS:,}. Try fewer values.")
        return space

    def points(self) -> list[Point]:
        """A new, unchecked point for every combination of P and the options."""
        points = []
        for values in itertools.product(*self.axes.values()):
            options: dict[str, Any] = dict(zip(self.axes, values, strict=True))
            points.append(Point(p=0, status="not checked", **options))
            if options.get("o", 3) == 3:  # P points exist only at O=3
                points += [Point(p=p, status="not checked", **options) for p in self.p]
        return points

    def recipe(self, point: Point | None = None, layers: bool = True) -> Recipe:
        """The recipe of a point's build or, without a point, of the baseline."""
        if point is None or not point.options:
            p = point.p if point else 0
            return Recipe(self.model, p=p, o=None, layers=layers, graph=self.graph)
        model = copy.copy(self.model)
        model.vtcm_mb = point.vtcm_mb or model.vtcm_mb
        model.hvx_threads = point.hvx_threads or model.hvx_threads
        return Recipe(model, p=point.p, o=point.o, layers=layers, graph=self.graph, variant=point.options)
