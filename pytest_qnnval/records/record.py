"""One run's record, and reading and writing it."""

import os
import subprocess
import time
from pathlib import Path

import msgspec

from ..config.files import write_atomically
from ..errors import UsageError, Verdict, worst
from .results import AnyResult, Result

FORMAT = 1
FILE_NAME = "record.json"
LIMIT_MB = 2048


class DeviceFacts(msgspec.Struct, frozen=True, kw_only=True):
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
    checks: list[AnyResult] = []
    events: list[str] = []


class Record(msgspec.Struct, kw_only=True):
    qnnval_record: int = FORMAT
    version: str
    started: str
    complete: bool = False
    git_commit: str | None = None
    verdict: Verdict = Verdict.NOT_JUDGED
    findings: list[AnyResult] = []
    """About the run as a whole, such as tests that vanished."""
    tests: list[Entry] = []


def verdict_of(results: list[AnyResult]) -> Verdict:
    """A test is not judged only if it judged nothing else."""
    asserted: list[Result] = [result for result in results if result.asserted]
    verdict = worst(result.verdict for result in asserted)
    passed_something = any(result.passed_something for result in asserted)
    return Verdict.PASS if verdict is Verdict.NOT_JUDGED and passed_something else verdict


def _git_commit(folder: Path) -> str | None:
    try:
        described = ["git", "describe", "--always", "--abbrev=40", "--dirty", "--exclude=*"]
        done = subprocess.run(described, cwd=folder, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() or None


class Recorder:
    """Keeps the file whole after every change, so that a killed run keeps what it finished."""

    def __init__(self, folder: Path, project: Path) -> None:
        from importlib.metadata import version

        self.path = folder / FILE_NAME
        started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self.record = Record(version=version("pytest-qnnval"), started=started, git_commit=_git_commit(project))
        self._entries: dict[tuple[str, str], tuple[Entry, msgspec.Raw]] = {}

    def _encode(self, entry: Entry) -> None:
        """Once for each entry, since the file is written again after every test."""
        self._entries[entry.test, entry.device.name] = (entry, msgspec.Raw(msgspec.json.encode(entry)))

    def put(self, entry: Entry) -> None:
        self._encode(entry)
        self.record.tests = [entry for entry, _ in self._entries.values()]
        self.write()

    def adopt(self, record: Record) -> None:
        self.record = record
        for entry in record.tests:
            self._encode(entry)
        self.write()

    def write(self) -> None:
        record = self.record
        verdicts = [*(entry.verdict for entry in record.tests), *(found.verdict for found in record.findings)]
        record.verdict = worst(verdict for verdict in verdicts if verdict is not Verdict.NOT_JUDGED)
        fields = {**msgspec.structs.asdict(record), "tests": [encoded for _, encoded in self._entries.values()]}
        write_atomically(self.path, msgspec.json.encode(fields))


class _Version(msgspec.Struct):
    qnnval_record: int


def find_record(path: Path, ignoring: Path | None = None) -> Path:
    """A record, the one in a run's folder, or the newest in a results folder other than the run `ignoring`."""
    if not path.is_dir():
        return path
    runs = (file for file in path.glob(f"*/{FILE_NAME}") if not (ignoring and file.parent.name == ignoring.name))
    found = [*path.glob(FILE_NAME)] or sorted(runs, key=os.path.getmtime)
    if not found:
        raise UsageError(f"The folder {path} holds no {FILE_NAME}.")
    return found[-1]


def read_record(path: Path) -> Record:
    try:
        if path.stat().st_size > LIMIT_MB << 20:
            raise UsageError(f"{path} is larger than the {LIMIT_MB} MB allowed for a record.")
        data = path.read_bytes()
        version = msgspec.json.decode(data, type=_Version).qnnval_record
        if version > FORMAT:
            raise UsageError(
                f"{path} is a record of format version {version}, and this release reads up to {FORMAT}. "
                "Upgrade pytest-qnnval."
            )
        return msgspec.json.decode(data, type=Record)
    except OSError as error:
        raise UsageError(f"Cannot read the record {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"{path} is truncated, damaged or not a qnnval record: {error}.") from None
