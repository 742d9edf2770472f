"""The numbers of one test in one run that are worth following over time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from ..record import Entry
from ..results import BinaryFacts, Closeness, Footprint, Latency, Metric, Result

Worse = Literal["higher", "lower", "either"]


@dataclass(frozen=True)
class Figure:
    """What a number is. Only numbers of equal figures are compared."""

    name: str
    unit: str
    basis: str
    """How it was come by, such as "measured" or "estimated", with the conditions that bear on it."""
    subject: str
    """The model, and its graph if it has several."""
    worse: Worse = field(default="higher", compare=False)
    """A metric stays the same figure when its limits change."""
    is_noisy: bool = False


@dataclass(frozen=True)
class Value:
    """One number of one result."""

    figure: Figure
    value: float
    result: Result
    lower: float | None = None
    upper: float | None = None


def _subject(binary: BinaryFacts | None) -> str:
    if binary is None:
        return ""
    return f"{binary.model}, graph {binary.graph}" if binary.graphs else binary.model


def _conditions(result: Latency, is_emulated: bool) -> str:
    words = ["emulator time" if is_emulated else "measured", f"timer {result.timer}"]
    if result.setup:
        words.append(f"runner {result.setup.runner}")
    if result.setup and result.setup.perf_profile:
        words.append(f"profile {result.setup.perf_profile}")
    if result.soak_s:
        words.append(f"after a soak of {result.soak_s:g} s")
    if result.background:
        words.append(f"beside {result.background}")
    return ", ".join(words)


def _of_latency(result: Latency, is_emulated: bool) -> Iterator[Value]:
    subject = _subject(result.binary)
    if result.source == "estimated":
        estimate = result.binary.estimate if result.binary else None
        if estimate and estimate.cycles:  # and not its time, whose clock is not the same at every P
            yield Value(Figure("latency", "cycles", "estimated by the compiler", subject), estimate.cycles, result)
        return
    for budget in result.budgets:
        if budget.name in ("median", "p99") and budget.observed is not None:
            figure = Figure(f"{budget.name} latency", "ms", _conditions(result, is_emulated), subject, is_noisy=True)
            yield Value(figure, budget.observed, result, budget.lower, budget.upper)


def _of_closeness(result: Closeness) -> Iterator[Value]:
    if result.ranking:
        name = "lowest SQNR of a layer alone" if result.alone else "lowest SQNR"
        reference = result.reference.partition(" on ")[0]
        figure = Figure(name, "dB", f"against {reference}", _subject(result.binary), worse="lower")
        yield Value(figure, result.ranking[0].distance.sqnr_db, result)


def _of_metric(result: Metric) -> Iterator[Value]:
    worse: Worse = "either"
    if result.at_most is None and result.at_least is not None:
        worse = "lower"
    elif result.at_least is None and result.at_most is not None:
        worse = "higher"
    if result.value is not None:
        subject = result.binary.model if result.binary else ""
        yield Value(Figure(result.name, "", "a metric of the test", subject, worse), result.value, result)


def _of_sizes(result: Result) -> Iterator[Value]:
    assert result.binary
    sizes = result.sizes if isinstance(result, Footprint) else result.binary.sizes
    if sizes and sizes.memory_mb is not None:
        yield Value(Figure("memory", "MB", "stated by the binary", result.binary.model), sizes.memory_mb, result)
    if sizes and sizes.file_mb is not None:
        yield Value(Figure("file size", "MB", "on disk", result.binary.model), sizes.file_mb, result)


def values_of(entry: Entry) -> Iterator[Value]:
    """The numbers of one test, in the order of its results. Each file's sizes come once."""
    sized = set()
    for result in entry.results:
        if isinstance(result, Latency):
            yield from _of_latency(result, bool(entry.device.emulated))
        elif isinstance(result, Closeness):
            yield from _of_closeness(result)
        elif isinstance(result, Metric):
            yield from _of_metric(result)
        if result.binary and result.binary.file_identity not in sized:
            sized.add(result.binary.file_identity)
            yield from _of_sizes(result)
