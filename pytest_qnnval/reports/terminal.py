"""A record as lines of text."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..errors import Verdict
from ..records.record import Entry, Record
from ..records.results import Change, Run
from ..records.waivers import unneeded_waivers


def tally(record: Record) -> str:
    counts = Counter(entry.verdict for entry in record.tests)
    return (
        ", ".join(f"{counts[verdict]} {verdict.label.lower()}" for verdict in Verdict if counts[verdict]) or "no tests"
    )


def _result_lines(entry: Entry) -> Iterator[tuple[Verdict | None, str]]:
    for result in entry.results:
        own = "" if result.verdict is entry.verdict else f"{result.verdict.label.lower()}: "
        lead = own if result.asserted else "" if isinstance(result, Run | Change) else "not asserted: "
        yield None, f"    {lead}{result.summary}"
        yield from ((Verdict.NOT_JUDGED, f"    {notice}") for notice in result.notices)


def summary_lines(record: Record, path: Path | None) -> Iterator[tuple[Verdict | None, str]]:
    """Each line with the verdict that colours it. `path` is None if the record could not be written."""
    for entry in record.tests:
        yield entry.verdict, f"{entry.verdict.label}  {entry.test}"
        for (verdict, line), count in Counter(_result_lines(entry)).items():
            yield verdict, line + (f" ({count:,} times)" if count > 1 else "")
        yield from ((None, f"    event: {event}") for event in entry.events)
    for finding in record.findings:
        yield finding.verdict, str(finding)
    yield from ((Verdict.NOT_JUDGED, str(use)) for use in unneeded_waivers(record))
    if any(entry.device.emulated for entry in record.tests):
        yield Verdict.NOT_JUDGED, "Results marked as emulated come from the x86 HTP emulator, not from hardware."
    ending = "" if record.complete else "; the run did not finish"
    yield record.verdict, f"run {record.verdict.label}: {tally(record)}{ending}; record: {path or 'not written'}"
