"""The target's store of pushed files: by content hash, verified before use, and bounded in size."""

import hashlib
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..errors import InfrastructureError
from ..host.cache import key_of
from ..host.digests import file_digest
from ..transports.shell import Shell, quote, words
from . import room
from .dialogue import Dialogue
from .files import parse_hash_line
from .probe import Facts
from .room import Room, Usage
from .shipment import SEALS, TAKE_SHIPMENT, Shipment, StoredFile, require_usable_name

Bundle = Mapping[str, Path]
"""Files that have to share a folder, by the names that they get there."""

_HAS = """lacks= number=0; [ -z "$boot" ] || echo boot
has() { [ -f "$1" ] || { [ ! -d "$1" ] || rm -rf "$1"; echo absent $number; lacks=1; }; number=$((number + 1)); }
has_sealed() { is_sealed "$@" && echo sealed $number; has "$1/$2"; }"""
_NAMES_PER_LINE = 500
_LARGEST_STREAMED = 32 << 20  # beyond this, a plain upload saves more than its further round trips cost


def _digests_in(text: str) -> dict[str, str]:
    """The digests that a hash tool printed, by path. Other lines are ignored."""
    digests = {}
    for line in text.split("\n"):
        parsed = parse_hash_line(line)
        if parsed:
            digest, path = parsed
            digests[path] = digest
    return digests


