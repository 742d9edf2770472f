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
        begin, end = f"echo {self._mark}-begin", f"echo {self._mark}-end"
        # Without the last word, SSH reports a crash and a lost connection alike.
        return f"{begin} >&2; {begin}; {command}; set -- $?; {end} $1; {end} >&2; exit $1"

    def output(self, stream: Iterable[bytes]) -> Iterator[bytes]:
        """What lies between the marks, as soon as it arrives. The stream is read to its end."""
        held, has_ended = b"", False
        for data in stream:
            held += data
            if not self.has_begun:
                _, found, rest = held.partition(self._begin)
                self.has_begun, held = bool(found), rest if found else held[-len(self._begin) :]
            if self.has_begun and not has_ended:
                own, found, held = held.partition(self._end)
                has_ended = bool(found)
                if not found and (start := own.rfind(self._end[:1], -len(self._end))) >= 0:
                    # The mark's first letter occurs in it only once, so only the last one can begin a split mark.
                    own, held = (own[:start], own[start:]) if self._end.startswith(own[start:]) else (own, b"")
                if own:
                    yield own
            if has_ended:
                held = held[:_STATUS_BYTES]
        if has_ended and (match := _STATUS.match(held)):
            self.status = int(match[1])

    def errors(self, stream: bytes) -> bytes:
        """All of the stream if the command never began, since it then says why."""
        return stream.split(self._begin, 1)[-1].partition(self._end)[0]
