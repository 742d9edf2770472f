"""Which series of a history have drifted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ...errors import Verdict, is_failure
from ...latency.drift import Reading, find_growth
from .series import History, Sample, Series, Topic

RECENT = timedelta(days=7)
# A figure is multiplied by each of its signs, so that growth always means worse.
_SIGNS = {"higher": (1,), "lower": (-1,), "either": (1, -1)}


def shown(value: float) -> str:
    """A figure as text. Large ones, such as cycles, are whole, and all others have four digits."""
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
        causes = [change for change in self.began.changed if change != "board"]  # times are compared on one board
        cause = f", where this changed: {', '.join(causes)}" if causes else ""
        return (
            f"{topic.test} on {topic.place}: {topic.title} went {levels}{size}, {how} the run {self.began.run}{cause}"
        )


@dataclass
class DriftCheck:
    """What came of holding a history to a limit on drift."""

    max_drift: float
    alarms: list[Alarm] = field(default_factory=list)
    judged: int = 0
    unjudged: list[Topic] = field(default_factory=list)
    """The series with no earlier run to compare, or with no recent one."""
    lost: list[str] = field(default_factory=list)
    """For each figure that its test's latest run failed to give, what happened."""

    @property
    def verdict(self) -> Verdict:
        if self.alarms:
            return Verdict.FAIL
        if self.lost:
            return Verdict.INCONCLUSIVE
        return Verdict.PASS if self.judged else Verdict.NOT_JUDGED


def _reading(sample: Sample, sign: int) -> Reading:
    """A sample times `sign`, with its bounds. Its value stands in for a bound that it lacks, as a p99 can."""
    lower = sample.value if sample.lower is None else sample.lower
    upper = sample.value if sample.upper is None else sample.upper
    return Reading(sign * sample.value, *sorted([sign * lower, sign * upper]))


def _by_board(series: Series) -> dict[str | None, list[Sample]]:
    """A series' samples, in the groups that are compared among themselves.

    Times of two boards are not compared, even under one device's name. Other figures do not depend on the board.
    """
    if not series.topic.figure.is_noisy or series.topic.is_emulated:
        return {series.samples[-1].board: series.samples}
    boards: dict[str | None, list[Sample]] = {}
    for sample in series.samples:
        boards.setdefault(sample.board, []).append(sample)
    return boards


def _alarms(topic: Topic, samples: Sequence[Sample], max_drift: float) -> Iterator[Alarm]:
    for sign in _SIGNS[topic.figure.worse]:
        growth = find_growth([_reading(sample, sign) for sample in samples], max_drift, topic.figure.is_noisy)
        first, last = samples[0].value, samples[-1].value
        is_back_home = topic.figure.worse == "either" and sign * (last - first) <= max_drift * abs(first)
        if growth and not is_back_home:
            yield Alarm(topic, sign * growth.before, sign * growth.now, samples[growth.began], growth.is_step)


def _is_recent(started: str, history: History) -> bool:
    try:
        return datetime.fromisoformat(history.latest_start) - datetime.fromisoformat(started) <= RECENT
    except (ValueError, TypeError):
        return True


def check_drift(history: History, max_drift: float) -> DriftCheck:
    """Find the figures that have become worse by more than the fraction `max_drift`.

    A test, board or set-up that has not been seen for a week is taken to be retired.
    """
    check = DriftCheck(max_drift)
    for series in history.series.values():
        topic, last = series.topic, series.samples[-1]
        boards = _by_board(series)
        for samples in boards.values():
            if _is_recent(samples[-1].started, history):
                check.alarms += _alarms(topic, samples, max_drift)
        visit = history.latest_visits[topic.test, topic.device]
        if visit.run == last.run and len(boards[last.board]) > 1 and _is_recent(last.started, history):
            check.judged += 1
        elif visit.run != last.run and is_failure(visit.verdict) and _is_recent(visit.started, history):
            check.lost.append(
                f"{topic.test} on {topic.place}: there is no {topic.title} since the run {last.run}, and the test's "
                f"latest verdict is {visit.verdict.label}"
            )
        else:
            check.unjudged.append(topic)
    return check
