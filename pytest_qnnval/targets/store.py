"""The target's store of pushed files: by content hash, verified before use, and bounded in size."""

import hashlib
import re
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import InfrastructureError
from ..host.cache import key_of
from ..host.digests import file_digest
from ..transports.shell import Shell, quote, words
from .dialogue import Dialogue
from .files import parse_hash_line
from .probe import Facts
from .shipment import SEALS, TAKE_SHIPMENT, Shipment, StoredFile

Bundle = Mapping[str, Path]
"""Files that have to share a folder, by the names that they get there."""

# What a push needs to know: the store's entries from the oldest, their sizes, the disk's room, and if there is a tar.
_SURVEY = "{ ls -tr; du -sk *; df -Pk .; command -v tar >/dev/null && echo has tar; }"
_HAS = """lacks= number=0; [ -z "$boot" ] || echo boot
has() { [ -f "$1" ] || { echo absent $number; lacks=1; }; number=$((number + 1)); }
has_sealed() { is_sealed "$@" && echo sealed $number; has "$1/$2"; }"""
_NAMES_PER_LINE = 500
_LARGEST_STREAMED = 32 << 20  # beyond this, a plain upload saves more than its further round trips cost
MOST_ENTRIES = 4096  # every push lists the store, and a data set would add an entry for each input


def _digests_in(text: str) -> dict[str, str]:
    return {path: digest for digest, path in filter(None, map(parse_hash_line, text.split("\n")))}


def _free_in(df_output: str) -> int | None:
    match = re.search(r"(\d+)\s+\d+%", df_output)
    return int(match[1]) * 1024 if match else None


def free_bytes(shell: Shell, folder: str) -> int | None:
    return _free_in(shell.run(f"df -Pk {quote(folder)}").text)


