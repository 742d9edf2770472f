"""Content hashes of files, worked out once for as long as a file does not change."""

import functools
import hashlib
from pathlib import Path

from ..errors import UsageError


@functools.lru_cache(maxsize=4096)
def _digest(path: Path, algorithm: str, *identity: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    try:
        status = path.stat()
        return _digest(path, algorithm, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
