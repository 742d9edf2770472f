"""Finding and reading the files that users name, and writing ours whole or not at all."""

import os
import secrets
from collections.abc import Sequence
from pathlib import Path

from ..errors import UsageError

PathLike = str | os.PathLike[str]
CONFIG_LIMIT_MB = 1


def as_path(written: PathLike) -> Path:
    """A path as people write them: with `~`, and perhaps on Windows."""
    text = os.fspath(written)
    return Path(os.path.expanduser(text if os.path.exists(text) else text.replace("\\", "/")))


def locate(written: PathLike, folders: Sequence[Path], what: str) -> Path:
    """The one file or folder that a path names, taken relative to any of `folders`."""
    candidates = list(dict.fromkeys(os.path.abspath(folder / as_path(written)) for folder in folders))
    found = {os.path.realpath(path): path for path in candidates if os.path.exists(path)}
    if not found:
        raise UsageError(f"The {what} {os.fspath(written)!r} does not exist. Looked for {' and '.join(candidates)}.")
    if len(found) > 1:
        raise UsageError(
            f"The {what} {os.fspath(written)!r} could be {' or '.join(found.values())}. Give an absolute path."
        )
    return Path(*found.values())


def read_text(path: Path, limit_mb: int = CONFIG_LIMIT_MB) -> str:
    try:
        if path.stat().st_size > limit_mb << 20:
            raise UsageError(f"{path} is larger than the {limit_mb} MB allowed for this kind of file.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. If it is the right file, save it as UTF-8.")
    return text


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if os.path.exists(partial):
            partial.unlink()
