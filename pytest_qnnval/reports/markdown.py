"""A record as Markdown, for a CI job summary."""

import re
from pathlib import Path

from ..errors import is_failure
from ..host.files import write_atomically
from ..records.record import Entry, Record
from ..records.waivers import unneeded_waivers
from .terminal import tally

# An underscore between letters or digits is never markup, and test names stay searchable with it.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~@#$!]|://|(?<![^\W_])_|_(?![^\W_])")
_DETAILED_FAILURES = 30  # job summaries are limited to 1 MB


def _entity(markup: re.Match[str]) -> str:
    first, rest = markup[0][0], markup[0][1:]
    return f"&#{ord(first)};{rest}"


def _text(value: object) -> str:
    """A value on one line, with entities that keep any name from becoming markup, a link or a mention."""
    return _MARKUP.sub(_entity, " ".join(str(value).split()))


def _block(text: str) -> str:
    """A code block whose fence is longer than any run of backticks in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}text\n{text}\n{fence}"


def _row(entry: Entry) -> str:
    facts = entry.device
    emulated = ", emulated" if facts.emulated else ""
    device = f"{facts.member or facts.name} ({facts.soc or 'no device'}{emulated})"
    notes = []
    for result in entry.results:
        notes += [result.summary, *result.notices]
    checks = "<br>".join(_text(note) for note in dict.fromkeys(notes))
    return f"| {entry.verdict.label} | {_text(entry.test)} | {_text(device)} | {checks} |"


def render_markdown(record: Record) -> str:
    """A table of the tests, the findings about the whole run, and the details of the first failures."""
    lines = [f"## qnnval: {record.verdict.label}", "", f"{tally(record)}. Started {_text(record.started)}."]
    if record.git_commit:
        lines[-1] += f" Commit {_text(record.git_commit)}."
    if record.against:
        lines[-1] += f" Compared with {_text(record.against)}."
    if not record.complete:
        lines += ["", "**The run did not finish.**"]
    if any(entry.device.emulated for entry in record.tests):
        lines += ["", "Results marked as emulated are not from hardware."]
    lines += ["", "| Verdict | Test | Device | Checks |", "|---|---|---|---|"]
    lines += [_row(entry) for entry in record.tests]
    for finding in record.findings:
        lines += ["", _block(str(finding))]
    for use in unneeded_waivers(record):
        lines += ["", _text(use)]
    failed = [entry for entry in record.tests if is_failure(entry.verdict)]
    for entry in failed[:_DETAILED_FAILURES]:
        details = "\n".join(str(check) for check in entry.checks if not check)
        lines += ["", f"### {_text(entry.test)}", "", _block(details)]
    return "\n".join(lines) + "\n"


def write_summary(record: Record, beside: Path) -> None:
    """Write summary.md into the folder of the file `beside`."""
    write_atomically(beside.with_name("summary.md"), render_markdown(record).encode())
