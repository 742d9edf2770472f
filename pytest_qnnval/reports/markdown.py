"""A record as Markdown, for a CI job summary."""

import re
from pathlib import Path

from ..errors import is_failure
from ..host.files import write_atomically
from ..records.record import Record
from ..records.waivers import unneeded_waivers
from .terminal import tally

# An underscore between letters or digits is never markup, and test names stay searchable with it.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~@#$!]|://|(?<![^\W_])_|_(?![^\W_])")
_DETAILED_FAILURES = 30  # job summaries are limited to 1 MB


def _text(value: object) -> str:
    """Entities keep any name from becoming markup, a link or a mention."""
    return _MARKUP.sub(lambda m: f"&#{ord(m[0][0])};{m[0][1:]}", " ".join(str(value).split()))


def _block(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"


def render_markdown(record: Record) -> str:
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
    for entry in record.tests:
        facts = entry.device
        device = f"{facts.member or facts.name} ({facts.soc or 'no device'}{', emulated' if facts.emulated else ''})"
        notes = dict.fromkeys(line for result in entry.results for line in (result.summary, *result.notices))
        lines.append(
            f"| {entry.verdict.label} | {_text(entry.test)} | {_text(device)} | {'<br>'.join(map(_text, notes))} |"
        )
    for finding in record.findings:
        lines += ["", _block(str(finding))]
    for use in unneeded_waivers(record):
        lines += ["", _text(use)]
    failed = [entry for entry in record.tests if is_failure(entry.verdict)]
    for entry in failed[:_DETAILED_FAILURES]:
        lines += [
            "",
            f"### {_text(entry.test)}",
            "",
            _block("\n".join(str(check) for check in entry.checks if not check)),
        ]
    return "\n".join(lines) + "\n"


def write_summary(record: Record, beside: Path) -> None:
    write_atomically(beside.with_name("summary.md"), render_markdown(record).encode())