class Store:
    def __init__(self, shell: Shell, facts: Facts, limit_bytes: float) -> None:
        self._shell = shell
        self._facts = facts
        self._folder = f"{facts.root}/store"
        self._limit = limit_bytes
        self._lock = threading.Lock()
        self._in_use: Counter[str] = Counter()
        self._hashed: set[str] = set()
        self._used: dict[str, StoredFile] = {}
        self.pushed_bytes = 0

    @contextmanager
    def holding(self, bundles: Sequence[Bundle]) -> Iterator[list[dict[str, str]]]:
        """The bundles' paths on the target, where they stay until the block ends."""
        stored = []
        for bundle in bundles:
            digests = {name: file_digest(source) for name, source in bundle.items()}
            key = key_of(digests)
            stored.append(
                [StoredFile(key, name, src, digests[name], src.stat().st_size) for name, src in bundle.items()]
            )
        files = list({file.path: file for bundle in stored for file in bundle}.values())
        keys = Counter({file.key for file in files})
        try:
            with self._lock:
                self._in_use += keys
                if files:
                    self._provide(files)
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
            # The host has deleted the inputs of a stream that have already run.
            damaged = self._damaged([file for file in self._used.values() if file.source.exists()])
            if damaged:
                self._shell.run(f"cd {quote(self._folder)} && rm -f {words(file.path for file in damaged)}")
                self._hashed.clear()
            self._used.clear()
        return [file.source.name for file in damaged]

    def _damaged(self, files: list[StoredFile]) -> list[StoredFile]:
        if not (files and self._facts.hashers):
            return [file for file in files if not self._verify(file, f"{self._folder}/{file.path}")]
        hasher = self._facts.hashers[-1]
        script = [f"cd {quote(self._folder)} || exit"]
        for start in range(0, len(files), _NAMES_PER_LINE):
            script.append(f"{hasher.command} {words(file.path for file in files[start : start + _NAMES_PER_LINE])}")
        reply = self._shell.run("\n".join(script), self._shell.transfer_timeout(sum(file.size for file in files)))
        digests = _digests_in(reply.text)
        for file in files:
            file.require_unchanged()
        return [file for file in files if digests.get(file.path) != file_digest(file.source, hasher.algorithm)]

    def _provide(self, files: list[StoredFile]) -> None:
        """One command checks the files and takes those that are absent. Damage or a lost seal takes more."""
        files = sorted(files, key=lambda file: file.is_always_hashed)  # as the script numbers them
        size = sum(file.size for file in files if file.is_always_hashed)
        dialogue = Dialogue(self._shell, self._checking(files))
        try:
            ended = dialogue.listen("\nwaiting\n", self._shell.transfer_timeout(size))
            answers, was_checked, survey = f"\n{dialogue.take_text()}".partition("\nchecked\n")
            if ended and not was_checked:
                raise InfrastructureError(f"Could not use the store {self._folder}: {ended.complaint}.")
            absent, damaged = self._lacking(files, answers)
            if damaged:
                removal = f"cd {quote(self._folder)} || exit; rm -f {words(file.path for file in damaged)}; {_SURVEY}"
                survey = self._shell.run(removal, self._shell.timeout).text
            if absent or damaged:
                self._push(absent + damaged, survey, None if ended else dialogue)
        finally:
            dialogue.close()

    def _checking(self, files: list[StoredFile]) -> str:
        """Each path is given once, since a script that fits in the command itself saves a round trip."""
        keys, hashed = " ".join({file.key for file in files}), [file.path for file in files if file.is_always_hashed]
        script = [
            f'store={quote(self._folder)}; [ -d "$store" ] || mkdir -p "$store"; cd "$store" || exit',
            f"touch -c {keys}{SEALS}{_HAS}",
            *(f"has_sealed {file.seal_arguments}" for file in files if not file.is_always_hashed),
        ]
        if hashed:
            script.append(f'set -- {words(hashed)}; for file in "$@"; do has "$file"; done')
        if hashed and self._facts.hashers:
            script.append(f'{self._facts.hashers[-1].command} "$@" 2>/dev/null')
        script.append(f'echo checked; [ -z "$lacks" ] || {{ {_SURVEY} 2>/dev/null; echo waiting; {TAKE_SHIPMENT}; }}')
        return "\n".join(script)

    def _lacking(self, files: list[StoredFile], answers: str) -> tuple[list[StoredFile], list[StoredFile]]:
        """The files that are absent, and those that are damaged."""
        hasher = self._facts.hashers[-1] if self._facts.hashers else None
        said = set(answers.split("\n"))
        digests = _digests_in(answers)
        can_seal = "boot" in said and "stat" in self._facts.tools

        def is_intact(number: int, file: StoredFile) -> bool:
            if hasher and file.is_always_hashed:
                return file.path in digests and digests[file.path] == file_digest(file.source, hasher.algorithm)
            if f"sealed {number}" in said or (not can_seal and not file.is_always_hashed and file.path in self._hashed):
                return True
            is_good = self._verify(file, f"{self._folder}/{file.path}")
            if is_good and can_seal and not file.is_always_hashed:
                self._shell.run(self._sealing(file))
            return is_good

        present = {number: file for number, file in enumerate(files) if f"absent {number}" not in said}
        absent = [file for number, file in enumerate(files) if number not in present]
        return absent, [file for number, file in present.items() if not is_intact(number, file)]

    def _sealing(self, file: StoredFile) -> str:
        """A script that cannot fail: a file without a seal is only hashed again."""
        return f"{SEALS}cd {quote(self._folder)} && seal {file.seal_arguments}; true"

    def _verify(self, file: StoredFile, path: str) -> bool:
        """By the quickest hash, since this guards against accidents; or, with no hash tool, by reading it back."""
        hasher = self._facts.hashers[-1] if self._facts.hashers else None
        read_back = hashlib.sha256()
        script = f"{hasher.command if hasher else 'cat'} <{quote(path)}"
        command = self._shell.start(script, sink=None if hasher else read_back.update)
        expected = file_digest(file.source, hasher.algorithm if hasher else "sha256")
        reply = command.wait(self._shell.transfer_timeout(file.size))
        file.require_unchanged()
        is_good = not reply.status and (reply.text if hasher else read_back.hexdigest()).startswith(expected)
        if is_good:
            self._hashed.add(file.path)
        return is_good

    def _to_evict(self, needed: int, survey: str) -> list[str]:
        sizes = {key: int(size) * 1024 for size, key in re.findall(r"(?m)^(\d+)\s+([0-9a-f]{32})$", survey)}
        free = _free_in(survey)
        excess = max(sum(sizes.values()) + needed - self._limit, 0 if free is None else needed - free)
        evicted: list[str] = []
        freed = 0
        keys = re.findall(r"(?m)^[0-9a-f]{32}$", survey)
        for key in keys:
            if (freed < excess or len(keys) - len(evicted) > MOST_ENTRIES) and not self._in_use[key]:
                evicted.append(key)
                freed += sizes.get(key, 0)
        if free is not None and needed > free + freed:
            raise InfrastructureError(
                f"There is no space on the device: {needed / 1e6:,.1f} MB must be pushed, and {self._folder} has "
                f"{(free + freed) / 1e6:,.1f} MB free. Free some space, or set another workdir."
            )
        return evicted

    def _push(self, files: list[StoredFile], survey: str, waiting: Dialogue | None) -> None:
        size = sum(file.size for file in files)
        if evicted := self._to_evict(size, survey):
            self._used = {path: file for path, file in self._used.items() if file.key not in evicted}
            self._hashed.intersection_update(self._used)
        self._hashed.difference_update(file.path for file in files)
        can_stream = self._facts.hashers and "has tar" in survey.split("\n")
        if streamed := [file for file in files if can_stream and file.size <= _LARGEST_STREAMED]:
            Shipment(self._shell, self._facts, streamed, evicted).stream(self._facts.hashers[-1], waiting)
        if others := [file for file in files if not can_stream or file.size > _LARGEST_STREAMED]:
            Shipment(self._shell, self._facts, others, [] if streamed else evicted).send_singly(self._verify)
        self._hashed.update(file.path for file in files)
        self.pushed_bytes += size


class LocalStore(Store):
    """On this machine, files are used where they are."""

    @contextmanager
    def holding(self, bundles: Sequence[Bundle]) -> Iterator[list[dict[str, str]]]:
        yield [{name: str(source) for name, source in bundle.items()} for bundle in bundles]
