"""How full a target's store is, and which of its entries go to make room.

A ledger beside the store holds its size and its number of entries, so that a push need not list it. The store is
surveyed only when entries have to go, or when something else has changed it since the ledger was written.
"""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from ..transports.shell import Shell, quote

MOST_ENTRIES = 4096  # a survey lists them all, and a data set adds one for each input
# More goes than has to, so that the pushes which follow need no survey.
_KEPT_SHARE_OF_BYTES, _KEPT_SHARE_OF_ENTRIES = 0.9, 0.75
_BLOCK = 4096

LEDGER = "../usage"
"""The ledger's path from the store's folder, where the scripts that follow run."""
# What a push left when its link was cut must not count as used space.
_DISK = "rm -rf ../runs/partial*; df -Pk .; command -v tar >/dev/null && echo has tar"
_ENTRIES = "du -sk $(ls -tr) || ls -tr"
SURVEY = f"{{ {_ENTRIES}; {_DISK}; }} 2>/dev/null"
_WHOLE_LEDGER = f'[ ! . -nt {LEDGER} ] && read -r size count last <{LEDGER} && [ "$last" = end ]'
GLANCE = f"{{ {_WHOLE_LEDGER} && echo holds $size $count end || {_ENTRIES}; {_DISK}; }} 2>/dev/null"


@dataclass(frozen=True)
class Usage:
    """The bytes that some entries of the store take, and their number."""

    size: int
    entries: int

    @classmethod
    def of_new_files(cls, sizes: Collection[int], entries: int) -> "Usage":
        """What files of these sizes will take: whole blocks for each, and one more for each entry's folder."""
        blocks = sum(math.ceil(size / _BLOCK) for size in sizes) + entries
        return cls(blocks * _BLOCK, entries)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.size + other.size, self.entries + other.entries)

    @property
    def ledger_line(self) -> str:
        return f"{self.size} {self.entries} end"  # the last word shows that a full disk has not cut it short


@dataclass(frozen=True)
class Room:
    """How full the store and its disk are, as `GLANCE` or `SURVEY` has shown."""

    held: Usage
    sizes: dict[str, int] | None
    """Each entry's size, from the one that was used longest ago. None if only the ledger was read."""
    free: int | None
    """The disk's free bytes, if df tells them."""
    has_tar: bool

    @classmethod
    def read(cls, text: str) -> "Room":
        """Parse the output of either script."""
        free = _free_in(text)
        has_tar = "has tar" in text.split("\n")
        ledger = re.search(r"(?m)^holds (\d+) (\d+) end$", text)
        if ledger:
            held = Usage(size=int(ledger[1]), entries=int(ledger[2]))
            return cls(held, sizes=None, free=free, has_tar=has_tar)
        sizes: dict[str, int] = {}
        for kilobytes, key in re.findall(r"(?m)^(?:(\d+)\s+)?([0-9a-f]{32})$", text):
            sizes.setdefault(key, int(kilobytes or 0) * 1024)
        return cls(Usage(sum(sizes.values()), len(sizes)), sizes, free, has_tar)

    def fits(self, needed: int, limit: float) -> bool:
        """Whether `needed` more bytes fit on the disk and within the store's limits. `limit` is in bytes."""
        is_within_limits = self.held.size + needed <= limit and self.held.entries <= MOST_ENTRIES
        return is_within_limits and (self.free is None or needed <= self.free)

    def to_evict(self, needed: int, limit: float, is_kept: Callable[[str], bool]) -> list[str]:
        """The keys of the oldest entries, as many as give room for `needed` more bytes. It needs a survey's sizes."""
        assert self.sizes is not None
        if self.fits(needed, limit):
            return []
        excess = 0.0
        if self.held.size + needed > limit:
            excess = self.held.size + needed - limit * _KEPT_SHARE_OF_BYTES
        if self.free is not None and needed > self.free:
            excess = max(excess, needed - self.free + self.held.size * (1 - _KEPT_SHARE_OF_BYTES))
        most_entries: float = MOST_ENTRIES
        if self.held.entries > MOST_ENTRIES:
            most_entries *= _KEPT_SHARE_OF_ENTRIES
        evicted: list[str] = []
        for key, size in self.sizes.items():
            is_too_full = excess > 0 or self.held.entries - len(evicted) > most_entries
            if is_too_full and not is_kept(key):
                evicted.append(key)
                excess -= size
        return evicted

    def without(self, evicted: Collection[str]) -> Usage:
        """What the store will hold once these entries have gone."""
        freed = sum(self.sizes[key] for key in evicted) if self.sizes else 0
        return Usage(self.held.size - freed, self.held.entries - len(evicted))


def _free_in(df_output: str) -> int | None:
    match = re.search(r"(\d+)\s+\d+%", df_output)
    return int(match[1]) * 1024 if match else None


def stored_bytes(shell: Shell, root: str) -> int:
    """The bytes that the store takes, all of which it gives up when room is needed."""
    kilobytes = re.match(r"\d+", shell.run(f"du -sk {quote(root)}/store", shell.timeout).text)
    return int(kilobytes[0]) * 1024 if kilobytes else 0


def free_bytes(shell: Shell, folder: str) -> int | None:
    """The free bytes on the disk of a target's folder, or None if df does not tell them."""
    return _free_in(shell.run(f"df -Pk {quote(folder)}").text)
