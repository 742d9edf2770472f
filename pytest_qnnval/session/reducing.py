"""`qnnval reduce`: from a failure in a record to a folder that shows it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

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


def pick_failure(stored: Stored, test: str | None, devices: list[str] | None) -> tuple[Entry, Path]:
    """The entry, and the folder of its case. `test` is a test's id, or a part that only one failure has."""
    cases = ((entry, case_to_reduce(entry.checks)) for entry in stored.record.tests)
    failures = [(entry, stored.path.parent / case) for entry, case in cases if case]
    if not failures:
        raise UsageError(
            f"{stored.path} has nothing to reduce. That takes a failed bit-accuracy or upgrade check, or a closeness "
            "check against ONNX, of an HTP binary. If the record is from an older release, run the check again."
        )
    chosen = [each for each in failures if each[0].test == test] or [e for e in failures if (test or "") in e[0].test]
    chosen = [each for each in chosen if each[0].device.name in (devices or ())] or chosen
    if not chosen:
        hint = did_you_mean(test or "", (entry.test for entry, _ in failures))
        raise UsageError(f"No failure in {stored.path} is of the test {test!r}. {hint}")
    if len(chosen) > 1:
        listed = some((f"{entry.test!r} on {entry.device.name}" for entry, _ in chosen), 10)
        raise UsageError(
            f"{stored.path} has several failures: {listed}. Pick one with --test, and if need be --device."
        )
    return chosen[0]


def reduce_to_folder(
    context: Context, stored: Stored, case_folder: Path, output: Path, time_limit_s: float
) -> tuple[Verdict, list[str]]:
    context = replace(context, folders=replace(context.folders, evidence=context.folders.scratch / "evidence"))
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
    return Verdict.INCONCLUSIVE if found.is_unfinished else Verdict.PASS, lines


def _write(file: TicketFile, folder: Path) -> None:
    path = folder / file.name
    path.parent.mkdir(exist_ok=True)
    if isinstance(file.content, Path):
        shutil.copyfile(file.content, path)
    else:
        path.write_bytes(file.content)
    if path.suffix == ".sh":
        path.chmod(0o755)
