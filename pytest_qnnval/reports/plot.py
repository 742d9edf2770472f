"""Axes and marks in pixels, for the template to draw as SVG. A plotting library would outweigh the whole report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

WIDTH, HEIGHT = 520, 250
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 18, 22, HEIGHT - 40


class Span(NamedTuple):
    """An axis's label, and the values that have to fit on it."""

    label: str
    values: Sequence[float]


class Axis:
    """One axis from the pixel `start` to the pixel `end`. Calling it turns a value into a pixel."""

    def __init__(self, span: Span, start: float, end: float, whole: bool = False) -> None:
        self.label = span.label
        low, high = min(span.values), max(span.values)
        margin = (high - low) * 0.06
        if not margin:  # all values are the same
            margin = abs(high) * 0.05 or 1
        self._low, self._high = low - margin, high + margin
        self._start, self._end = start, end
        self.ticks = self._ticks(whole, has_negatives=low < 0)

    def __call__(self, value: float) -> float:
        share = (value - self._low) / (self._high - self._low)
        return round(self._start + share * (self._end - self._start), 1)

    def _ticks(self, whole: bool, has_negatives: bool) -> list[tuple[float, str]]:
        """The pixel and text of about six ticks at round numbers, which are integers if `whole`."""
        rough = (self._high - self._low) / 6
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        if whole:
            step = max(step, 1)
        first, last = math.ceil(self._low / step), math.floor(self._high / step)
        if not has_negatives:
            first = max(first, 0)
        digits = max(0, -math.floor(math.log10(step)))
        values = [number * step for number in range(first, last + 1)]
        return [(self(value), f"{value:,.{digits}f}") for value in values]


@dataclass
class Mark:
    """A line or a set of dots, as an SVG path with its CSS classes and its words in the legend."""

    style: str
    path: str
    legend: str = ""


@dataclass
class Plot:
    """One plot: its axes, the marks on it, and labels at pixels."""

    title: str
    x: Axis
    y: Axis
    marks: list[Mark] = field(default_factory=list)
    labels: list[tuple[float, float, str]] = field(default_factory=list)

    @classmethod
    def around(cls, title: str, x: Span, y: Span, whole_x: bool = False) -> "Plot":
        """An empty plot that fits these values. With `whole_x`, its x axis has ticks only at integers."""
        return cls(title, Axis(x, LEFT, RIGHT, whole_x), Axis(y, BOTTOM, TOP))

    def dots(self, style: str, legend: str, points: Sequence[tuple[float, float]]) -> None:
        """Draw a dot at each point. A pixel gets only one, so that the path does not grow with the data."""
        pixels = dict.fromkeys((round(self.x(x)), round(self.y(y))) for x, y in points)
        if pixels:
            self.marks.append(Mark(f"dots {style}", "".join(f"M{x} {y}h0" for x, y in pixels), legend))

    def line(self, style: str, legend: str, points: Sequence[tuple[float, float]]) -> None:
        """Draw a line through the points."""
        self.marks.append(Mark(style, "M" + "L".join(f"{self.x(x)} {self.y(y)}" for x, y in points), legend))

    def label(self, x: float, y: float, text: str) -> None:
        """Write a text just above a point."""
        self.labels.append((self.x(x), self.y(y) - 8, text))
