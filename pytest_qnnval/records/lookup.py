"""Which record a path stands for. In a results folder, the records themselves decide, never the files' dates."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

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
        """Read the record that a path stands for, as `find_record` picks it."""
        found = find_record(path).absolute()
        return cls(read_record(found), found)

    def golden_file(self, digest: str) -> Path | None:
        """The golden tensor with this hash, from the results folder or else the run's own. None if neither has it."""
        return golden.find(self.path.parent.parent, digest) or golden.find(self.path.parent, digest)

    @property
    def has_golden(self) -> bool:
        """Whether the run kept any golden tensors."""
        for entry in self.record.tests:
            if any(isinstance(result, Hashed) and result.golden for result in entry.results):
                return True
        return False

    def __str__(self) -> str:
        how = f" ({self.how_chosen})" if self.how_chosen else ""
        return f"{self.path}, started {self.record.started}{how}"


class _Outcome(msgspec.Struct):
    """The outline of a result."""

    kind: str
    verdict: Verdict
    asserted: bool = True


class _Name(msgspec.Struct):
    """The outline of a device."""

    name: str


class _Test(msgspec.Struct):
    """The outline of an entry."""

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
        changes = []
        for test in self.tests:
            changes += [check for check in test.checks if check.kind == "change"]
        if any(each.asserted and is_failure(each.verdict) for each in (*changes, *self.findings)):
            was_diffed = changes or self.findings[0].kind == "change"
            return "failed its own diff" if was_diffed else "failed as a whole"
        return None if self.tests else "holds no tests"

    @property
    def made_every_check(self) -> bool:
        """Whether no test was cut short by the lab or by bad usage."""
        for test in self.tests:
            problems = [check for check in test.checks if check.kind == "problem"]
            if is_failure(test.verdict) and any(problem.verdict is not Verdict.FAIL for problem in problems):
                return False
        return True


class Started(Protocol):
    """A record, or as much of one as says when its run began."""

    started: str
    started_ns: int | None


def start_of(run: Started) -> tuple[str, int]:
    """A key that puts runs in the order in which they began."""
    return run.started, run.started_ns or 0


def _made(run: _Outline) -> tuple[str, int]:
    """A key like `start_of`, by which a copy that `qnnval diff` wrote counts from when that was."""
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
    """The record file that a path stands for: itself, the one in a run's folder, or the newest in a results folder."""
    if not _is_results_folder(path):
        return path / FILE_NAME if path.is_dir() else path
    runs, unreadable = _runs(path)
    last_by_name = max([*runs, *unreadable])
    if last_by_name in unreadable:
        raise unreadable[last_by_name]
    return max(reversed(runs), key=lambda file: _made(runs[file]))


class _Fitness(NamedTuple):
    """How well a run suits as the reference, with what matters most first."""

    is_same_front: bool
    """Whether both runs are pytest's, or both a command's."""
    shares_a_device: bool
    made_every_check: bool


def _fitness(run: _Outline, devices: Collection[str], is_command: bool) -> _Fitness:
    return _Fitness(
        is_same_front=run.tests[0].test.startswith(COMMAND_PREFIX) == is_command,
        shares_a_device=any(test.device.name in devices for test in run.tests),
        made_every_check=run.made_every_check,
    )


def _candidates(runs: dict[Path, _Outline], folder: Path, new: Stored | None) -> dict[Path, _Outline]:
    """The runs less the new one itself and, if this is its own results folder, less the later ones."""
    if new and new.path.parent.parent.samefile(folder):
        return {file: run for file, run in runs.items() if start_of(run) < start_of(new.record)}
    if new and new.record.started_ns:
        return {file: run for file, run in runs.items() if start_of(run) != start_of(new.record)}
    return runs


def _how_chosen(passed_over: Sequence[Path], objections: Mapping[Path, str | None]) -> str:
    how = "the newest run that is fit to be the reference"
    reasons = []
    for file in reversed(passed_over):
        reason = objections[file] or "checked other things, or fewer"
        reasons.append(f"{file.parent.name} {reason}")
    return f"{how}; passed over: {some(reasons, 3)}" if reasons else how


def choose_reference(path: Path, devices: Collection[str], new: Stored | None = None) -> Stored:
    """The record that a run on `devices` is held to. `new` is that run's own record, if it has one already."""
    if not _is_results_folder(path):
        return Stored.at(path)
    readable, unreadable = _runs(path)
    runs = _candidates(readable, path, new)
    objections: dict[Path, str | None] = dict.fromkeys(unreadable, "cannot be read")
    for file, run in runs.items():
        objections[file] = run.objection
    usable = [file for file in runs if objections[file] is None]
    if not usable:
        reasons = [f"{file.parent.name} {objection}" for file, objection in reversed(objections.items())]
        why = some(reasons, 3) or "none is earlier than the new one"
        raise UsageError(
            f"No run in {path} can be the reference: {why}. "
            "To compare with one of them all the same, name its own folder."
        )
    is_command = new is not None and any(entry.is_command for entry in new.record.tests)
    chosen = max(reversed(usable), key=lambda file: _fitness(runs[file], devices, is_command))
    files = list(runs)
    later = files[files.index(chosen) + 1 :]
    return Stored(read_record(chosen), chosen.absolute(), _how_chosen([*later, *unreadable], objections))
