"""A record as lines of text."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ..errors import Verdict
from ..records.record import Record


def tally(record: Record) -> str:
    counts = Counter(entry.verdict for entry in record.tests)
    return (
        ", ".join(f"{counts[verdict]} {verdict.label.lower()}" for verdict in Verdict if counts[verdict]) or "no tests"
    )


def summary_lines(record: Record, path: Path) -> Iterator[tuple[Verdict | None, str]]:
    for entry in record.tests:
        yield entry.verdict, f"{entry.verdict.label}  {entry.test}"
        for check in entry.checks:
            own = "" if check.verdict is entry.verdict and check.asserted else f"{check.verdict.label.lower()}: "
            yield None, f"    {own if check.asserted else 'not asserted: '}{check.summary}"
            yield from ((Verdict.NOT_JUDGED, f"    {notice}") for notice in check.notices)
        yield from ((None, f"    event: {event}") for event in entry.events)
    for finding in record.findings:
        yield finding.verdict, str(finding)
    if any(entry.device.emulated for entry in record.tests):
        yield Verdict.NOT_JUDGED, "Results marked as emulated come from the x86 HTP emulator, not from hardware."
    yield None, f"{tally(record)}; record: {path}"
