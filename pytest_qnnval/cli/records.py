"""The commands that work on records alone."""

import time
from argparse import Namespace
from pathlib import Path

from ..errors import UsageError, Verdict, worst
from ..host.files import as_path, locate, write_atomically
from ..records.diff import Differ
from ..records.lookup import Stored, choose_reference
from ..records.other_runs import other_runs_of
from ..records.recorder import valid_text
from ..records.waivers import read_waivers, unneeded_waivers
from ..reports.markdown import render_markdown
from ..reports.terminal import tally
from ..session.run_record import RunRecord
from ..session.verifying import SignOff
from .running import new_run_folder, print_json, settings_of


def diff(arguments: Namespace) -> Verdict:
    """Give the new record the verdict that its run would have had with --qnn-against, in a copy."""
    settings, old_path, new_path = settings_of(arguments), as_path(arguments.old_record), as_path(arguments.new_record)
    new = Stored.at(new_path)
    record = new.record
    is_twice = old_path.exists() and old_path.samefile(new_path)
    old = new if is_twice else choose_reference(old_path, {entry.device.name for entry in record.tests}, new)
    if old.path.samefile(new.path):
        raise UsageError(f"{old.path} is given twice, and comparing it with itself would prove nothing.")
    differ = Differ(old, new, read_waivers(settings.waivers))
    if reason := differ.refusal(record):
        raise UsageError(reason)
    lines = [f"old: {old}", f"new: {new}"]
    for entry in record.tests:
        if notes := list(map(str, differ.apply(entry))) or [str(check) for check in entry.checks if not check]:
            lines += [f"{entry.verdict.label}  {entry.test}", *(f"  {note}".replace("\n", "\n  ") for note in notes)]
    differ.conclude(record)
    record.diffed_ns = time.time_ns()
    kept = RunRecord(new_run_folder(arguments), record)
    kept.finish()
    if arguments.json:
        print_json(record)
    else:
        ending = "" if record.complete else "; the new run did not finish"
        print(
            *lines,
            *record.findings,
            *unneeded_waivers(record),
            f"{record.verdict.label}: {tally(record)}{ending}",
            sep="\n",
        )
        print(f"record: {kept.path}")
    return record.verdict


def report(arguments: Namespace) -> Verdict:
    from ..reports.html import render_html

    stored, output = Stored.at(as_path(arguments.record)), as_path(arguments.output)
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
    from ..session.exporting import export_run

    stored, output = Stored.at(as_path(arguments.record)), as_path(arguments.output)
    print(*valid_text(export_run(stored, output)), f"wrote {output}, from {stored}", sep="\n")
    return Verdict.PASS


def verify(arguments: Namespace) -> Verdict:
    stored, paths = Stored.at(as_path(arguments.record)), [locate(f, [Path.cwd()], "file") for f in arguments.files]
    sign_off, verdicts = SignOff(stored), []
    for written, path in zip(arguments.files, paths, strict=True):
        standing = sign_off.standing_of(path, arguments.require_hardware)
        if standing.objections:
            verdicts.append(Verdict.FAIL)
            headline = f"FAIL  {written}: {'; '.join(standing.objections)}"
        else:
            verdicts.append(Verdict.PASS)
            headline = f"PASS  {written}"
        print(valid_text("\n".join([headline, *standing.lines, *standing.notes])).replace("\n", "\n  "))
    for caveat in sign_off.caveats:
        print(valid_text(caveat))
    commit = f", at commit {stored.record.git_commit}" if stored.record.git_commit else ""
    print(f"record: {stored}{commit}")
    return worst(verdicts)
