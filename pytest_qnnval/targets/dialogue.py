"""A script of any length whose input stays open, so that the host can answer it without starting another command."""

import queue
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..errors import LinkError
from ..host import interrupts
from ..transports.shell import Reply, Shell, quote

_LONGEST_INLINE = 2500  # with its frame, within what old adb daemons take
_POLL_SECONDS = 0.002


class Dialogue:
    """A script that is running on the target, with what it has said so far and the answers queued for it."""

    def __init__(self, shell: Shell, script: str) -> None:
        self._answers: queue.SimpleQueue[Iterable[bytes] | None] = queue.SimpleQueue()
        self._heard = bytearray()
        self._log_end = None
        opening = []
        if len(quote(script).encode(errors="replace")) > _LONGEST_INLINE:
            # In braces, none of it runs unless all of it has arrived. The shell reads ahead, so answers have to wait
            # until the script has said something.
            opening = [f"{{\n{script}\nexit\n}}\n".encode(errors="surrogateescape")]
            self._log_end = shell._logged(script)
            script = "exec sh -s"
        self._command = shell.start(script, self._input(opening), self._heard.extend)
        self.done = self._command.done

    def _input(self, opening: list[bytes]) -> Iterator[bytes]:
        yield from opening
        for answer in iter(self._answers.get, None):
            yield from answer

    def _has_said(self, text: str) -> bool:
        return text.encode() in self._heard

    def listen(self, text: str, timeout: float) -> Reply | None:
        """Wait until the script has said `text`, and return None. If it ends instead, return its reply.

        Raise `LinkError` if it does neither within `timeout` seconds.
        """
        deadline = time.monotonic() + timeout
        try:
            while not self._has_said(text):
                if interrupts.wait(self.done, _POLL_SECONDS):
                    return None if self._has_said(text) else self.wait(0)
                if time.monotonic() > deadline:
                    threading.Thread(target=self._command.abort, daemon=True).start()  # this too can block
                    raise LinkError(f"no answer within {timeout:.3g} s")
        except BaseException:
            self.close()
            raise
        return None

    def take_text(self) -> str:
        """Take what a script that waits for its answer has said. The reply then has only the rest."""
        text = self._heard.decode(errors="replace")
        self._heard.clear()
        return text

    def close(self, answer: Iterable[bytes] = ()) -> None:
        """Send the answer, and then end the script's input. Only the first call counts."""
        self.say(answer)
        self._answers.put(None)

    def say(self, answer: Iterable[bytes]) -> None:
        """Send something, and leave the script's input open."""
        self._answers.put(answer)

    def take_line(self, skipping: int, timeout: float, mark: bytes = b"") -> bytes | None:
        """Wait for `skipping` bytes of any kind and then a line that begins with `mark`, and take both.

        Return None if the script or the time ends first. Whatever else the script says stays for its reply.
        """
        deadline = time.monotonic() + timeout
        while True:
            has_ended = self.done.is_set()
            end = self._heard.find(b"\n", skipping) + 1
            if end and self._heard.startswith(mark, skipping):
                line = bytes(self._heard[:end])
                del self._heard[:end]
                return line
            if has_ended or time.monotonic() > deadline:
                return None
            interrupts.wait(self.done, _POLL_SECONDS)

    def wait(self, timeout: float) -> Reply:
        """Wait for the script to end. The reply has the output that has not been taken."""
        reply = self._command.wait(timeout)
        if self._log_end:
            self._log_end(f"status {reply.status}")
        return replace(reply, stdout=bytes(self._heard))
