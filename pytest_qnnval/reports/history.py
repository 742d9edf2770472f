"""A history as text, as JSON and as one HTML page of plots."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from ..records.history.alarms import Alarm, DriftCheck, shown
from ..records.history.series import History, Sample, Series
from ..wording import counted, some
from . import plot
from .html import template
from .plot import Plot, Span


def _bounds(sample: Sample) -> str:
    if sample.lower is None:
        return ""
    upper = "unbounded" if sample.upper is None else shown(sample.upper)
    return f"({shown(sample.lower)} to {upper})"


def _heading(series: Series) -> str:
    figure = series.topic.figure
    unit = f", in {figure.unit}" if figure.unit else ""
    return f"{series.topic.title}{unit} ({figure.basis})"


def _by_test(history: History) -> dict[str, list[Series]]:
    tests: dict[str, list[Series]] = {}
    for topic, series in history.series.items():
        tests.setdefault(f"{topic.test} on {topic.place}", []).append(series)
    return tests


def _row(sample: Sample) -> str:
    changed = f"changed: {', '.join(sample.changed)}" if sample.changed else ""
    cells = [sample.run, f"{shown(sample.value):>10}", _bounds(sample), changed]
    return "  ".join(cell for cell in cells if cell)


def _rows(samples: Sequence[Sample]) -> Iterator[str]:
    """A row for each sample. Runs in which a figure stays exactly as it was share one."""
    stretches: list[list[Sample]] = []
    for sample in samples:
        if stretches and sample.value == stretches[-1][-1].value and not sample.changed:
            stretches[-1].append(sample)
        else:
            stretches.append([sample])
    for first, *repeats in stretches:
        yield _row(first)
        if repeats:
            yield f"the same in {counted(len(repeats), 'more run')}"


def conclusion(history: History, check: DriftCheck | None) -> list[str]:
    """The lines that end a history: warnings, drifts, and last what was covered, with the verdict of any `check`."""
    lines = [f"warning: skipped: {reason}" for reason in history.skipped]
    covered = f"{counted(len(history.series), 'figure')} over {counted(len(history.runs), 'run')}"
    if check is None:
        return [*lines, covered]
    if check.unjudged:
        names = some(f"{topic.title} in {topic.test}" for topic in check.unjudged)
        lines.append(f"warning: not judged, with no recent value or no earlier one to compare: {names}")
    lines += [f"INCONCLUSIVE  {loss}" for loss in check.lost]
    lines += [f"FAIL  {alarm}" for alarm in check.alarms]
    drifted = f"{len(check.alarms):,} drifted by more than {check.max_drift * 100:g}%"
    return [*lines, f"{check.verdict.label}: {covered}; {drifted}"]


def history_lines(history: History, check: DriftCheck | None) -> Iterator[str]:
    """What `qnnval history` prints."""
    for test, every_series in _by_test(history).items():
        yield test
        for series in every_series:
            yield f"  {_heading(series)}"
            yield from (f"    {row}" for row in _rows(series.samples))
    yield from conclusion(history, check)


def history_fields(history: History, check: DriftCheck | None) -> dict[str, object]:
    """What `qnnval history --json` gives."""
    every_series = []
    for topic, series in history.series.items():
        place = {"test": topic.test, "device": topic.device, "soc": topic.soc, "emulated": topic.is_emulated}
        every_series.append({**place, **asdict(topic.figure), "number": topic.number, "samples": series.samples})
    fields: dict[str, object] = {"runs": history.runs, "skipped": history.skipped, "series": every_series}
    if check:
        fields["verdict"] = check.verdict
        fields["lost"] = check.lost
        fields["drifts"] = [_alarm_fields(alarm) for alarm in check.alarms]
    return fields


def _alarm_fields(alarm: Alarm) -> dict[str, object]:
    topic = alarm.topic
    what = {"test": topic.test, "device": topic.device, "name": topic.figure.name, "subject": topic.figure.subject}
    return {**what, "before": alarm.before, "now": alarm.now, "began": alarm.began.run, "is_step": alarm.is_step}


def _plot(series: Series, places: dict[str, int], alarms: Sequence[Alarm]) -> Plot:
    """One series over time. `places` gives each run's number along the x axis."""
    samples, figure = series.samples, series.topic.figure
    values = [(places[sample.run], sample.value) for sample in samples]
    lowers = [(places[sample.run], sample.lower) for sample in samples if sample.lower is not None]
    uppers = [(places[sample.run], sample.upper) for sample in samples if sample.upper is not None]
    changes = [(places[sample.run], sample.value) for sample in samples if sample.changed]
    beginnings = [(places[alarm.began.run], alarm.began.value) for alarm in alarms if alarm.topic == series.topic]
    heights = [height for _, height in (*values, *lowers, *uppers)]
    runs = Span("run, oldest first", [1, len(places)])
    drawn = Plot.around(_heading(series), runs, Span(figure.unit or figure.name, heights), whole_x=True)
    if lowers:
        drawn.line("muted", "bounds", lowers)
    if uppers:
        drawn.line("muted", "", uppers)
    drawn.line("data", "", values)
    drawn.dots("data", "", values)
    drawn.dots("change large", "something changed", changes)
    drawn.dots("alarm large", "the drift began", beginnings)
    return drawn


def render_history(history: History, check: DriftCheck | None) -> str:
    """The HTML page, with a plot of each series."""
    places = {run: place for place, run in enumerate(history.runs, 1)}
    alarms = check.alarms if check else []
    return template("history.html").render(
        check=check,
        conclusion=conclusion(history, check),
        tests=_by_test(history),
        places=places,
        plot_of=lambda series: _plot(series, places, alarms),
        frame=plot,
    )
