"""FlatBuffers tables read by field number, with the bounds checks that the library leaves out."""

import itertools
import mmap
from collections.abc import Iterator
from typing import Any

from flatbuffers import number_types  # type: ignore[import-untyped]
from flatbuffers.table import Table  # type: ignore[import-untyped]

MAX_TABLES = 250_000
_MAX_TEXT = 4096


class FlatTable:
    """One table of a FlatBuffer. A field's number is its place in the schema, where a union counts as two."""

    def __init__(self, data: mmap.mmap, pointer: int = 0, opened: Iterator[int] | None = None) -> None:
        """The table that the offset at `pointer` leads to: by default the file's root."""
        # Tables can be shared, so a small file can describe billions.
        self._opened = opened or itertools.count()
        if next(self._opened) > MAX_TABLES:
            raise ValueError(f"it has more than the {MAX_TABLES:,} entries allowed")
        self._data = data
        self._table = Table(data, Table(data, 0).Indirect(pointer))

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))

    def has(self, field: int) -> bool:
        return bool(self._offset(field))

    def number(self, field: int, kind: str) -> int:
        """The integer in a field, or 0 if that is absent. `kind` is its type, such as "Uint32"."""
        flags: Any = getattr(number_types, f"{kind}Flags")
        return int(self._table.GetSlot(4 + 2 * field, 0, flags))

    def extent(self, field: int, width: int = 1) -> tuple[int, int]:
        """Where a vector's items start, and how many there are."""
        offset = self._offset(field)
        if not offset:
            return 0, 0
        start, count = self._table.Vector(offset), self._table.VectorLen(offset)
        if start + count * width > len(self._data):
            raise ValueError("a list runs past the end of the file")
        return start, count

    def short_bytes(self, field: int) -> bytes:
        """A string or byte vector, cut to a length that suits names and options."""
        start, count = self.extent(field)
        return self._data[start : start + min(count, _MAX_TEXT)]

    def text(self, field: int) -> str:
        return self.short_bytes(field).decode(errors="replace")

    def table(self, field: int) -> "FlatTable":
        """The table in a field that must be there."""
        offset = self._offset(field)
        if not offset:
            raise ValueError("a required entry is missing")
        return FlatTable(self._data, self._table.Pos + offset, self._opened)

    def item(self, field: int, index: int) -> "FlatTable":
        """One of a vector of tables."""
        start, count = self.extent(field, 4)
        if not 0 <= index < count:
            raise ValueError(f"it refers to entry {index:,} of a list of {count:,}")
        return FlatTable(self._data, start + 4 * index, self._opened)

    def items(self, field: int) -> Iterator["FlatTable"]:
        """Each of a vector of tables, opened only when it is reached."""
        start, count = self.extent(field, 4)
        return (FlatTable(self._data, start + 4 * index, self._opened) for index in range(count))
