"""Finding and reading the files that users name, and writing ours whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InfrastructureError, QnnvalError, UsageError
from .faults import HOST_ERRNOS

PathLike = str | os.PathLike[str]
CONFIG_LIMIT_MB = 1


def as_path(written: PathLike) -> Path:
    """Turn a path as people write it into a `Path`: it may begin with `~`, or have Windows' backslashes."""
    text = os.fspath(written)
    if not os.path.exists(text):
        text = text.replace("\\", "/")
    return Path(os.path.expanduser(text))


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
    (path,) = found.values()
    return Path(path)


def file_error(what: str, error: OSError) -> QnnvalError:
    """The error to raise for a failed file operation, with a message that begins with `what`.

    A full or failing disk is the host's fault. Anything else, such as a missing file, is in what was asked.
    """
    kind = InfrastructureError if error.errno in HOST_ERRNOS else UsageError
    return kind(f"{what}: {error.strerror or error}.")


def read_text(path: Path, limit_mb: int = CONFIG_LIMIT_MB) -> str:
    """Read a user's text file. Raise `UsageError` if it is larger than `limit_mb`, or is not UTF-8."""
    try:
        if path.stat().st_size > limit_mb << 20:
            raise UsageError(f"{path} is larger than the {limit_mb} MB allowed for this kind of file.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise file_error(f"Cannot read {path}", error) from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text. If it is the right file, save it as UTF-8.")
    return text


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only if the block ends well."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        if path.exists() and not path.is_file():
            kind = "directory" if path.is_dir() else "special file"
            raise UsageError(f"Cannot write {path}: it is a {kind}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        raise file_error(f"Cannot write {path}", error) from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, whose contents appear at `path` only if the block ends well."""
    path = path.resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} is not an empty folder, and what it holds could be taken for this command's.")
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        partial.mkdir(parents=True)
        yield partial
        if path.exists():  # it may be the working folder
            for each in list(partial.iterdir()):
                shutil.move(each, path)
        else:
            partial.rename(path)
    except OSError as error:
        raise file_error(f"Cannot write {path}", error) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def link_or_copy(source: Path, destination: Path) -> None:
    """Make a hard link to a file, or a copy where that cannot be done."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file whole or not at all, and make its folder if need be."""
    with replacing(path) as partial:
        partial.write_bytes(data)
