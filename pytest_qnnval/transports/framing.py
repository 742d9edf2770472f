"""Telling a command's own output and status from what a daemon or a login wrapper adds before and after it."""

import re
import secrets
from collections.abc import Iterable, Iterator

_STATUS = re.compile(rb" (\d+)\n")
_STATUS_BYTES = len(b" 255\n")


class Frame:
    """The marks around one command's streams. They are random, so that no pulled file can hold them."""

    def __init__(self) -> None:
        self._mark = f"qnnval-{secrets.token_hex(8)}"
        self._begin, self._end = f"{self._mark}-begin\n".encode(), f"{self._mark}-end".encode()
        self.has_begun = False
        self.status: int | None = None
        """The command's own exit status, once `output` has come to it. A wrapper may exit with another."""

    def around(self, command: str) -> str:
        """The command, with the marks before and after it on both streams, and its status after the end mark."""
        begin, end = f"echo {self._mark}-begin", f"echo {self._mark}-end"
        # Without the last word, SSH reports a crash and a lost connection alike.
        return f"{begin} >&2; {begin}; {command}; set -- $?; {end} $1; {end} >&2; exit $1"

    def output(self, stream: Iterable[bytes]) -> Iterator[bytes]:
        """Yield what lies between the marks, as soon as it arrives. The stream is read to its end."""
        held = b""
        has_ended = False
        for data in stream:
            held += data
            if not self.has_begun:
                _, found, rest = held.partition(self._begin)
                self.has_begun = bool(found)
                held = rest if found else held[-len(self._begin) :]  # the mark may be split between two reads
            if self.has_begun and not has_ended:
                own, found, held = held.partition(self._end)
                has_ended = bool(found)
                if not has_ended:
                    own, held = self._hold_back_split_end(own)
                if own:
                    yield own
            if has_ended:
                held = held[:_STATUS_BYTES]
        if has_ended:
            match = _STATUS.match(held)
            if match:
                self.status = int(match[1])

    def _hold_back_split_end(self, data: bytes) -> tuple[bytes, bytes]:
        """Divide data into what is surely output, and a tail that may be the first part of the end mark."""
        # The mark's first letter occurs in it only once, so only the last one can begin a split mark.
        start = data.rfind(self._end[:1], -len(self._end))
        if start >= 0 and self._end.startswith(data[start:]):
            return data[:start], data[start:]
        return data, b""

    def errors(self, stream: bytes) -> bytes:
        """The command's own standard error. If it never began, that is all of the stream, which then says why."""
        return stream.split(self._begin, 1)[-1].partition(self._end)[0]
