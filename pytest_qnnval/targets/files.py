"""Result files on a target: hashed there, and pulled as one stream that is cut up and verified here."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from ..errors import InfrastructureError
from ..transports.shell import Reply, Shell, quote, words
from .probe import Facts

_NAMES_PER_COMMAND = 100
_LISTING_END = "end"
_UNFETCHED = ".unfetched"
"""A run's folder has this file once its results are listed, and so may be about to be pulled."""
_UNFETCHED_MINUTES = 60
_HASH_LINE = re.compile(r"(\\?)([0-9a-f]{32,64}) [ *](?:\./)?(.*)")


@dataclass(frozen=True)
class RemoteFile:
    """A file on a target, such as one output of one inference.

    Attributes:
        folder: The absolute path of a folder on the target.
        path: The file's path from that folder.
        size: Its size in bytes.
        digest: Its hash in lower-case hex, by the target's hash algorithm.
    """

    folder: str
    path: str
    size: int
    digest: str


def hash_algorithm(facts: Facts) -> str:
    """The hashlib name of the hash for results: the target's strongest, or SHA-256 if the host must hash them."""
    return facts.hashers[0].algorithm if facts.hashers else "sha256"


def parse_hash_line(line: str) -> tuple[str, str] | None:
    """The digest and path in a line that a tool such as sha256sum printed."""
    match = _HASH_LINE.fullmatch(line)
    if not match:
        return None
    escaped, digest, path = match.groups()
    if escaped:
        path = path.replace("\\\\", "\\")
    return digest, path


def list_files(shell: Shell, facts: Facts, folder: str) -> list[RemoteFile]:
    """Every file under a folder of the target, with its size and digest."""
    return read_listing(shell, facts, folder, shell.run(listing_script(facts, folder), shell.timeout))


def listing_script(facts: Facts, folder: str) -> str:
    """A script that prints the size of each file under a folder, and then each one's digest and name.

    Both passes walk the folder in the same order, so names cross the link only once.
    """
    sizes = "stat -c %s" if "stat" in facts.tools else """sh -c 'for file; do wc -c <"$file"; done' sh"""
    hashes = f"-exec {facts.hashers[0].command} {{}} +" if facts.hashers else "-print"
    # Sent line by line as it is hashed, the listing would cost twice its size in packet headers.
    return (
        f"cd {quote(folder)} 2>/dev/null || {{ echo {_LISTING_END}; exit 0; }}\n"
        f"listing={quote(facts.root)}/runs/listing-$$\n"
        f'{{ find . -type f -exec {sizes} {{}} + && find . -type f {hashes} && echo {_LISTING_END}; }} >"$listing"\n'
        f"status=$?; {_marking(facts, folder)}\n"
        'cat "$listing" || status=$?; rm -f "$listing"; exit $status'
    )


def _marking(facts: Facts, folder: str) -> str:
    """A command that marks the run to which a folder belongs as having results to pull. Empty for other folders."""
    runs = f"{facts.root}/runs/"
    if not folder.startswith(runs):
        return ""
    run = folder.removeprefix(runs).partition("/")[0]
    mark = f"{runs}{run}/{_UNFETCHED}"
    return f"true 2>/dev/null >{quote(mark)}"


def removal_of_runs(facts: Facts, age: str) -> str:
    """A script that removes the folders of runs whose age, as `find` takes it, is `age`."""
    return f"find {quote(facts.root)}/runs -mindepth 1 -maxdepth 1 {age} -exec rm -rf {{}} + 2>/dev/null"


def removal_of_abandoned_runs(facts: Facts) -> str:
    """A script with which a new holder removes the folders of earlier runs.

    It spares fresh results, whose owner may have lost its link and be about to return.
    """
    unfinished = f'[ ! -e "$run" ] || {{ [ -e "$run/{_UNFETCHED}" ] && spared=1; }} || rm -rf "$run"'
    by_minutes = removal_of_runs(facts, f"-mmin +{_UNFETCHED_MINUTES}")
    by_days = removal_of_runs(facts, "-mtime +0")  # for a find without -mmin
    old = f"{by_minutes} || {by_days}"
    return f'spared=; for run in {quote(facts.root)}/runs/*; do {unfinished}; done; [ -z "$spared" ] || {old}'


