"""A folder of results that are costly to make, shared safely between threads, processes and checkouts."""

import functools
import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from filelock import FileLock

from ..errors import InfrastructureError

T = TypeVar("T")
MARKER = ".entry.json"
_LAYOUT = "v1"
_PRODUCERS = ("native", "host", "config", "artifacts", "compile")


def key_of(*parts: Any) -> str:
    """A key of 32 hex digits for values that JSON can hold. The order of a dictionary's items does not count."""
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:32]


class RunningKey:
    """`key_of(*parts, items)` for a list of items that arrive in pieces, and are not kept."""

    def __init__(self, *parts: Any) -> None:
        self._hash = hashlib.sha256(msgspec.json.encode([*parts, []], order="deterministic").removesuffix(b"]]"))
        self._separator = b""

    def extend(self, items: Iterable[str]) -> None:
        """Add items to the end of the list."""
        for item in items:
            self._hash.update(self._separator + msgspec.json.encode(item))
            self._separator = b","

    def __str__(self) -> str:
        whole = self._hash.copy()
        whole.update(b"]]")
        return whole.hexdigest()[:32]


@functools.cache
def _own_code() -> str:
    """A hash of the packages whose code shapes an entry. It is in every key, so no other release's entry is used."""
    package = Path(__file__).parent.parent
    sources = []
    for name in _PRODUCERS:
        sources += [file.read_bytes() for file in sorted((package / name).glob("[!.]*.py"))]
    return key_of(sources)


def lock_of(path: Path) -> Path:
    """The lock file that guards a path."""
    return path.with_name(f"{path.name}.lock")


class Entry(NamedTuple, Generic[T]):
    """One result in the cache: the folder with its files, and the value that was stored with them."""

    folder: Path
    value: T


class Cache:
    """A folder of entries, each on a named shelf under a key. It never removes one to save space."""

    def __init__(self, root: Path) -> None:
        self.root = root / _LAYOUT

    def entry(
        self,
        shelf: str,
        key: str,
        kind: type[T],
        produce: Callable[[Path], T],
        is_intact: Callable[[Path, T], bool] = lambda folder, value: True,
    ) -> Entry[T]:
        """Find an entry, or make it if it is absent, unreadable or refused by `is_intact`.

        `produce` fills the empty folder and returns the value, which is of the type `kind`. It runs once, however many
        threads and processes ask at the same time.
        """
        key = key_of(key, _own_code())
        folder = self.root / shelf / key
        marker = folder / MARKER
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(lock_of(folder)):
                self._note_use(folder)
                try:
                    value = msgspec.json.decode(marker.read_bytes(), type=kind)
                    if is_intact(folder, value):
                        return Entry(folder, value)
                except (OSError, msgspec.DecodeError):
                    pass
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                try:
                    value = produce(folder)
                    marker.write_bytes(msgspec.json.encode(value))
                except (OSError, InfrastructureError):
                    shutil.rmtree(folder, ignore_errors=True)  # or what filled the disk would keep it full
                    raise
        except OSError as error:
            raise InfrastructureError(f"Cannot use the cache folder {folder}: {error}.") from None
        self._note_growth()
        return Entry(folder, value)

    def forget(self, shelf: str) -> None:
        """Have every entry of a shelf made anew. One that is being made meanwhile is not disturbed."""
        for marker in (self.root / shelf).glob(f"*/{MARKER}"):
            marker.unlink(missing_ok=True)

    def _note_use(self, folder: Path) -> None:
        """Called under an entry's lock before it is read or made, for a subclass to act on."""

    def _note_growth(self) -> None:
        """Called once an entry has been added, for a subclass to act on."""
