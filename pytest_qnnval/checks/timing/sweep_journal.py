"""The accuracy findings of a sweep under way, kept so that the same sweep can resume after an interruption."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from filelock import FileLock

from ...backends.protocol import Build
from ...errors import DamagedFile, InfrastructureError
from ...host.cache import key_of
from ...host.files import write_atomically
from ...records.results import Comparison, Point

RESUMES_WITHIN_S = 12 * 3600


class Finding(msgspec.Struct):
    """What the accuracy check of one point found."""

    point: Point
    comparison: Comparison | None = None
    """Only for a point that is bit-accurate."""


class _Entry(msgspec.Struct):
    """The content of one file of the journal."""

    finding: Finding
    found_at: float


def program_hashes(build: Build) -> list[str]:
    """The SHA-256 of a build's shipped program, and then those of its twins."""
    return [program.sha256 for program in (build.shipped, *build.twins)]


def _is_recent(moment: float) -> bool:
    return abs(time.time() - moment) <= RESUMES_WITHIN_S


@dataclass(frozen=True)
class Journal:
    """Keeps findings in files, by P and the candidate's bytes. Without a stem for their paths, it keeps nothing."""

    stem: Path | None = None

    def _file(self, p: int, build: Build) -> Path | None:
        if self.stem is None:
            return None
        key = key_of(p, program_hashes(build))
        return self.stem.with_name(f"{self.stem.name}-{key}.json")

    def recall(self, p: int, build: Build) -> Finding | None:
        """The finding that was kept for this build, if it is recent and can be read."""
        file = self._file(p, build)
        if file:
            with suppress(OSError, msgspec.DecodeError):
                entry = msgspec.json.decode(file.read_bytes(), type=_Entry)
                if _is_recent(entry.found_at):
                    return entry.finding
        return None

    def keep(self, build: Build, finding: Finding) -> None:
        """Write a finding down, for `recall` in a later run of the same sweep."""
        file = self._file(finding.point.p, build)
        if file:
            write_atomically(file, msgspec.json.encode(_Entry(finding, time.time())))


def _remove(files: Sequence[Path]) -> None:
    for file in files:
        with suppress(OSError):
            file.unlink()


def _expired(folder: Path) -> Iterator[Path]:
    for file in folder.glob("*.json"):
        with suppress(OSError):
            if not _is_recent(file.stat().st_mtime):
                yield file


@contextmanager
def open_journal(folder: Path, identity: str) -> Iterator[Journal]:
    """Open the journal of the sweep with this identity for the block.

    The journal outlives the block only after Ctrl-C, a kill or a failure of the lab other than a damaged file.

    It is locked meanwhile, so that a twin of this sweep that runs at the same time neither reads nor writes it.
    """
    lock = FileLock(folder / f"{identity}.lock")
    with suppress(OSError):  # which includes the lock's own timeout
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    if not lock.is_locked:
        yield Journal()
        return
    is_interrupted = False
    try:
        _remove(list(_expired(folder)))
        yield Journal(folder / identity)
    except BaseException as error:
        is_lab_fault = isinstance(error, InfrastructureError) and not isinstance(error, DamagedFile)
        is_interrupted = is_lab_fault or not isinstance(error, Exception)
        raise
    finally:
        if not is_interrupted:
            _remove(list(folder.glob(f"{identity}-*.json")))
        lock.release()
