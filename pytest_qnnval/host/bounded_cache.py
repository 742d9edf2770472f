"""The host's cache, kept within a size by removing what was used least recently and no live run holds."""

import os
import secrets
import shutil
import threading
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .cache import MARKER, Cache, lock_of

_RUNS = "runs"
_ENTRIES = "*/" + "[0-9a-f]" * 32  # cache_dir may name a folder in which the user keeps other things


class BoundedCache(Cache):
    """A `Cache` that removes old entries when it grows beyond `limit_mb`, and spares those of live runs.

    Each process lists the entries that it has used, and keeps a lock on the list for as long as it needs them. It does
    so without a limit too, since a project that has one may share the folder.
    """

    def __init__(self, root: Path, limit_mb: float | None) -> None:
        super().__init__(root)
        self._limit = None if limit_mb is None else limit_mb * 1e6
        self._list = self.root / _RUNS / f"{secrets.token_hex(8)}.used"
        self._alive = FileLock(lock_of(self._list), thread_local=False)
        self._used: set[Path] = set()
        self._sizes: dict[Path, int] = {}
        self._mutex = threading.Lock()

    def _note_use(self, folder: Path) -> None:
        with suppress(FileNotFoundError, PermissionError):
            os.utime(folder / MARKER)
        with self._mutex:
            if not self._alive.is_locked:
                self._forget_ended_runs()
                self._alive.acquire()
            if folder not in self._used:
                self._used.add(folder)
                with self._list.open("a", encoding="utf-8") as file:
                    print(folder.name, file=file)

    def _note_growth(self) -> None:
        if self._limit is None:
            return
        with self._mutex, suppress(OSError):  # another process is removing the same entries
            self._forget_ended_runs()
            folders = [path for path in self.root.glob(_ENTRIES) if path.is_dir()]
            folders.sort(key=_last_use)
            excess = sum(map(self._size, folders)) - self._limit
            for folder in folders:
                if excess > 0 and folder not in self._used and self._remove(folder):
                    excess -= self._sizes.pop(folder, 0)

    def close(self) -> None:
        """Let go of this process's entries, and hold the cache to its limit."""
        with self._mutex:
            self._used.clear()
            self._alive.release()
        self._note_growth()

    def _size(self, folder: Path) -> int:
        """An entry's bytes. They are remembered only once it is finished."""
        if folder not in self._sizes and (folder / MARKER).exists():
            self._sizes[folder] = _bytes_in(folder)
        return self._sizes.get(folder) or _bytes_in(folder)

    def _forget_ended_runs(self) -> None:
        """Delete the lists whose locks are free, since their processes have ended."""
        for used in (self.root / _RUNS).glob("*.used"):
            with suppress(Timeout, PermissionError), FileLock(lock_of(used), timeout=0):
                used.unlink(missing_ok=True)
                lock_of(used).unlink(missing_ok=True)

    def _remove(self, folder: Path) -> bool:
        """Remove an entry unless a live run has used it, and return whether it went.

        A run lists an entry while it has that entry's lock, so under the lock the lists are up to date.
        """
        with suppress(Timeout), FileLock(lock_of(folder), timeout=0):
            lists = (self.root / _RUNS).glob("*.used")
            is_in_use = any(folder.name in used.read_text(encoding="utf-8") for used in lists)
            if not is_in_use:
                (folder / MARKER).unlink(missing_ok=True)
                shutil.rmtree(folder)
                return True
        return False


def _last_use(folder: Path) -> float:
    with suppress(FileNotFoundError):
        return (folder / MARKER).stat().st_mtime
    return 0


def _bytes_in(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += file.lstat().st_size
    return total
