"""The commands that work on records alone. Each returns the verdict that the process exits with."""

import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from ..errors import UsageError, Verdict, worst
from ..host.files import as_path, locate, write_atomically
from ..records.diff import Differ
from ..records.lookup import Stored, choose_reference
from ..records.other_runs import other_runs_of
from ..records.record import Entry
from ..records.recorder import valid_text
from ..records.results import Result
from ..records.waivers import read_waivers, unneeded_waivers
from ..reports.markdown import render_markdown
from ..reports.terminal import tally
from ..session.run_record import RunRecord
from ..session.verifying import SignOff
from .running import new_run_folder, print_json, settings_of


def diff(arguments: Namespace) -> Verdict:
    """`qnnval diff`: write a copy of the new record with the verdict that `--qnn-against` would have given its run."""
    settings = settings_of(arguments)
    old, new = _two_records(as_path(arguments.old_record), as_path(arguments.new_record))
    record = new.record
    differ = Differ(old, new, read_waivers(settings.waivers))
    reason = differ.refusal(record)
    if reason:
        raise UsageError(reason)
    lines = [f"old: {old}", f"new: {new}"]
    for entry in record.tests:
        changes = differ.apply(entry)
        lines += _lines_of_entry(entry, changes)
    differ.conclude(record)
    record.diffed_ns = time.time_ns()
    kept = RunRecord(new_run_folder(arguments), record)
    kept.finish()
    if arguments.json:
        print_json(record)
    else:
        ending = "" if record.complete else "; the new run did not finish"
        print(*lines, *record.findings, *unneeded_waivers(record), sep="\n")
        print(f"{record.verdict.label}: {tally(record)}{ending}")
        print(f"record: {kept.path}")
    return record.verdict


def _two_records(old_path: Path, new_path: Path) -> tuple[Stored, Stored]:
    """The old record and the new one, which must not be the same file."""
    new = Stored.at(new_path)
    if old_path.exists() and old_path.samefile(new_path):
        old = new
    else:
        devices = {entry.device.name for entry in new.record.tests}
        old = choose_reference(old_path, devices, new)
    if old.path.samefile(new.path):
        raise UsageError(f"{old.path} is given twice, and comparing it with itself would prove nothing.")
    return old, new


def _lines_of_entry(entry: Entry, changes: Sequence[Result]) -> list[str]:
    """A test with its changes or, if it has none, with its checks that did not pass. With neither it is left out."""
    shown = changes or [check for check in entry.checks if not check]
    if not shown:
        return []
    notes = [f"  {result}".replace("\n", "\n  ") for result in shown]
    return [f"{entry.verdict.label}  {entry.test}", *notes]


def report(arguments: Namespace) -> Verdict:
    """`qnnval report`: write a record as HTML or Markdown."""
    from ..reports.html import render_html

    stored = Stored.at(as_path(arguments.record))
    output = as_path(arguments.output)
    if output.suffix.lower() not in (".html", ".htm", ".md"):
        raise UsageError(f"A report is written to a .html or .md file, not to {output}.")
    if output.suffix.lower() == ".md":
        text = render_markdown(stored.record)
    else:
        text = render_html(stored.record, other_runs_of(stored))
    write_atomically(output, text.encode())
    print(f"wrote {output}")
    return Verdict.PASS


def history(arguments: Namespace) -> Verdict:
    """`qnnval history`: follow the figures of a results folder over time, and fail on drift if asked to."""
    from ..records.history.alarms import check_drift
    from ..records.history.series import read_history
    from ..reports.history import history_fields, history_lines, render_history

    output = as_path(arguments.output) if arguments.output else None
    if output and output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"A history is written to a .html file, not to {output}. For JSON, use --json.")
    if arguments.max_drift is not None and not 0 <= arguments.max_drift < 1:
        raise UsageError(f"--max-drift is a fraction below 1, such as 0.1 for 10%, not {arguments.max_drift:g}.")
    if arguments.last is not None and arguments.last < 1:
        raise UsageError(f"--last takes a number of runs, 1 or more, not {arguments.last}.")
    found = read_history(as_path(arguments.folder), arguments.last)
    check = None if arguments.max_drift is None else check_drift(found, arguments.max_drift)
    if output:
        write_atomically(output, valid_text(render_history(found, check)).encode())
    if arguments.json:
        print_json(valid_text(history_fields(found, check)))
    else:
        for line in history_lines(found, check):
            print(valid_text(line))
        if output:
            print(f"wrote {output}")
    return check.verdict if check else Verdict.PASS


def export(arguments: Namespace) -> Verdict:
    """`qnnval export`: write the binaries that passed into a folder, with the record and its report."""
    from ..session.exporting import export_run

    stored = Stored.at(as_path(arguments.record))
    output = as_path(arguments.output)
    lines = export_run(stored, output)
    print(*valid_text(lines), f"wrote {output}, from {stored}", sep="\n")
    return Verdict.PASS


def verify(arguments: Namespace) -> Verdict:
    """`qnnval verify`: check that the bytes of each file passed in a record."""
    stored = Stored.at(as_path(arguments.record))
    paths = [locate(file, [Path.cwd()], "file") for file in arguments.files]
    sign_off = SignOff(stored)
    verdicts = []
    for written, path in zip(arguments.files, paths, strict=True):
        standing = sign_off.standing_of(path, arguments.require_hardware)
        if standing.objections:
            verdicts.append(Verdict.FAIL)
            headline = f"FAIL  {written}: {'; '.join(standing.objections)}"
        else:
            verdicts.append(Verdict.PASS)
            headline = f"PASS  {written}"
        text = valid_text("\n".join([headline, *standing.lines, *standing.notes]))
        print(text.replace("\n", "\n  "))  # all but the headline is indented
    for caveat in sign_off.caveats:
        print(valid_text(caveat))
    commit = f", at commit {stored.record.git_commit}" if stored.record.git_commit else ""
    print(f"record: {stored}{commit}")
    return worst(verdicts)
