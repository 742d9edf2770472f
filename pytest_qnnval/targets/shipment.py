"""Files on their way into a target's store: sent to a folder of their own, verified there, and only then renamed."""

import secrets
import signal
import tarfile
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ..errors import InfrastructureError, UsageError
from ..host.child import describe_exit
from ..host.digests import file_digest
from ..transports.shell import Reply, Shell, quote, words
from .dialogue import Dialogue
from .probe import Facts, Hasher
from .room import LEDGER, Usage

# Inputs and small files are hashed with each use. Hashing a large binary each time would cost more than the rest of a
# repeated check, so it is sealed instead: a note of the device's boot and of the file's inode and dates when it was
# last hashed. A write changes those dates, and data that a power cut loses is lost with a boot.
_INPUT_NAME = "input.raw"
_ALWAYS_HASHED_BYTES = 4 << 20
SEALS = r"""
read -r boot 2>/dev/null </proc/sys/kernel/random/boot_id
look() { [ -n "$boot" ] && state=$(TZ=UTC0 stat -c "$boot %i %s %y %z" "$1/$2" 2>/dev/null); }
seal() { look "$@" && mkdir -p "$1/.seals" && echo "$state" >"$1/.seals/$2"; }
is_sealed() { look "$@" && read -r sealed 2>/dev/null <"$1/.seals/$2" && [ "$sealed" = "$state" ]; }
"""
# Older releases that share the store push a file again unless it has this date.
_VERIFIED_DATE = "200101010000"
_CHUNK = 1 << 18
_CUT_SHORT = "it was cut short. No space left on the device is the usual cause"
TAKE_SHIPMENT = 'read -r line && eval "$line"'
_EXPECT = 'expect() { read -r digest rest && [ "$digest" = "$1" ] || { echo "damaged $2"; exit 1; }; }'


@dataclass(frozen=True)
class StoredFile:
    """A file of the host, and its place in a target's store: in the entry `key`, under `name`."""

    key: str
    name: str
    source: Path
    sha256: str
    size: int
    algorithm: str
    """That of the target's hash tool."""
    kept_digest: str | None = None
    """Its hash by that algorithm, if it was worked out beforehand because the source may be deleted once it has run."""

    @property
    def digest(self) -> str:
        """Its hash by the target's tool."""
        return self.kept_digest or file_digest(self.source, self.algorithm)

    @property
    def has_digest(self) -> bool:
        """Whether `digest` can be had: it was kept, or the source is still as it was."""
        if self.kept_digest:
            return True
        return self.source.exists() and file_digest(self.source) == self.sha256

    @property
    def path(self) -> str:
        """Its path from the store's folder."""
        return f"{self.key}/{self.name}"

    @property
    def title(self) -> str:
        """What a message calls it. An input's file is named only by its hash."""
        return "an input" if self.name == _INPUT_NAME else self.source.name

    @property
    def is_always_hashed(self) -> bool:
        """Whether it is hashed before each use, and not trusted by its seal."""
        return self.name == _INPUT_NAME or self.size <= _ALWAYS_HASHED_BYTES

    @property
    def seal_arguments(self) -> str:
        """The arguments that name it to the shell functions of `SEALS`."""
        return words((self.key, self.name))

    def require_unchanged(self) -> None:
        """Raise `UsageError` if the host's file has changed, so that the target is not blamed for a mismatch."""
        if file_digest(self.source) != self.sha256:
            raise UsageError(f"{self.source} changed while it was being used.")


def require_usable_name(name: str, source: Path) -> None:
    """Refuse a name with a control character or that is not UTF-8, and the name of the seals' folder.

    Hash tools do not agree on how to print such a name, so the file could never be shown to be whole.
    """
    has_control_character = any(unicodedata.category(character) in ("Cc", "Cs") for character in name)
    if has_control_character or name == ".seals":
        raise UsageError(
            f"The file {str(source)!r} cannot be sent to a device under the name {name!r}. A name must be UTF-8, with "
            "no line break or other control character, and not '.seals'. Rename the file."
        )


def chunks(path: Path) -> Iterator[bytes]:
    """Read a file piece by piece."""
    with path.open("rb", buffering=0) as file:
        while data := file.read(_CHUNK):
            yield data


def _member(name: str, size: int, contents: Iterator[bytes]) -> Iterator[bytes]:
    """One file of a tar stream. `tarfile` writes to a file, and cannot hand over its stream piece by piece."""
    header = tarfile.TarInfo(name)
    header.size, header.mtime = size, 10**9  # GNU tar warns of a date in 1970
    yield header.tobuf(tarfile.GNU_FORMAT)
    yield from contents
    yield bytes(-size % tarfile.BLOCKSIZE)


