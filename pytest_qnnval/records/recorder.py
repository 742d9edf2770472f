"""Writing a record as its run goes on, so that a killed run keeps what it finished."""

import subprocess
import time
from collections.abc import Sequence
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
    if isinstance(value, list | tuple):
        return [valid_text(item) for item in value]
    return value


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
    converted = plain(value)
    if converted is value:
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
    """An empty record of a run that begins now, with the commit of the project in that folder."""
    now = time.time_ns()
    return Record(version=VERSION, started=utc_text(now), started_ns=now, git_commit=_git_commit(project))


def _format_for(entries: Sequence[Entry]) -> int:
    """The oldest record format that can hold these entries."""
    needed = 1
    for entry in entries:
        for result in entry.results:
            needed = max(needed, result.first_format)
    return needed


class Recorder:
    """A record and its file. A finished entry is written once, and only what follows it in the file is rewritten."""

    def __init__(self, folder: Path, record: Record) -> None:
        self.path = folder / FILE_NAME
        self.record = record
        self._finished = {entry.key: entry for entry in record.tests}
        self._under_way: dict[tuple[str, str], bytes] = {}
        self._verdict = Verdict.INCONCLUSIVE
        # The file holds its head, the finished entries, those under way, and its ending. These are in bytes.
        self._head_size = 0
        self._settled_size = 0  # of the head and the finished entries, which are never written again
        self._size = 0

    def finished(self, key: tuple[str, str]) -> Entry | None:
        """The finished entry with this `Entry.key`, if there is one."""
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
        needed = _format_for(entries)
        if needed > self.record.qnnval_record:  # the format stands in the first line, so the file is begun again
            self.record.qnnval_record = needed
            self._size = 0
            entries = tuple(self.record.tests)
        self._extend([msgspec.json.encode(entry) for entry in entries])

    def _begin_file(self) -> None:
        """Write the record's own fields, with an empty list of tests."""
        fields = msgspec.structs.asdict(self.record)
        del fields["tests"], fields["verdict"]
        head = msgspec.json.encode(fields).removesuffix(b"}") + b"," + TESTS_BEGIN
        write_atomically(self.path, head + b"]}")
        self._head_size = self._settled_size = len(head)

    def _extend(self, finished: list[bytes]) -> None:
        """Write newly finished entries after the earlier ones, and then those under way and the file's ending."""
        if not self._size:
            self._begin_file()
        lines = [b"\n," + line for line in (*finished, *self._under_way.values())]
        if lines and self._settled_size == self._head_size:  # the very first entry has no comma before it
            lines[0] = b"\n" + lines[0].removeprefix(b"\n,")
        verdict = self._verdict
        if self._under_way:
            verdict = worst([verdict, Verdict.INFRASTRUCTURE])
        ending = b'\n],"verdict":"%s"}' % verdict.encode()
        # Padding covers a longer, earlier ending, so one write always leaves valid JSON.
        data = b"".join([*lines, ending]).ljust(self._size - self._settled_size)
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
