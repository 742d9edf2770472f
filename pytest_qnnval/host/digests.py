"""Content hashes of files, worked out once for as long as a file does not change."""

import functools
import hashlib
from pathlib import Path
from typing import NamedTuple

from .files import file_error


class FileIdentity(NamedTuple):
    """What changes whenever a file's content does, even if its size and modification date are put back."""

    inode: int
    size: int
    modified_ns: int
    changed_ns: int


def file_identity(path: Path) -> FileIdentity:
    """A file's inode, size and dates, which show without reading it whether it has changed."""
    try:
        status = path.stat()
    except OSError as error:
        raise file_error(f"Cannot read {path}", error) from None
    return FileIdentity(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=4096)
def _digest(path: Path, algorithm: str, identity: FileIdentity) -> str:
    """Hash a file. `identity` is only there as a part of the memo's key."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    """A file's hash in hex. The file is read again only if it has changed."""
    try:
        return _digest(path, algorithm, file_identity(path))
    except OSError as error:
        raise file_error(f"Cannot read {path}", error) from None