def _joined(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Join small pieces into larger ones, since each would cost a packet."""
    held = b""
    for piece in pieces:
        held += piece
        if len(held) >= _CHUNK:
            yield held
            held = b""
    yield held


def _cause_of(reply: Reply) -> str:
    """Why a shipment was not stored. A shell may or may not say on stderr that a signal ended a program."""
    signal_number = reply.status - 128
    if signal_number in (signal.SIGKILL, signal.SIGTERM):
        return (
            f"tar, or a tool after it, was killed on the device by {signal.Signals(signal_number).name}. "
            "Most often the kernel does that for want of memory"
        )
    if reply.status > 128:
        return f"tar, or a tool after it, {describe_exit(reply.status)}"
    return reply.complaint if reply.stderr.strip() else _CUT_SHORT


class Shipment:
    """One push of files into a target's store.

    The files travel under numbers, so that their names need mean nothing to tar or to a hash tool.
    """

    def __init__(
        self, shell: Shell, facts: Facts, files: Sequence[StoredFile], evicted: Sequence[str], usage: Usage
    ) -> None:
        """`evicted` are the keys that are removed from the store to make room, and `usage` what it will then hold."""
        self._usage = usage
        self._shell = shell
        self._files = {f"{number:06}": file for number, file in enumerate(files)}
        self._evicted = " ".join(evicted)
        self._store = f"{facts.root}/store"
        # A new folder, so that a writer left over from a lost connection cannot reach it.
        self._folder = f"{facts.root}/runs/partial-{secrets.token_hex(4)}"
        self._begin = (
            f"cd {quote(self._store)} && rm -rf $evicted {quote(facts.root)}/runs/partial* "
            f"&& mkdir -p {quote(self._folder)} || exit"
        )
        self._remove = f"rm -rf {quote(self._folder)}"

    def stream(self, hasher: Hasher, waiting: Dialogue | None) -> None:
        """Send the files as one tar stream, in a new command or in one that is `waiting` at `TAKE_SHIPMENT`.

        The script that checks and renames the files comes last, so a stream that is cut renames none.
        """
        expected = "".join(f"expect {file.digest} {number}\n" for number, file in self._files.items())
        accept = f"{{\n{_EXPECT}\n{expected}{self._renaming()}\n}}\n".encode(errors="surrogateescape")

        def feed() -> Iterator[bytes]:
            yield f"{self._evicted}\n".encode()
            for number, file in self._files.items():
                yield from _member(number, file.size, chunks(file.source))
            yield from _member("accept", len(accept), iter([accept]))
            yield bytes(2 * tarfile.BLOCKSIZE)

        # Without -o, a tar that runs as root restores owners, which not every file system allows.
        line = (
            f"read -r evicted || exit; {self._begin}; "
            f"cd {quote(self._folder)} && tar -xof - && {hasher.command} [0-9]* | sh ./accept; "
            f"status=$?; cd /; {self._remove}; exit $status"
        )
        timeout = self._shell.transfer_timeout(sum(file.size for file in self._files.values()))
        if waiting:
            first_line = f"{line}\n".encode(errors="surrogateescape")
            waiting.close(_joined(chain([first_line], feed())))
            reply = waiting.wait(timeout)
        else:
            reply = self._shell.start(line, _joined(feed())).wait(timeout)
        self._require_stored(reply)

    def send_singly(self, is_intact: Callable[[StoredFile, str], bool]) -> None:
        """Send the files one by one, as suits large ones or a target without tar or a hash tool.

        `is_intact` judges a file's copy at a path on the target.
        """
        shell = self._shell
        shell.check(f"evicted={quote(self._evicted)}\n{self._begin}", "make room", shell.timeout)
        for number, file in self._files.items():
            path = f"{self._folder}/{number}"
            reply = shell.upload(path, chunks(file.source)).wait(shell.transfer_timeout(file.size))
            if reply.status or not is_intact(file, path):
                shell.run(self._remove)
                cause = reply.complaint if reply.status else "it arrived damaged"
                raise self._failure(file, cause)
        script = f"(cd {quote(self._folder)} || exit\n{self._renaming()})\nstatus=$?; {self._remove}; exit $status"
        self._require_stored(shell.run(script, shell.timeout))

    def _renaming(self) -> str:
        """A script that moves the verified files into the store, seals the large ones and writes the ledger.

        A file without a seal is only hashed again, so sealing cannot fail.
        """
        files = self._files.values()
        return "\n".join(
            [
                f"chmod 755 [0-9]* || exit; TZ=UTC0 touch -t {_VERIFIED_DATE} [0-9]*",
                f"from=$PWD; cd {quote(self._store)} && mkdir -p {words({file.key for file in files})} || exit{SEALS}",
                *(f'mv -f "$from"/{number} {quote(file.path)} || exit' for number, file in self._files.items()),
                *(f"seal {file.seal_arguments}" for file in files if not file.is_always_hashed),
                f"echo {self._usage.ledger_line} 2>/dev/null >{LEDGER}",
                "echo stored",
            ]
        )

    def _require_stored(self, reply: Reply) -> None:
        """Raise unless the sources are unchanged, and the reply shows that the files are in the store."""
        for file in self._files.values():
            file.require_unchanged()
        if not reply.status and reply.text == "stored\n":
            return
        damaged = self._files.get(reply.text.removeprefix("damaged ").strip())
        if damaged:
            raise self._failure(damaged, "it arrived damaged")
        largest = max(self._files.values(), key=lambda file: file.size)
        raise self._failure(largest, _cause_of(reply))

    def _failure(self, file: StoredFile, cause: str) -> InfrastructureError:
        return InfrastructureError(f"Could not push {file.source.name} to {self._store}: {cause}.")
