"""A folder in which a build host leaves all that a lab host cannot make for itself. It holds no path, so it can move.

`files/SHA256` are the files, once each. `entries/KEY-SOURCES.json` says which of them, and what else, meets a need.
"""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

from ..errors import BuildError, UsageError
from ..version import VERSION
from .cache import Cache, key_of
from .digests import file_digest
from .files import file_error, link_or_copy, replacing, write_atomically

T = TypeVar("T")
Made = tuple[Sequence[Path], T]
"""Files that lie in one folder, and a value."""
REMEDY = "Run the same tests with --qnn-build-only --qnn-builds DIR on the build host"


@dataclass(frozen=True)
class Need:
    """Something that takes a compiler, a converter or a vendor's library to make."""

    what: str
    """Such as "build of digits P=6 for SA8650"."""
    key: object
    """Any value that JSON can hold, and that no other need has."""
    sources: object = None
    """Hashes of what it is made from. What was made from others is stale."""
    formerly: "Need | None" = None
    """The same need as folders that were written earlier know it."""


class NotHandedOver(UsageError):
    """The folder has nothing for a need."""


class Supply(Protocol):
    """Where needs are met: by making things on this host, or from a folder that another host has filled."""

    def provide(self, need: Need, kind: type[T], make: Callable[[], Made[T]]) -> Made[T]:
        """The files and the value, of the type `kind`, that meet a need. `make` makes them on this host."""


class _Entry(msgspec.Struct):
    """What meets one need: the SHA-256 of each file by its name, and a value."""

    what: str
    files: dict[str, str] = {}
    value: msgspec.Raw = msgspec.Raw(b"null")
    refusal: str | None = None
    """Why it does not build, which a sweep reports."""


class _Sealed(msgspec.Struct):
    """An entry with the hash of its JSON, so that damage shows."""

    sha256: str
    entry: msgspec.Raw


def _entry_path(folder: Path, need: Need) -> Path:
    return folder / "entries" / f"{key_of(need.key)}-{key_of(need.sources, VERSION)}.json"


def _holds(path: Path, sha256: str) -> bool:
    return path.is_file() and file_digest(path) == sha256


@dataclass(frozen=True)
class Outgoing:
    """The build host's `Supply`: it makes everything here, and leaves a copy in the folder."""

    folder: Path

    def __post_init__(self) -> None:
        # Tests may need no build, and the lab host must still know the folder for one of ours.
        try:
            (self.folder / "entries").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise file_error(f"Cannot write {self.folder}", error) from None

    def provide(self, need: Need, kind: type[T], make: Callable[[], Made[T]]) -> Made[T]:
        try:
            files, value = make()
        except BuildError as error:
            self._write(need, _Entry(need.what, refusal=str(error)))
            raise
        digests = {file.name: file_digest(file) for file in files}
        for file in files:
            sha256 = digests[file.name]
            copy = self.folder / "files" / sha256
            if not _holds(copy, sha256):
                with replacing(copy) as partial:
                    shutil.copyfile(file, partial)
        self._write(need, _Entry(need.what, digests, msgspec.Raw(msgspec.json.encode(value))))
        return files, value

    def _write(self, need: Need, entry: _Entry) -> None:
        encoded = msgspec.json.encode(entry)
        sealed = _Sealed(hashlib.sha256(encoded).hexdigest(), msgspec.Raw(encoded))
        write_atomically(_entry_path(self.folder, need), msgspec.json.encode(sealed))


@dataclass(frozen=True)
class Incoming:
    """The lab host's `Supply`: it makes nothing, and what the folder lacks is an error."""

    folder: Path
    cache: Cache

    def __post_init__(self) -> None:
        if not (self.folder / "entries").is_dir():
            problem = "holds no builds" if self.folder.exists() else "does not exist"
            raise UsageError(f"The folder {self.folder} of --qnn-builds {problem}. {REMEDY}.")

    def provide(self, need: Need, kind: type[T], make: Callable[[], Made[T]]) -> Made[T]:
        entry = self._read(need)
        if entry.refusal:
            raise BuildError(f"On the build host: {entry.refusal}")
        for name, sha256 in entry.files.items():
            if Path(name).name != name or not _holds(self.folder / "files" / Path(sha256).name, sha256):
                raise self._damaged(need, f"files/{sha256}, which is {name}, is missing or has changed")
        try:
            return self._under_their_names(entry.files), msgspec.json.decode(entry.value, type=kind)
        except msgspec.DecodeError as error:
            raise self._damaged(need, str(error)) from None

    def _read(self, need: Need) -> _Entry:
        """A need's entry. Raise if it is absent, stale or damaged."""
        path = _entry_path(self.folder, need)
        if not path.exists():
            if need.formerly and _entry_path(self.folder, need.formerly).exists():
                return self._read(need.formerly)
            if any(path.parent.glob(f"{key_of(need.key)}-*.json")):
                raise UsageError(
                    f"The {need.what} in {self.folder} is stale: it was made from other files or settings than this "
                    f"host has, or by another release of pytest-qnnval. {REMEDY}."
                )
            raise NotHandedOver(f"{self.folder} has no {need.what}, and nothing is compiled here. {REMEDY}.")
        try:
            sealed = msgspec.json.decode(path.read_bytes(), type=_Sealed)
            if hashlib.sha256(sealed.entry).hexdigest() == sealed.sha256:
                return msgspec.json.decode(sealed.entry, type=_Entry)
        except OSError as error:
            raise file_error(f"Cannot read {path}", error) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            pass
        raise self._damaged(need, f"entries/{path.name} has changed")

    def _damaged(self, need: Need, how: str) -> UsageError:
        return UsageError(f"The {need.what} in {self.folder} is damaged: {how}. Copy the folder again.")

    def _under_their_names(self, files: dict[str, str]) -> list[Path]:
        """Link files, which the folder keeps by hash, into one folder of the cache under their own names."""

        def produce(folder: Path) -> bool:
            for name, sha256 in files.items():
                link_or_copy(self.folder / "files" / sha256, folder / name)
            return True

        def is_intact(folder: Path, _: bool) -> bool:
            return all(_holds(folder / name, sha256) for name, sha256 in files.items())

        if not files:
            return []
        folder = self.cache.entry("handed-over", key_of(files), bool, produce, is_intact).folder
        return [folder / name for name in files]
