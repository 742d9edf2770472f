"""qnn-net-run input lists: one inference a line, each tensor `path` or `name:=path`."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from ..host.files import read_text

LIMIT_MB = 64
_WORD = re.compile(r'(?:"[^"]*"|\S)+')  # only quotes keep a space inside a word


class Entry(NamedTuple):
    """One tensor on a line: its name if the line gives one, and its file as it is written."""

    name: str | None
    path: str


@dataclass(frozen=True)
class Line:
    """One line of an input list, which gives the files of one inference."""

    number: int
    text: str
    entries: list[Entry]


def _entries(line: str, number: int, where: str) -> list[Entry]:
    entries = []
    tightened = ":=".join(part.strip() for part in line.split(":="))
    for word in _WORD.findall(tightened):
        name, separator, path = word.replace('"', "").rpartition(":=")
        if not path or (separator and not name):
            raise UsageError(f"Line {number} of {where} has {word[:80]!r}, which is neither a path nor name:=path.")
        entries.append(Entry(name or None, path))
    named = [entry for entry in entries if entry.name]
    if 0 < len(named) < len(entries):
        raise UsageError(f"Line {number} of {where} names some tensors and not others. Quote paths with spaces.")
    return entries


def parse_input_list(text: str, where: str) -> list[Line]:
    """The lines that give inputs, without blank ones and comments. `where` is what errors call the list."""
    lines = []
    for number, written in enumerate(text.splitlines(), 1):
        stripped = written.strip()
        if stripped and not stripped.startswith(("#", "%")):
            lines.append(Line(number, stripped, _entries(stripped, number, where)))
    if not lines:
        raise UsageError(f"The input list {where} lists no inputs.")
    return lines


def read_input_list(path: Path) -> list[Line]:
    """Read the lines of an input list from its file."""
    return parse_input_list(read_text(path, LIMIT_MB), str(path))
