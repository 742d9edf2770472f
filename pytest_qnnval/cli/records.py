"""The commands that work on records alone."""

from argparse import Namespace
from pathlib import Path

from ..config.files import as_path, write_atomically
from ..errors import UsageError, Verdict, worst
from ..records.diff import Differ, Stored
from ..records.record import Recorder
from ..records.waivers import idle_waivers, read_waivers
from ..reports.markdown import render_markdown, write_summary
from .session import new_run_folder, print_json, settings_of


def diff(arguments: Namespace) -> Verdict:
    """It leaves a record of its own: the new one, with the changes added."""
    settings = settings_of(arguments)
    old, new = Stored.at(as_path(arguments.old_record)), Stored.at(as_path(arguments.new_record))
    if old.path.samefile(new.path):
        raise UsageError(f"{old.path} is given twice, and comparing it with itself would prove nothing.")
    waivers = read_waivers(settings.waivers)
    differ, record = Differ(old, new, waivers), new.record
    record.findings = differ.overall()
    if refusals := [finding.summary for finding in record.findings if finding.verdict is Verdict.ERROR]:
        raise UsageError(refusals[0])
    recorder = Recorder(new_run_folder(arguments, settings), Path.cwd())
    lines, verdicts = [], [finding.verdict for finding in record.findings]
    for entry in record.tests:
        changes = differ.changes(entry)
        lines += [line for change in changes for line in (entry.test, f"  {change}".replace("\n", "\n  "))]
        verdicts += [change.verdict for change in changes if change.asserted]
        entry.checks = [*(check for check in entry.checks if check.kind != "change"), *changes]
        entry.verdict = worst([entry.verdict, *(change.verdict for change in changes if change.asserted)])
    record.findings += idle_waivers(waivers, record)
    recorder.adopt(record)
    write_summary(record, recorder.path)
    if arguments.json:
        print_json(record)
    else:
        print(*lines, *record.findings, f"record: {recorder.path}", sep="\n")
    return worst(verdicts)


def report(arguments: Namespace) -> Verdict:
    from ..reports.html import render_html

    stored, output = Stored.at(as_path(arguments.record)), as_path(arguments.output)
    if output.suffix.lower() not in (".html", ".htm", ".md"):
        raise UsageError(f"A report is written to a .html or .md file, not to {output}.")
    write_atomically(
        output, (render_markdown if output.suffix.lower() == ".md" else render_html)(stored.record).encode()
    )
    print(f"wrote {output}")
    return Verdict.PASS