def read_listing(shell: Shell, facts: Facts, folder: str, reply: Reply) -> list[RemoteFile]:
    """The files in the reply to `listing_script`. A target with no hash tool has to send them all."""
    lines = reply.text.split("\n")[:-1]
    # Not every tool reports a failed write, so the listing's last line has to show that it is whole.
    if reply.status or not lines or lines.pop() != _LISTING_END:
        cause = reply.complaint if reply.status else "their listing was cut short"
        raise InfrastructureError(
            f"Could not hash the results: {cause}. Check whether the device's work folder is full: {facts.root}."
        )
    middle = len(lines) // 2
    size_lines, name_lines = lines[:middle], lines[middle:]
    if len(size_lines) != len(name_lines) or not all(size.strip().isdecimal() for size in size_lines):
        raise InfrastructureError(
            f"The listing of {folder} on the device makes no sense. Does something else write there?"
        )
    files = []
    if not facts.hashers:
        for size, name in zip(size_lines, name_lines, strict=True):
            files.append(RemoteFile(folder, name[len("./") :], int(size), digest=""))
        digests = _stream(shell, files, [None] * len(files), "sha256")
        return [replace(file, digest=digest) for file, digest in zip(files, digests, strict=True)]
    for size, line in zip(size_lines, name_lines, strict=True):
        parsed = parse_hash_line(line)
        if not parsed:
            raise InfrastructureError(f"{facts.hashers[0].command} on the device printed {line[:100]!r}.")
        digest, path = parsed
        files.append(RemoteFile(folder, path, int(size), digest))
    return files


def pull(shell: Shell, facts: Facts, files: Sequence[RemoteFile], destinations: Sequence[Path]) -> None:
    """Copy files of one folder to the host, and raise unless each has the digest with which it was listed.

    The caller names each destination, so nothing that the device says can become a path here.
    """
    digests = _stream(shell, files, destinations, hash_algorithm(facts))
    for file, digest in zip(files, digests, strict=True):
        if digest != file.digest:
            raise InfrastructureError(f"{file.path} changed on the device, or on its way from there.")


class _Splitter:
    """Cuts a stream into files of known sizes, and hashes each. One whose destination is None is only hashed."""

    def __init__(self, sizes: list[int], destinations: Sequence[Path | None], algorithm: str) -> None:
        self._pending = list(zip(sizes, destinations, strict=True))[::-1]
        self._algorithm = algorithm
        self._file: BinaryIO | None = None
        self.digests: list[str] = []
        self.surplus = 0
        """How many bytes came after the last file."""
        self._begin()

    def _begin(self) -> None:
        """Begin the next file that is not empty, and finish the empty ones on the way."""
        self._left = 0
        while self._pending and not self._left:
            self._left, destination = self._pending.pop()
            self._hash = hashlib.new(self._algorithm, usedforsecurity=False)
            self._file = destination.open("wb") if destination else None
            if not self._left:
                self._end()

    def _end(self) -> None:
        self.digests.append(self._hash.hexdigest())
        self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            while rest and self._left:
                part, rest = rest[: self._left], rest[self._left :]
                self._hash.update(part)
                if self._file:
                    self._file.write(part)
                self._left -= len(part)
                if not self._left:
                    self._end()
                    self._begin()
        except OSError as error:
            raise InfrastructureError(f"Cannot write the pulled results: {error}.") from None
        self.surplus += len(rest)


def _stream(
    shell: Shell, files: Sequence[RemoteFile], destinations: Sequence[Path | None], algorithm: str
) -> list[str]:
    """Read files of one folder as a single stream into their destinations, and return the digests of what came."""
    if not files:
        return []
    names = [f"./{file.path}" for file in files]
    lines = [f"cd {quote(files[0].folder)} || exit"]
    for start in range(0, len(names), _NAMES_PER_COMMAND):
        lines.append(f"cat {words(names[start : start + _NAMES_PER_COMMAND])} || exit")
    sizes = [file.size for file in files]
    splitter = _Splitter(sizes, destinations, algorithm)
    try:
        reply = shell.start("\n".join(lines), sink=splitter.write).wait(shell.transfer_timeout(sum(sizes)))
    finally:
        splitter.close()
    if reply.status or splitter.surplus or len(splitter.digests) != len(files):
        cause = reply.complaint if reply.status else "their sizes changed"
        raise InfrastructureError(f"Could not pull results: {cause}.")
    return splitter.digests
