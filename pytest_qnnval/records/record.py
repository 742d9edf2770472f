"""One run's record, and reading it."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from ..errors import UsageError, Verdict
from .results import AnyResult, Result, Run

T = TypeVar("T")
FORMAT = 3
"""The newest format. A record is written in the oldest that can hold its results, so older releases open most."""
FILE_NAME = "record.json"
LIMIT_MB = 2048
TESTS_BEGIN = b'"tests":['
"""How the first line of a record ends while its run is under way. Each further line is one entry."""
COMMAND_PREFIX = "qnnval "
"""How the entries of a `qnnval` command are named. No test id begins so."""

Ending = Literal["ran", "skipped", "xfailed", "lost", "not reached"]


class DeviceFacts(msgspec.Struct, frozen=True, kw_only=True):
    """The device that a test ran on, as far as it is known."""

    name: str
    """What the test was run for: a device, or a pool."""
    member: str | None = None
    """The device that it ran on."""
    soc: str | None = None
    soc_model: int | None = None
    transport: str | None = None
    emulated: bool | None = None
    os: str | None = None
    os_build: str | None = None
    identity: str | None = None


class Entry(msgspec.Struct, kw_only=True):
    """One test on one device."""

    test: str
    device: DeviceFacts
    verdict: Verdict
    verdict_before_diff: Verdict | None = None
    """Set if the test was compared with an earlier record."""
    ending: Ending = "ran"
    checks: list[AnyResult] = []
    runs: list[Run] = []
    """Kept apart from the checks, where a release that does not know this kind of result would refuse it."""
    events: list[str] = []

    @property
    def key(self) -> tuple[str, str]:
        """The test and the device's name, which tell an entry from the others in its record."""
        return self.test, self.device.name

    @property
    def results(self) -> list[Result]:
        """Its runs, and then its checks."""
        return [*self.runs, *self.checks]

    @property
    def is_command(self) -> bool:
        """Whether a `qnnval` command made it, and not a test."""
        return self.test.startswith(COMMAND_PREFIX)

    @property
    def own_verdict(self) -> Verdict:
        """Its verdict without any diff against an earlier record."""
        return self.verdict_before_diff or self.verdict


class Record(msgspec.Struct, kw_only=True):
    """All that one pytest run, or one `qnnval` command, found."""

    qnnval_record: int = 1
    version: str
    started: str
    started_ns: int | None = None
    """The same moment, finely enough to put runs in order."""
    diffed_ns: int | None = None
    """When `qnnval diff` made this copy of a run's record."""
    against: str | None = None
    """The record that this one was compared with."""
    complete: bool = False
    git_commit: str | None = None
    verdict: Verdict = Verdict.NOT_JUDGED
    deselected: list[str] | None = None
    """The tests that were collected and left out. None, here and in the next two, means that it is not known."""
    narrowed_by: list[str] | None = None
    """The arguments that chose among the tests, such as a file's name or `-m hil`."""
    other_failures: list[str] | None = None
    """What pytest failed beside the entries: tests without `qnn`, and files that it could not collect."""
    findings: list[AnyResult] = []
    """About the run as a whole, such as tests that vanished."""
    tests: list[Entry] = []


def utc_text(nanoseconds: int) -> str:
    """A time since the epoch as a record states it, to the second."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(nanoseconds // 10**9))


def case_to_reduce(results: Sequence[Result]) -> str | None:
    """The case that `qnnval reduce` takes for a test: that of its first asserted failure, or else of its first."""
    reducible = [result for result in results if result.case]
    for result in reducible:
        if result.asserted:
            return result.case
    return reducible[0].case if reducible else None


class _Version(msgspec.Struct):
    """The one field that every format of a record has."""

    qnnval_record: int


def _whole_entries(data: bytes) -> bytes:
    """A record whose writer was killed in the middle of an entry, less that entry."""
    head, *lines = data.split(b"\n")
    if not head.endswith(TESTS_BEGIN):
        return data
    whole = []
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        for line in lines:
            msgspec.json.decode(line.removeprefix(b","), type=Entry)
            whole.append(line)
    return b"".join([head, *whole, b'],"verdict":"inconclusive"}'])


def read_record_as(path: Path, kind: type[T]) -> T:
    """Read a record, or only those of its fields that `kind` has. A file that cannot be read is a `UsageError`."""
    try:
        if path.stat().st_size > LIMIT_MB << 20:
            raise UsageError(f"{path} is larger than the {LIMIT_MB} MB allowed for a record.")
        data = path.read_bytes()
        try:
            version = msgspec.json.decode(data, type=_Version).qnnval_record
        except msgspec.DecodeError:
            data = _whole_entries(data)
            version = msgspec.json.decode(data, type=_Version).qnnval_record
        if version > FORMAT:
            raise UsageError(
                f"{path} is a record of format version {version}, and this release reads up to {FORMAT}. "
                "Upgrade pytest-qnnval."
            )
        return msgspec.json.decode(data, type=kind)
    except MemoryError:
        raise UsageError(
            f"The record {path} ({path.stat().st_size >> 20:,} MB) does not fit in the memory that this process may "
            "use. Reading takes several times its size, so use a machine with more memory, or raise the limit."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot read the record {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is truncated, damaged or not a qnnval record: {error}.") from None


def read_record(path: Path) -> Record:
    """Read a whole record. A file that cannot be read is a `UsageError`."""
    return read_record_as(path, Record)
