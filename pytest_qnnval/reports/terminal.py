"""A record as lines of text."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import Verdict
from ..records.record import Entry, Record
from ..records.results import Change, Result, Run
from ..records.waivers import unneeded_waivers


class Line(NamedTuple):
    """A line of text, with the verdict that colours it, if any."""

    verdict: Verdict | None
    text: str


def tally(record: Record) -> str:
    """How many tests have each verdict, such as "1 fail, 3 pass"."""
    counts = Counter(entry.verdict for entry in record.tests)
    words = [f"{counts[verdict]} {verdict.label.lower()}" for verdict in Verdict if counts[verdict]]
    return ", ".join(words) or "no tests"


def _lead(result: Result, entry: Entry) -> str:
    """The words before a result's summary, where its test's verdict does not speak for it."""
    if result.asserted:
        return "" if result.verdict is entry.verdict else f"{result.verdict.label.lower()}: "
    if isinstance(result, Run | Change):
        return ""
    return "not asserted: "


def _result_lines(entry: Entry) -> Iterator[Line]:
    for result in entry.results:
        yield Line(None, f"    {_lead(result, entry)}{result.summary}")
        for notice in result.notices:
            yield Line(Verdict.NOT_JUDGED, f"    {notice}")


def summary_lines(record: Record, path: Path | None) -> Iterator[Line]:
    """The summary that ends a run. `path` is the record's, or None if that could not be written."""
    for entry in record.tests:
        yield Line(entry.verdict, f"{entry.verdict.label}  {entry.test}")
        for line, count in Counter(_result_lines(entry)).items():
            times = f" ({count:,} times)" if count > 1 else ""
            yield Line(line.verdict, line.text + times)
        for event in entry.events:
            yield Line(None, f"    event: {event}")
    for finding in record.findings:
        yield Line(finding.verdict, str(finding))
    for use in unneeded_waivers(record):
        yield Line(Verdict.NOT_JUDGED, str(use))
    if any(entry.device.emulated for entry in record.tests):
        yield Line(Verdict.NOT_JUDGED, "Results marked as emulated come from the x86 HTP emulator, not from hardware.")
    ending = "" if record.complete else "; the run did not finish"
    yield Line(record.verdict, f"run {record.verdict.label}: {tally(record)}{ending}; record: {path or 'not written'}")
