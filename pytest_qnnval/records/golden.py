"""Golden tensors, shared by the runs of a results folder and stored once each, by hash."""

import secrets
import shutil
from pathlib import Path

from ..host.digests import file_digest

FOLDER = "golden"


def keep(results: Path, file: Path) -> str:
    """Copy a tensor's file into the store unless it is there, and give its hash."""
    digest = file_digest(file)
    if find(results, digest) is None:
        (results / FOLDER).mkdir(exist_ok=True)
        partial = shutil.copyfile(file, results / FOLDER / f".{secrets.token_hex(8)}.partial")
        partial.replace(results / FOLDER / digest)
    return digest


def find(results: Path, digest: str) -> Path | None:
    """The stored file with this hash, or None if it is missing or damaged."""
    path = results / FOLDER / Path(digest).name
    return path if path.is_file() and file_digest(path) == digest else None
