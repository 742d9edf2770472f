"""Which series of a history have drifted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...errors import Verdict
from ...latency.drift import Reading, find_growth
from .series import History, Sample, Series, Topic

_SIGNS = {"higher": (1,), "lower": (-1,), "either": (1, -1)}


def shown(value: float) -> str:
    """Cycles whole, and all else in four digits."""
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"


@dataclass(frozen=True)
class Alarm:
    """A figure that has become worse by more than is allowed."""

    topic: Topic
    before: float
    now: float
    began: Sample
    is_step: bool

    def __str__(self) -> str:
        topic = self.topic
        size = f" ({(self.now - self.before) / abs(self.before):+.1%})" if self.before else ""
        levels = f"from {shown(self.before)} to {shown(self.now)} {topic.figure.unit}".rstrip()
        how = "by a step in" if self.is_step else "creeping since about"
        cause = f", where this changed: {', '.join(self.began.changed)}" if self.began.changed else ""
        return (
            f"{topic.test} on {topic.place}: {topic.title} went {levels}{size}, {how} the run {self.began.run}{cause}"
        )


@dataclass
class DriftCheck:
    """A history held to a limit."""

    max_drift: float
    alarms: list[Alarm] = field(default_factory=list)
    judged: int = 0
    unjudged: list[Topic] = field(default_factory=list)
    """The series whose latest board has only one run."""

    @property
    def verdict(self) -> Verdict:
        if self.alarms:
            return Verdict.FAIL
        return Verdict.PASS if self.judged else Verdict.NOT_JUDGED


def _reading(sample: Sample, sign: int) -> Reading:
    """A p99 can lack its upper bound, and the figure itself then stands in."""
    lower = sample.value if sample.lower is None else sample.lower
    upper = sample.value if sample.upper is None else sample.upper
    return Reading(sign * sample.value, *sorted([sign * lower, sign * upper]))


def _by_board(series: Series) -> dict[str | None, list[Sample]]:
    """Times of two boards are not compared, even under one device's name. Other figures do not depend on the board."""
    if not series.topic.figure.is_noisy or series.topic.is_emulated:
        return {series.samples[-1].board: series.samples}
    boards: dict[str | None, list[Sample]] = {}
    for sample in series.samples:
        boards.setdefault(sample.board, []).append(sample)
    return boards


def _alarms(topic: Topic, samples: Sequence[Sample], max_drift: float) -> Iterator[Alarm]:
    for sign in _SIGNS[topic.figure.worse]:
        growth = find_growth([_reading(sample, sign) for sample in samples], max_drift, topic.figure.is_noisy)
        if growth:
            yield Alarm(topic, sign * growth.before, sign * growth.now, samples[growth.began], growth.is_step)


def check_drift(history: History, max_drift: float) -> DriftCheck:
    check = DriftCheck(max_drift)
    for topic, series in history.series.items():
        boards = _by_board(series)
        for samples in boards.values():
            check.alarms += _alarms(topic, samples, max_drift)
        if len(boards[series.samples[-1].board]) > 1:
            check.judged += 1
        else:
            check.unjudged.append(topic)
    return check
