"""`qnnval reduce`: from a failure in a record to a folder that shows it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..checks.context import Context
from ..checks.reduction.case import read_case
from ..checks.reduction.contest import Contest
from ..checks.reduction.search import reduce_case
from ..errors import UsageError, Verdict
from ..host.files import new_folder
from ..records.lookup import Stored
from ..records.record import Entry, case_to_reduce
from ..reports import ticket
from ..reports.ticket_files import TicketFile
from ..wording import did_you_mean, some


class Failure(NamedTuple):
    """A failed test that can be reduced."""

    entry: Entry
    case: Path
    """The folder in which its check left what shows the failure."""


def pick_failure(stored: Stored, test: str | None, devices: list[str] | None) -> Failure:
    """Find the one failure of a record that is meant. `test` is a test's id, or a part that only one failure has."""
    failures = _failures_in(stored)
    if not failures:
        raise UsageError(
            f"{stored.path} has nothing to reduce. That takes a failed bit-accuracy or upgrade check, or a closeness "
            "check against ONNX, of an HTP binary. If the record is from an older release, run the check again."
        )
    chosen = [each for each in failures if each.entry.test == test]
    if not chosen:
        chosen = [each for each in failures if not test or test in each.entry.test]
    if not chosen:
        hint = did_you_mean(test or "", (each.entry.test for each in failures))
        raise UsageError(f"No failure in {stored.path} is of the test {test!r}. {hint}")
    on_named_devices = [each for each in chosen if devices and each.entry.device.name in devices]
    if on_named_devices:
        chosen = on_named_devices
    if len(chosen) > 1:
        listed = some((f"{entry.test!r} on {entry.device.name}" for entry, _ in chosen), 10)
        raise UsageError(
            f"{stored.path} has several failures: {listed}. Pick one with --test, and if need be --device."
        )
    return chosen[0]


def _failures_in(stored: Stored) -> list[Failure]:
    failures = []
    for entry in stored.record.tests:
        case = case_to_reduce(entry.checks)
        if case:
            failures.append(Failure(entry, stored.path.parent / case))
    return failures


def reduce_to_folder(
    context: Context, stored: Stored, case_folder: Path, output: Path, time_limit_s: float
) -> tuple[Verdict, list[str]]:
    """Cut a case down, and write it to `output`. Returns the verdict, and lines on what was found and is disclosed."""
    folders = replace(context.folders, evidence=context.folders.scratch / "evidence")
    context = replace(context, folders=folders)
    with new_folder(output) as folder:
        contest = Contest(context, read_case(case_folder), stored.path.parent.parent)
        found = reduce_case(contest, case_folder, time_limit_s)
        for file in ticket.all_files(contest, found):
            _write(file, folder)
    lines = ticket.findings(contest, found)
    if found.refusal and not found.models:
        lines.append(f"why a cut could not be run, which the folder does not say: {found.refusal}")
    lines.append(f"{output} discloses:")
    label = json.dumps(contest.case.input, ensure_ascii=False)
    lines += [f"  {line}" for line in ticket.disclosures(contest, found, f"the input {label}")]
    verdict = Verdict.INCONCLUSIVE if found.is_unfinished else Verdict.PASS
    return verdict, lines


def _write(file: TicketFile, folder: Path) -> None:
    path = folder / file.name
    path.parent.mkdir(exist_ok=True)
    if isinstance(file.content, Path):
        shutil.copyfile(file.content, path)
    else:
        path.write_bytes(file.content)
    if path.suffix == ".sh":
        path.chmod(0o755)
