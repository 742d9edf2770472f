"""The target's store of pushed files: by content hash, verified before use, and bounded in size."""

import hashlib
import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import InfrastructureError, UsageError
from ..host.cache import key_of
from ..host.digests import file_digest
from ..transports.shell import Shell, quote, words
from .files import parse_hash_line
from .probe import Facts

Bundle = Mapping[str, Path]
"""Files that have to share a folder, by the names that they get there."""

# Inputs and small files are hashed with each use. Hashing a large binary each time would cost more than the rest of a
# repeated check, so it is sealed instead: a note of the device's boot and of the file's inode and dates when it was
# last hashed. A write changes those dates, and data that a power cut loses is lost with a boot.
_INPUT_NAME = "input.raw"
_ALWAYS_HASHED_BYTES = 4 << 20
_SEALS = r"""
read -r boot 2>/dev/null </proc/sys/kernel/random/boot_id
look() { [ -n "$boot" ] && state=$(TZ=UTC0 stat -c "$boot %i %s %y %z" "$1/$2" 2>/dev/null); }
seal() { look "$@" && mkdir -p "$1/.seals" && echo "$state" >"$1/.seals/$2"; }
is_sealed() { look "$@" && read -r sealed 2>/dev/null <"$1/.seals/$2" && [ "$sealed" = "$state" ]; }
"""
# Older releases that share the store push a file again unless it has this date.
_VERIFIED_DATE = "200101010000"
_CHUNK = 1 << 18


@dataclass(frozen=True)
class _File:
    key: str
    name: str
    source: Path
    sha256: str
    size: int

    @property
    def path(self) -> str:
        return f"{self.key}/{self.name}"

    @property
    def is_always_hashed(self) -> bool:
        return self.name == _INPUT_NAME or self.size <= _ALWAYS_HASHED_BYTES

    @property
    def seal_arguments(self) -> str:
        return words((self.key, self.name))


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=0) as file:
        while data := file.read(_CHUNK):
            yield data


def free_bytes(shell: Shell, folder: str) -> int | None:
    match = re.search(r"(\d+)\s+\d+%", shell.run(f"df -Pk {quote(folder)}").text)
    return int(match[1]) * 1024 if match else None


