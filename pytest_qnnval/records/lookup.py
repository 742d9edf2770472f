"""Which record a path stands for. In a results folder, the records themselves decide, never the files' dates."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from ..errors import UsageError, Verdict, is_failure
from ..wording import some
from . import golden
from .record import COMMAND_PREFIX, FILE_NAME, Record, read_record, read_record_as, utc_text
from .results import Hashed


@dataclass(frozen=True)
class Stored:
    """A record, and where it is."""

    record: Record
    path: Path
    how_chosen: str = ""

    @classmethod
    def at(cls, path: Path) -> "Stored":
        found = find_record(path).absolute()
        return cls(read_record(found), found)

    def golden_file(self, digest: str) -> Path | None:
        return golden.find(self.path.parent.parent, digest) or golden.find(self.path.parent, digest)

    @property
    def has_golden(self) -> bool:
        results = (result for entry in self.record.tests for result in entry.results)
        return any(isinstance(result, Hashed) and result.golden for result in results)

    def __str__(self) -> str:
        return f"{self.path}, started {self.record.started}" + (f" ({self.how_chosen})" if self.how_chosen else "")


class _Outcome(msgspec.Struct):
    kind: str
    verdict: Verdict
    asserted: bool = True


class _Name(msgspec.Struct):
    name: str


class _Test(msgspec.Struct):
    test: str
    device: _Name
    verdict: Verdict
    checks: list[_Outcome] = []


class _Outline(msgspec.Struct):
    """The part of a record that choosing needs, which is quick to read."""

    started: str
    started_ns: int | None = None
    diffed_ns: int | None = None
    complete: bool = False
    findings: list[_Outcome] = []
    tests: list[_Test] = []

    @property
    def objection(self) -> str | None:
        """Why this run is never the reference unless it is named."""
        if not self.complete:
            return "did not finish"
        changes = [check for test in self.tests for check in test.checks if check.kind == "change"]
        if any(each.asserted and is_failure(each.verdict) for each in (*changes, *self.findings)):
            return "failed its own diff" if changes or self.findings[0].kind == "change" else "failed as a whole"
        return None if self.tests else "holds no tests"

    @property
    def made_every_check(self) -> bool:
        checks = (check for test in self.tests if is_failure(test.verdict) for check in test.checks)
        return not any(check.kind == "problem" and check.verdict is not Verdict.FAIL for check in checks)


class Started(Protocol):
    """A record, or as much of one as says when its run began."""

    started: str
    started_ns: int | None


def start_of(run: Started) -> tuple[str, int]:
    return run.started, run.started_ns or 0


def _made(run: _Outline) -> tuple[str, int]:
    return (utc_text(run.diffed_ns), run.diffed_ns) if run.diffed_ns else start_of(run)


def _runs(folder: Path) -> tuple[dict[Path, _Outline], dict[Path, UsageError]]:
    """The records in a results folder, oldest first, and those that cannot be read."""
    readable, unreadable = {}, {}
    for file in sorted(folder.glob(f"*/{FILE_NAME}")):
        try:
            readable[file] = read_record_as(file, _Outline)
        except UsageError as error:
            unreadable[file] = error
    if not (readable or unreadable):
        raise UsageError(f"The folder {folder} holds no {FILE_NAME}.")
    return dict(sorted(readable.items(), key=lambda item: start_of(item[1]))), unreadable


def _is_results_folder(path: Path) -> bool:
    return path.is_dir() and not (path / FILE_NAME).exists()


def find_record(path: Path) -> Path:
    """A record, the one in a run's folder, or the one that was made last in a results folder."""
    if not _is_results_folder(path):
        return path / FILE_NAME if path.is_dir() else path
    runs, unreadable = _runs(path)
    if (last_by_name := max([*runs, *unreadable])) in unreadable:
        raise unreadable[last_by_name]
    return max(reversed(runs), key=lambda file: _made(runs[file]))


def choose_reference(path: Path, devices: Collection[str], new: Stored | None = None) -> Stored:
    """The record that a run on `devices` is held to. `new` is that run's own record, if it has one already."""
    if not _is_results_folder(path):
        return Stored.at(path)
    runs, unreadable = _runs(path)
    if new and new.path.parent.parent.samefile(path):
        runs = {file: run for file, run in runs.items() if start_of(run) < start_of(new.record)}
    elif new and new.record.started_ns:
        runs = {file: run for file, run in runs.items() if start_of(run) != start_of(new.record)}
    objections = dict.fromkeys(unreadable, "cannot be read") | {f: r.objection for f, r in runs.items()}
    if not (usable := [file for file, objection in objections.items() if objection is None]):
        reasons = some((f"{file.parent.name} {objection}" for file, objection in reversed(objections.items())), 3)
        raise UsageError(
            f"No run in {path} can be the reference: {reasons or 'none is earlier than the new one'}. "
            "To compare with one of them all the same, name its own folder."
        )
    is_command = bool(new and any(entry.is_command for entry in new.record.tests))

    def fitness(file: Path) -> tuple[bool, bool, bool]:
        tests = runs[file].tests
        is_same_front = tests[0].test.startswith(COMMAND_PREFIX) == is_command
        return is_same_front, any(test.device.name in devices for test in tests), runs[file].made_every_check

    chosen = max(reversed(usable), key=fitness)
    later = list(runs)[list(runs).index(chosen) + 1 :]
    passed_over = [
        f"{file.parent.name} {objections[file] or 'checked other things, or fewer'}" for file in (*later, *unreadable)
    ]
    how = "the newest run that is fit to be the reference"
    how += f"; passed over: {some(reversed(passed_over), 3)}" if passed_over else ""
    return Stored(read_record(chosen), chosen.absolute(), how)
