"""The memory that a context binary says it needs. MB are millions of bytes."""

from collections.abc import Iterable, Sequence

import msgspec

from .info import BinaryInfo

_PARTS = {"weights": "weights", "io": "I/O", "op_data": "op data", "spill_fill": "spill-fill buffer"}


class Sizes(msgspec.Struct, frozen=True, omit_defaults=True):
    """A binary's file size and the parts of its memory, in bytes over all graphs. None is a size that is not stated."""

    file: int | None = None
    weights: int | None = None
    io: int | None = None
    op_data: int | None = None
    spill_fill: int | None = None

    @property
    def unknown(self) -> list[str]:
        """The parts of the memory that are not stated, in words."""
        return [words for part, words in _PARTS.items() if getattr(self, part) is None]

    @property
    def stated_mb(self) -> float:
        """The sum of the parts that are stated, which is the least that the memory can be."""
        return sum(getattr(self, part) or 0 for part in _PARTS) / 1e6

    @property
    def memory_mb(self) -> float | None:
        """The whole memory, or None if any part of it is not stated."""
        return None if self.unknown else self.stated_mb

    @property
    def file_mb(self) -> float | None:
        return None if self.file is None else self.file / 1e6

    def __str__(self) -> str:
        parts = [f"{words} {_megabytes(getattr(self, part))}" for part, words in _PARTS.items()]
        memory = "unknown" if self.memory_mb is None else f"{self.memory_mb:.4g} MB"
        return f"memory {memory} ({', '.join(parts)})"


def _megabytes(size: int | None) -> str:
    return "unknown" if size is None else f"{size / 1e6:.4g} MB"


def _sum(sizes: Iterable[int | None]) -> int | None:
    """The sum of sizes, or None if any is unknown."""
    total = 0
    for size in sizes:
        if size is None:
            return None
        total += size
    return total


def sizes_of(info: BinaryInfo, file_bytes: int | None) -> Sizes:
    """The sizes of one context binary, over all of its graphs, since loading it loads them all."""
    graphs = info.graphs
    # Each graph states the shared weights, which count once.
    shared = max((graph.shared_weights_bytes or 0 for graph in graphs), default=0)
    return Sizes(
        file=file_bytes,
        weights=_sum([shared, *(graph.weights_bytes for graph in graphs)]),
        io=_sum(graph.io_bytes for graph in graphs),
        op_data=_sum(graph.op_data_bytes for graph in graphs),
        spill_fill=_sum(graph.spill_fill_bytes for graph in graphs),
    )


def total_of(contexts: Sequence[Sizes], file_bytes: int) -> Sizes:
    """The sizes of a container, whose contexts are all loaded together."""
    parts = {}
    for part in _PARTS:
        parts[part] = _sum(getattr(sizes, part) for sizes in contexts)
    return Sizes(file=file_bytes, **parts)
