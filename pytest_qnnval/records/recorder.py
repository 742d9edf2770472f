"""Writing a record as its run goes on, so that a killed run keeps what it finished."""

import subprocess
import time
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..errors import InfrastructureError, QnnvalError, Verdict, worst
from ..host.files import write_atomically
from ..scalars import plain
from ..version import VERSION
from .record import FILE_NAME, TESTS_BEGIN, Entry, Record, utc_text
from .results import Result

R = TypeVar("R", bound=Result)


def valid_text(value: Any) -> Any:
    """Nested built-in values, with any bytes of a file name that are not UTF-8 spelt as escapes."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {valid_text(key): valid_text(item) for key, item in value.items()}
    return list(map(valid_text, value)) if isinstance(value, list | tuple) else value


def as_recorded(result: R) -> R:
    """A result as it will read back from a record. One that would not is an error now, and not a lost record later."""
    try:
        try:
            encoded = msgspec.json.encode(result, enc_hook=_plain_or_refuse)
        except UnicodeEncodeError:
            encoded = msgspec.json.encode(valid_text(msgspec.to_builtins(result, enc_hook=_plain_or_refuse)))
        return msgspec.json.decode(encoded, type=type(result))
    except (TypeError, OverflowError, msgspec.MsgspecError) as error:
        raise QnnvalError(f"The {result.kind} result holds a value that cannot be recorded: {error}.") from None


def _plain_or_refuse(value: object) -> object:
    if (converted := plain(value)) is value:
        raise TypeError(f"it is a {type(value).__name__}")
    return converted


def _git_commit(folder: Path) -> str | None:
    try:
        described = ["git", "describe", "--always", "--abbrev=40", "--dirty", "--exclude=*"]
        done = subprocess.run(described, cwd=folder, capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() or None


def new_record(project: Path) -> Record:
    now = time.time_ns()
    return Record(version=VERSION, started=utc_text(now), started_ns=now, git_commit=_git_commit(project))


class Recorder:
    """A record and its file. A finished entry is written once, and only what follows it in the file is rewritten."""

    def __init__(self, folder: Path, record: Record) -> None:
        self.path = folder / FILE_NAME
        self.record = record
        self._finished = {entry.key: entry for entry in record.tests}
        self._under_way: dict[tuple[str, str], bytes] = {}
        self._verdict = Verdict.INCONCLUSIVE
        self._head_size = self._settled_size = self._size = 0

    def finished(self, key: tuple[str, str]) -> Entry | None:
        return self._finished.get(key)

    def begin(self, entry: Entry) -> None:
        """Write what is to stand for a test if the run is killed before that test ends."""
        if entry.key not in self._finished:
            self._under_way[entry.key] = msgspec.json.encode(entry)
            self._extend([])

    def put(self, *entries: Entry) -> None:
        """Write finished entries. In the final record, each replaces an earlier one of its test."""
        for entry in entries:
            self._finished[entry.key] = entry
            self._under_way.pop(entry.key, None)
            self._verdict = worst([self._verdict, entry.verdict])
        self.record.tests = list(self._finished.values())
        needed = max((result.first_format for entry in entries for result in entry.results), default=1)
        if needed > self.record.qnnval_record:  # the format stands in the first line, so the file is begun again
            self.record.qnnval_record, self._size, entries = needed, 0, tuple(self.record.tests)
        self._extend([msgspec.json.encode(entry) for entry in entries])

    def _extend(self, finished: list[bytes]) -> None:
        if not self._size:
            fields = msgspec.structs.asdict(self.record)
            del fields["tests"], fields["verdict"]
            head = msgspec.json.encode(fields)[:-1] + b"," + TESTS_BEGIN
            write_atomically(self.path, head + b"]}")
            self._head_size = self._settled_size = len(head)
        lines = [b"\n," + line for line in (*finished, *self._under_way.values())]
        if lines and self._settled_size == self._head_size:
            lines[0] = b"\n" + lines[0][2:]
        verdict = worst([self._verdict, *[Verdict.INFRASTRUCTURE] * bool(self._under_way)])
        # Padding covers a longer, earlier ending, so one write always leaves valid JSON.
        data = b"".join([*lines, b'\n],"verdict":"%s"}' % verdict.encode()]).ljust(self._size - self._settled_size)
        try:
            with self.path.open("r+b") as file:
                file.seek(self._settled_size)
                file.write(data)
        except OSError as error:
            raise InfrastructureError(f"Cannot write {self.path}: {error.strerror}.") from None
        self._size = self._settled_size + len(data)
        self._settled_size += sum(map(len, lines[: len(finished)]))

    def finish(self) -> None:
        """Replace the file with the final one."""
        write_atomically(self.path, msgspec.json.encode(self.record))
