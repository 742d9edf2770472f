"""A folder of results that are costly to make, shared safely between threads, processes and checkouts."""

import functools
import hashlib
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from filelock import FileLock

from ..errors import InfrastructureError

T = TypeVar("T")
MARKER = ".entry.json"
_LAYOUT = "v1"
_PRODUCERS = ("native", "host", "config", "artifacts", "compile")


def key_of(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:32]


class RunningKey:
    """`key_of(*parts, items)` for a list of items that arrive in pieces, and are not kept."""

    def __init__(self, *parts: Any) -> None:
        self._hash = hashlib.sha256(msgspec.json.encode([*parts, []], order="deterministic").removesuffix(b"]]"))
        self._separator = b""

    def extend(self, items: Iterable[str]) -> None:
        for item in items:
            self._hash.update(self._separator + msgspec.json.encode(item))
            self._separator = b","

    def __str__(self) -> str:
        whole = self._hash.copy()
        whole.update(b"]]")
        return whole.hexdigest()[:32]


@functools.cache
def _own_code() -> str:
    """Stands for the packages whose code shapes an entry. It is in every key, so no other release's entry is used."""
    package = Path(__file__).parent.parent
    return key_of([file.read_bytes() for name in _PRODUCERS for file in sorted((package / name).glob("[!.]*.py"))])


def lock_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.lock")


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root / _LAYOUT

    def entry(
        self,
        shelf: str,
        key: str,
        kind: type[T],
        produce: Callable[[Path], T],
        is_intact: Callable[[Path, T], bool] = lambda folder, value: True,
    ) -> tuple[Path, T]:
        """An entry's folder and value. `produce` fills the empty folder, once, however many ask at the same time."""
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
                        return folder, value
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
        return folder, value

    def forget(self, shelf: str) -> None:
        """Have every entry of a shelf made anew. One that is being made meanwhile is not disturbed."""
        for marker in (self.root / shelf).glob(f"*/{MARKER}"):
            marker.unlink(missing_ok=True)

    def _note_use(self, folder: Path) -> None:
        """An entry is about to be read or made, under its lock."""

    def _note_growth(self) -> None:
        """An entry has been added."""