class Store:
    def __init__(self, shell: Shell, facts: Facts, limit_bytes: float) -> None:
        self._shell = shell
        self._facts = facts
        self._folder = f"{facts.root}/store"
        self._limit = limit_bytes
        self._lock = threading.Lock()
        self._in_use: Counter[str] = Counter()
        self._hashed: set[str] = set()
        self._used: dict[str, _File] = {}
        self.pushed_bytes = 0

    @contextmanager
    def holding(self, bundles: Sequence[Bundle]) -> Iterator[list[dict[str, str]]]:
        """The bundles' paths on the target, where they stay until the block ends."""
        stored = []
        for bundle in bundles:
            digests = {name: file_digest(source) for name, source in bundle.items()}
            key = key_of(digests)
            stored.append([_File(key, name, src, digests[name], src.stat().st_size) for name, src in bundle.items()])
        files = list({file.path: file for bundle in stored for file in bundle}.values())
        keys = Counter({file.key for file in files})
        try:
            with self._lock:
                self._in_use += keys
                if missing := self._missing(files):
                    self._make_room(missing)
                    for file in missing:
                        self._push(file)
                self._used.update({file.path: file for file in files})
            yield [{file.name: f"{self._folder}/{file.path}" for file in bundle} for bundle in stored]
        finally:
            with self._lock:
                self._in_use -= keys

    def forget(self) -> None:
        """Someone else may have had the device since."""
        self._hashed.clear()
        self._used.clear()

    def remove_damaged(self) -> list[str]:
        """Hash again what was used since the last call, whatever its seal says."""
        with self._lock:
            damaged = [file for file in self._used.values() if not self._verify(file, f"{self._folder}/{file.path}")]
            if damaged:
                self._shell.run(f"cd {quote(self._folder)} && rm -f {words(file.path for file in damaged)}")
                self._hashed.clear()
            self._used.clear()
        return [file.source.name for file in damaged]

    def _missing(self, files: list[_File]) -> list[_File]:
        """The files that are absent or damaged. One command settles it, unless a large file has lost its seal."""
        if not files:
            return []
        hasher = self._facts.hashers[-1] if self._facts.hashers else None
        hashed = [file for file in files if file.is_always_hashed]
        script = [f"cd {quote(self._folder)} || exit; touch -c {words({file.key for file in files})}{_SEALS}"]
        for number, file in enumerate(files):
            if not (hasher and file.is_always_hashed):
                script.append(f"[ -f {quote(file.path)} ] && echo present {number}")
            if not file.is_always_hashed:
                script.append(f'is_sealed {file.seal_arguments} && echo sealed {number}; [ -n "$boot" ] && echo boot')
        if hasher and hashed:
            script.append(f"{hasher.command} {words(file.path for file in hashed)}")
        reply = self._shell.run("\n".join(script), self._shell.transfer_timeout(sum(file.size for file in hashed)))
        said = set(reply.text.split("\n"))
        digests = {path: digest for digest, path in filter(None, map(parse_hash_line, said))}
        can_seal = "boot" in said and "stat" in self._facts.tools

        def is_intact(number: int, file: _File) -> bool:
            if hasher and file.is_always_hashed:
                return file.path in digests and digests[file.path] == file_digest(file.source, hasher.algorithm)
            if f"present {number}" not in said:
                return False
            if f"sealed {number}" in said or (not can_seal and not file.is_always_hashed and file.path in self._hashed):
                return True
            is_good = self._verify(file, f"{self._folder}/{file.path}")
            if is_good and can_seal and not file.is_always_hashed:
                self._shell.run(self._sealing(file))
            return is_good

        return [file for number, file in enumerate(files) if not is_intact(number, file)]

    def _sealing(self, file: _File) -> str:
        """A script that cannot fail: a file without a seal is only hashed again."""
        return f"{_SEALS}cd {quote(self._folder)} && seal {file.seal_arguments}; true"

    def _verify(self, file: _File, path: str) -> bool:
        """By the quickest hash, since this guards against accidents; or, with no hash tool, by reading it back."""
        hasher = self._facts.hashers[-1] if self._facts.hashers else None
        read_back = hashlib.sha256()
        script = f"{hasher.command if hasher else 'cat'} <{quote(path)}"
        command = self._shell.start(script, sink=None if hasher else read_back.update)
        expected = file_digest(file.source, hasher.algorithm if hasher else "sha256")
        reply = command.wait(self._shell.transfer_timeout(file.size))
        if file_digest(file.source) != file.sha256:
            raise UsageError(f"{file.source} changed while it was being used.")
        is_good = not reply.status and (reply.text if hasher else read_back.hexdigest()).startswith(expected)
        if is_good:
            self._hashed.add(file.path)
        return is_good

    def _make_room(self, missing: list[_File]) -> None:
        needed = sum(file.size for file in missing)
        script = f"cd {quote(self._folder)} || exit; rm -f {words(file.path for file in missing)}; ls -tr; du -sk *"
        listing = self._shell.run(script, self._shell.timeout).text
        sizes = {key: int(size) * 1024 for size, key in re.findall(r"(?m)^(\d+)\s+([0-9a-f]{32})$", listing)}
        free = free_bytes(self._shell, self._folder)
        excess = max(sum(sizes.values()) + needed - self._limit, 0 if free is None else needed - free)
        evicted: list[str] = []
        freed = 0
        for key in re.findall(r"(?m)^[0-9a-f]{32}$", listing):
            if freed < excess and not self._in_use[key]:
                evicted.append(key)
                freed += sizes.get(key, 0)
        if free is not None and needed > free + freed:
            raise InfrastructureError(
                f"There is no space on the device: {needed / 1e6:,.1f} MB must be pushed, and {self._folder} has "
                f"{(free + freed) / 1e6:,.1f} MB free. Free some space, or set another workdir."
            )
        if evicted:
            self._shell.check(f"cd {quote(self._folder)} && rm -rf {words(evicted)}", "make room", self._shell.timeout)
            self._used = {path: file for path, file in self._used.items() if file.key not in evicted}
            self._hashed.intersection_update(self._used)

    def _push(self, file: _File) -> None:
        partial = quote(path := f"{self._facts.root}/runs/partial")
        command = self._shell.upload(path, _chunks(file.source))
        reply = command.wait(self._shell.transfer_timeout(file.size))
        if reply.status or not self._verify(file, path):
            self._shell.run(f"rm -f {partial}")
            cause = reply.complaint if reply.status else "it arrived damaged"
            raise InfrastructureError(f"Could not push {file.source.name} to {self._folder}: {cause}.")
        self._shell.check(
            f"chmod 755 {partial} && mkdir -p {quote(f'{self._folder}/{file.key}')} || exit\n"
            f"TZ=UTC0 touch -t {_VERIFIED_DATE} {partial}\n"
            f"mv -f {partial} {quote(f'{self._folder}/{file.path}')} || exit"
            + ("" if file.is_always_hashed else self._sealing(file)),
            f"store {file.source.name}",
        )
        self.pushed_bytes += file.size


class LocalStore(Store):
    """On this machine, files are used where they are."""

    @contextmanager
    def holding(self, bundles: Sequence[Bundle]) -> Iterator[list[dict[str, str]]]:
        yield [{name: str(source) for name, source in bundle.items()} for bundle in bundles]
