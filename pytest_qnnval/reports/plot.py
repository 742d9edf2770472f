"""Axes and marks in pixels, for the template to draw as SVG. A plotting library would outweigh the whole report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

WIDTH, HEIGHT = 520, 250
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 18, 22, HEIGHT - 40


class Axis:
    def __init__(self, label: str, values: Sequence[float], start: float, end: float, whole: bool = False) -> None:
        self.label = label
        low, high = min(values), max(values)
        margin = (high - low) * 0.06 or abs(high) * 0.05 or 1
        self._low, self._high, self._start, self._end = low - margin, high + margin, start, end
        rough = (self._high - self._low) / 6
        power = 10 ** math.floor(math.log10(rough))
        step = max(next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough), whole)
        numbers = range(math.ceil(self._low / step), math.floor(self._high / step) + 1)
        digits = max(0, -math.floor(math.log10(step)))
        self.ticks = [(self(n * step), f"{n * step:,.{digits}f}") for n in numbers if n >= 0 or low < 0]

    def __call__(self, value: float) -> float:
        return round(self._start + (value - self._low) / (self._high - self._low) * (self._end - self._start), 1)


@dataclass
class Mark:
    style: str
    path: str
    legend: str = ""


@dataclass
class Plot:
    title: str
    x: Axis
    y: Axis
    marks: list[Mark] = field(default_factory=list)
    labels: list[tuple[float, float, str]] = field(default_factory=list)

    @classmethod
    def around(
        cls, title: str, x: tuple[str, Sequence[float]], y: tuple[str, Sequence[float]], whole_x: bool = False
    ) -> "Plot":
        return cls(title, Axis(*x, LEFT, RIGHT, whole_x), Axis(*y, BOTTOM, TOP))

    def dots(self, style: str, legend: str, points: Sequence[tuple[float, float]]) -> None:
        """One path, with one dot for each pixel that has any, so that its size does not grow with the data."""
        if pixels := dict.fromkeys((round(self.x(x)), round(self.y(y))) for x, y in points):
            self.marks.append(Mark(f"dots {style}", "".join(f"M{x} {y}h0" for x, y in pixels), legend))

    def line(self, style: str, legend: str, points: Sequence[tuple[float, float]]) -> None:
        self.marks.append(Mark(style, "M" + "L".join(f"{self.x(x)} {self.y(y)}" for x, y in points), legend))

    def label(self, x: float, y: float, text: str) -> None:
        self.labels.append((self.x(x), self.y(y) - 8, text))