class Store:
    """The files that one process has put on a target. It remembers which a test has used, across dropped links."""

    def __init__(self, shell: Shell, facts: Facts, limit_bytes: float) -> None:
        self._shell = shell
        self._facts = facts
        self._folder = f"{facts.root}/store"
        self._limit = limit_bytes
        # The quickest hash, since it guards against accidents. With no hash tool, a file is read back.
        self._hasher = facts.hashers[-1] if facts.hashers else None
        self._lock = threading.Lock()
        self._in_use: Counter[str] = Counter()
        """For each entry's key, how many blocks of `holding` need it now."""
        self._latest_keys: set[str] = set()
        self._hashed: set[str] = set()
        """The paths that were verified under this lease. They stand in for seals on a target that cannot seal."""
        self._used: dict[str, StoredFile] = {}
        """The files that the test has used since `_hash_again` last checked them, by path."""
        self._damaged: list[str] = []
        """The names of the files that were found damaged during the test, and replaced or removed."""
        self.pushed_bytes = 0

    @contextmanager
    def holding(self, bundles: Sequence[Bundle]) -> Iterator[list[dict[str, str]]]:
        """Push what the target lacks of the bundles, and yield each one's paths there, by name.

        They are not evicted until the block ends.
        """
        stored = [self._stored_files(bundle) for bundle in bundles]
        files_by_path: dict[str, StoredFile] = {}
        for bundle in stored:
            files_by_path.update({file.path: file for file in bundle})
        files = list(files_by_path.values())
        keys = Counter({file.key for file in files})
        try:
            with self._lock:
                self._in_use += keys
                self._latest_keys = set(keys)
                if files:
                    self._provide(files)
                self._used.update(files_by_path)
            yield [self._paths_by_name(bundle) for bundle in stored]
        finally:
            with self._lock:
                self._in_use -= keys

    def _paths_by_name(self, files: list[StoredFile]) -> dict[str, str]:
        return {file.name: f"{self._folder}/{file.path}" for file in files}

    def _stored_files(self, bundle: Bundle) -> list[StoredFile]:
        """A bundle's files as one entry of the store, whose key comes from their names and contents."""
        for name, source in bundle.items():
            require_usable_name(name, source)
        digests = {name: file_digest(source) for name, source in bundle.items()}
        key = key_of(digests)
        algorithm = self._hasher.algorithm if self._hasher else "sha256"
        files = []
        for name, source in bundle.items():
            file = StoredFile(key, name, source, digests[name], source.stat().st_size, algorithm)
            if file.is_always_hashed:  # a sealed file's digest is seldom needed, and slow to work out
                file = replace(file, kept_digest=file.digest)
            files.append(file)
        return files

    def forget_hashing(self) -> None:
        """Forget which files were verified, since someone else may have had the device meanwhile."""
        self._hashed.clear()

    def forget_test(self) -> None:
        """Forget what the test that has ended used, and what it found damaged."""
        self._used.clear()
        self._damaged.clear()

    def remove_damaged(self) -> list[str]:
        """Hash again what the test has used, whatever its seal says, and remove what is damaged.

        Return the names of all files that the test has found damaged since the last call.
        """
        with self._lock:
            self._hash_again(list(self._used.values()))
            damaged, self._damaged = self._damaged, []
        return damaged

    def _hash_again(self, files: list[StoredFile]) -> None:
        """Hash files on the target whatever their seals say, and remove those that are damaged."""
        digests = self._digests_of(files)
        damaged = []
        for file in files:
            if self._hasher and file.has_digest:
                is_intact = digests.get(file.path) == file.digest
            else:
                is_intact = self._verify(file, f"{self._folder}/{file.path}")
            if not is_intact:
                damaged.append(file)
        self._remove(damaged)
        for file in files:
            self._used.pop(file.path, None)

    def _digests_of(self, files: list[StoredFile]) -> dict[str, str]:
        """Hash stored files in one command, and return their digests by path."""
        if not (files and self._hasher):
            return {}
        script = [f"cd {quote(self._folder)} || exit"]
        for start in range(0, len(files), _NAMES_PER_LINE):
            paths = words(file.path for file in files[start : start + _NAMES_PER_LINE])
            script.append(f"{self._hasher.command} {paths}")
        reply = self._shell.run("\n".join(script), self._shell.transfer_timeout(sum(file.size for file in files)))
        return _digests_in(reply.text)

    def _remove(self, damaged: list[StoredFile]) -> None:
        """Remove damaged files. The damage is noted first, so that a link which drops now cannot hide it."""
        if not damaged:
            return
        for file in damaged:
            if file.source.exists():  # the host deletes the inputs of a stream that have run
                file.require_unchanged()
        self._damaged += [file.title for file in damaged]
        self._hashed.clear()
        entries = words({file.key for file in damaged})
        removal = f"chmod u+w {entries} 2>/dev/null; rm -rf {words(file.path for file in damaged)}"
        self._shell.check(
            f"cd {quote(self._folder)} || exit 0; {removal}", f"remove a damaged file from {self._folder}"
        )

    def _provide(self, files: list[StoredFile]) -> None:
        """Make sure that the store has these files, whole.

        One command checks the files and takes those that are absent. Damage or a lost seal takes more.
        """
        files = sorted(files, key=lambda file: file.is_always_hashed)  # as the script numbers them
        size = sum(file.size for file in files if file.is_always_hashed)
        dialogue = Dialogue(self._shell, self._checking(files))
        try:
            ended = dialogue.listen("\nwaiting\n", self._shell.transfer_timeout(size))
            answers, was_checked, glance = f"\n{dialogue.take_text()}".partition("\nchecked\n")
            if ended and not was_checked:
                raise InfrastructureError(f"Could not use the store {self._folder}: {ended.complaint}.")
            absent, damaged = self._lacking(files, answers)
            # What was there a moment ago may have been damaged before it went.
            self._damaged += [file.title for file in absent if file.path in self._used]
            self._remove(damaged)
            waiting = None if ended else dialogue
            if damaged:
                self._push(absent + damaged, self._survey(), waiting)
            elif absent:
                self._push(absent, Room.read(glance), waiting)
        finally:
            dialogue.close()

    def _checking(self, files: list[StoredFile]) -> str:
        """A script that says which files are absent or sealed, hashes the rest, and waits for a push if need be.

        Each path is given once, since a script that fits in the command itself saves a round trip.
        """
        keys = " ".join({file.key for file in files})
        hashed = [file.path for file in files if file.is_always_hashed]
        script = [
            f'store={quote(self._folder)}; [ -d "$store" ] || mkdir -p "$store"; cd "$store" || exit',
            f"touch -c {keys}{SEALS}{_HAS}",
            *(f"has_sealed {file.seal_arguments}" for file in files if not file.is_always_hashed),
        ]
        if hashed:
            script.append(f'set -- {words(hashed)}; for file in "$@"; do has "$file"; done')
        if hashed and self._hasher:
            script.append(f'{self._hasher.command} "$@" 2>/dev/null')
        script.append(f'echo checked; [ -z "$lacks" ] || {{ {room.GLANCE}; echo waiting; {TAKE_SHIPMENT}; }}')
        return "\n".join(script)

    def _lacking(self, files: list[StoredFile], answers: str) -> tuple[list[StoredFile], list[StoredFile]]:
        """The files that are absent, and those that are damaged, by the answers of the `_checking` script."""
        said = set(answers.split("\n"))
        digests = _digests_in(answers)
        can_seal = "boot" in said and "stat" in self._facts.tools
        absent, damaged = [], []
        for number, file in enumerate(files):
            if f"absent {number}" in said:
                absent.append(file)
            elif self._hasher and file.is_always_hashed:
                if digests.get(file.path) != file.digest:
                    damaged.append(file)
            elif f"sealed {number}" not in said and not self._is_intact_unsealed(file, can_seal):
                damaged.append(file)
        return absent, damaged

    def _is_intact_unsealed(self, file: StoredFile, can_seal: bool) -> bool:
        """Whether a stored file without a valid seal is whole. If so, it is sealed where that can be done."""
        if not can_seal and not file.is_always_hashed and file.path in self._hashed:
            return True
        is_intact = self._verify(file, f"{self._folder}/{file.path}")
        if is_intact and can_seal and not file.is_always_hashed:
            # This cannot fail: a file without a seal is only hashed again.
            self._shell.run(f"{SEALS}cd {quote(self._folder)} && seal {file.seal_arguments}; true")
        return is_intact

    def _verify(self, file: StoredFile, path: str) -> bool:
        """Whether the target's copy of a file at `path` is whole.

        It goes through the hash tool's input, where its name plays no part. Without such a tool, or a digest to hold
        the tool's against, it is read back.
        """
        timeout = self._shell.transfer_timeout(file.size)
        if self._hasher and file.has_digest:
            reply = self._shell.start(f"{self._hasher.command} <{quote(path)}").wait(timeout)
            is_equal = reply.text.startswith(file.digest)
        else:
            read_back = hashlib.sha256()
            reply = self._shell.start(f"cat <{quote(path)}", sink=read_back.update).wait(timeout)
            is_equal = read_back.hexdigest() == file.sha256
        is_intact = not reply.status and is_equal
        if is_intact:
            self._hashed.add(file.path)
        elif file.source.exists():
            file.require_unchanged()
        return is_intact

    def _survey(self) -> Room:
        return Room.read(self._shell.run(f"cd {quote(self._folder)} || exit; {room.SURVEY}", self._shell.timeout).text)

    def _let_go_of(self, evicted: Sequence[str]) -> None:
        """Prepare for entries to be evicted: hash those that the test has used, since that cannot be done later."""
        if not evicted:
            return
        keys = set(evicted)
        self._hash_again([file for file in self._used.values() if file.key in keys])
        self._hashed.intersection_update(self._used)

    def make_room(self, needed: int) -> bool:
        """Remove old entries, but none that the latest run needs, to get `needed` free bytes. False if none went."""
        with self._lock:
            evicted = self._survey().to_evict(needed, self._limit, self._is_needed)
            if evicted:
                self._let_go_of(evicted)
                removal = f"cd {quote(self._folder)} && rm -rf {room.LEDGER} {' '.join(evicted)}"
                self._shell.check(removal, "make room", self._shell.timeout)
        return bool(evicted)

    def _is_needed(self, key: str) -> bool:
        return self._in_use[key] > 0 or key in self._latest_keys

    def _push(self, files: list[StoredFile], found: Room, waiting: Dialogue | None) -> None:
        """Send files to the store, and evict old entries if `found` shows too little room.

        `waiting` is the command that checked the files, if it can still take them.
        """
        size = sum(file.size for file in files)
        evicted: list[str] = []
        if not found.fits(size, self._limit):
            if found.sizes is None:
                found = self._survey()
            evicted = found.to_evict(size, self._limit, self._is_needed)
        left = found.without(evicted)
        if found.free is not None:
            evicted_bytes = found.held.size - left.size
            self._require_space(size, found.free + evicted_bytes)
        self._let_go_of(evicted)
        self._hashed.difference_update(file.path for file in files)
        usage = left + Usage.of_new_files([file.size for file in files], len({file.key for file in files}))
        streamed, others = [], []
        for file in files:
            if self._hasher and found.has_tar and file.size <= _LARGEST_STREAMED:
                streamed.append(file)
            else:
                others.append(file)
        if streamed:
            assert self._hasher
            Shipment(self._shell, self._facts, streamed, evicted, usage).stream(self._hasher, waiting)
            evicted = []  # that shipment has removed them
        if others:
            Shipment(self._shell, self._facts, others, evicted, usage).send_singly(self._verify)
        self._hashed.update(file.path for file in files)
        self.pushed_bytes += size

    def _require_space(self, needed: int, free: int) -> None:
        if needed > free:
            raise InfrastructureError(
                f"There is no space on the device: {needed / 1e6:,.1f} MB must be pushed, and {self._folder} has "
                f"{free / 1e6:,.1f} MB free. Free some space, or set another workdir."
            )


class LocalStore(Store):
    """The store of a device on this machine, which pushes nothing: files are used where they are."""

    @contextmanager
    def holding(self, bundles: Sequence[Bundle]) -> Iterator[list[dict[str, str]]]:
        paths = []
        for bundle in bundles:
            paths.append({name: str(source) for name, source in bundle.items()})
        yield paths

    def make_room(self, needed: int) -> bool:
        return False
