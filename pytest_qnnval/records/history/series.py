"""Reading a results folder into series: one figure of one test on one device, run after run."""

import math
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...config.sdk import short_version
from ...errors import UsageError, Verdict
from ..lookup import start_of
from ..record import FILE_NAME, Entry, read_record, read_record_as
from .figures import Figure, Value, values_of


class Circumstances(NamedTuple):
    """What could explain why a figure has moved. None is not known, and so is never a change."""

    sdk: str | None
    runtime: str | None
    model: str | None
    binary: str | None
    inputs: str | None
    board: str | None
    system: str | None


_CHANGE_WORDS = Circumstances("SDK", "runtime", "model", "binary", "inputs", "board", "board's system")
_NAMED_BY_VERSION = ("SDK", "runtime")


class Sample(msgspec.Struct):
    """A figure in one run."""

    run: str
    """The name of the run's folder."""
    started: str
    value: float
    lower: float | None
    upper: float | None
    board: str | None
    changed: tuple[str, ...]
    """What is not as it was in the sample before, such as "SDK 2.50.0 to 2.51.0" or "board"."""


@dataclass(frozen=True)
class Topic:
    """What makes two samples part of one series."""

    test: str
    device: str
    soc: str | None
    is_emulated: bool
    figure: Figure
    number: int
    """From 1, for a test that gives the same figure several times."""

    @property
    def place(self) -> str:
        """The device and its SoC, in words."""
        return f"{self.device} ({self.soc}, emulated)" if self.is_emulated else f"{self.device} ({self.soc})"

    @property
    def title(self) -> str:
        """The figure and its model, in words."""
        title = f"{self.figure.name} of {self.figure.subject}" if self.figure.subject else self.figure.name
        return title if self.number == 1 else f"{title} (#{self.number} in the test)"


@dataclass
class Series:
    """A topic's samples, oldest first."""

    topic: Topic
    samples: list[Sample] = field(default_factory=list)
    latest: Circumstances | None = None


class Visit(NamedTuple):
    """One run of a test on a device."""

    run: str
    started: str
    verdict: Verdict


@dataclass
class History:
    """All that a results folder shows."""

    runs: list[str] = field(default_factory=list)
    series: dict[Topic, Series] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    """For each record that could not be read, why."""
    latest_visits: dict[tuple[str, str], Visit] = field(default_factory=dict)
    """By test and device."""
    latest_start: str = ""


class _Start(msgspec.Struct):
    """As much of a record as puts it in order."""

    started: str
    started_ns: int | None = None
    diffed_ns: int | None = None


def _in_order(folder: Path, skipped: list[str]) -> list[Path]:
    """The records, oldest first. A copy that `qnnval diff` made is left out if its run is there too."""
    files = sorted(folder.glob(f"*/{FILE_NAME}"))
    if not files:
        raise UsageError(f"{folder} is not a results folder: none of its folders holds a {FILE_NAME}.")
    starts = {}
    for file in files:
        try:
            starts[file] = read_record_as(file, _Start)
        except UsageError as error:
            skipped.append(str(error))
    seen = {start_of(start) for start in starts.values() if not start.diffed_ns}
    runs = []
    for file, start in starts.items():
        if not (start.diffed_ns and start_of(start) in seen):
            runs.append(file)
            seen.add(start_of(start))
    return sorted(runs, key=lambda file: start_of(starts[file]))


def _circumstances(entry: Entry, value: Value) -> Circumstances:
    binary, setup = value.result.binary, value.result.setup
    return Circumstances(
        sdk=binary.sdk_build if binary else None,
        runtime=setup.runtime_build if setup else None,
        model=binary.model_sha256 if binary else None,
        binary=binary.sha256 if binary else None,
        inputs=setup.inputs_digest if setup else None,
        board=entry.device.identity,
        system=entry.device.os_build,
    )


def _changes(before: Circumstances, now: Circumstances) -> Iterator[str]:
    for word, old, new in zip(_CHANGE_WORDS, before, now, strict=True):
        if old is None or new is None or old == new:
            continue
        if word not in _NAMED_BY_VERSION:
            yield str(word)
        elif short_version(old) != short_version(new):
            yield f"{word} {short_version(old)} to {short_version(new)}"


def _told_apart(values: list[Value]) -> Iterator[Value]:
    """The values, with P in the subject of a figure that the test gives at several P points.

    Each point then has a series of its own, whatever their order.
    """
    points: dict[Figure, set[int | None]] = {}
    for value in values:
        binary = value.result.binary
        points.setdefault(value.figure, set()).add(binary.p if binary else None)
    for value in values:
        binary = value.result.binary
        if binary and len(points[value.figure]) > 1:
            subject = f"{value.figure.subject} P={binary.p}"
            yield replace(value, figure=replace(value.figure, subject=subject))
        else:
            yield value


def _add(history: History, run: str, started: str, entry: Entry) -> None:
    """Add the figures of one test in one run to their series."""
    device = entry.device
    counts: Counter[Figure] = Counter()
    board = sys.intern(device.identity) if device.identity else device.identity  # every sample holds it
    name = device.member or device.name
    history.latest_visits[entry.test, name] = Visit(run, started, entry.own_verdict)
    for value in _told_apart(list(values_of(entry))):
        counts[value.figure] += 1
        if not math.isfinite(value.value):
            continue
        topic = Topic(
            test=entry.test,
            device=name,
            soc=device.soc,
            is_emulated=bool(device.emulated),
            figure=value.figure,
            number=counts[value.figure],
        )
        series = history.series.setdefault(topic, Series(topic))
        now = _circumstances(entry, value)
        changed = tuple(_changes(series.latest, now)) if series.latest else ()
        series.samples.append(Sample(run, started, value.value, value.lower, value.upper, board, changed))
        series.latest = now
        series.topic = topic  # an equal topic may differ in which way is worse, and the latest decides


def read_history(folder: Path, last: int | None = None) -> History:
    """The history of all runs in a results folder, or of the `last` few. One record at a time is in memory."""
    history = History()
    files = _in_order(folder, history.skipped)
    if last:
        files = files[-last:]
    for file in files:
        try:
            record = read_record(file)
        except UsageError as error:
            history.skipped.append(str(error))
            continue
        run = file.parent.name
        history.runs.append(run)
        history.latest_start = record.started
        for entry in record.tests:
            _add(history, run, record.started, entry)
    if not history.runs:
        raise UsageError(f"No record in {folder} can be read. {history.skipped[0]}")
    return history
