"""qnn-net-run input lists: one inference a line, each tensor `path` or `name:=path`."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..errors import UsageError
from ..host.files import read_text

LIMIT_MB = 64


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    entries: list[tuple[str | None, str]]


def parse_input_list(text: str, where: str) -> list[Line]:
    lines: list[Line] = []
    for number, written in enumerate(text.splitlines(), 1):
        stripped = written.strip()
        if not stripped or stripped[0] in "#%":
            continue
        entries: list[tuple[str | None, str]] = []
        for word in re.findall(r'(?:"[^"]*"|\S)+', ":=".join(part.strip() for part in stripped.split(":="))):
            name, separator, path = word.replace('"', "").rpartition(":=")
            if not path or (separator and not name):
                raise UsageError(f"Line {number} of {where} has {word[:80]!r}, which is neither a path nor name:=path.")
            entries.append((name or None, path))
        if len({name is None for name, _ in entries}) > 1:
            raise UsageError(f"Line {number} of {where} names some tensors and not others. Quote paths with spaces.")
        lines.append(Line(number, stripped, entries))
    if not lines:
        raise UsageError(f"The input list {where} lists no inputs.")
    return lines


def read_input_list(path: Path) -> list[Line]:
    return parse_input_list(read_text(path, LIMIT_MB), str(path))
