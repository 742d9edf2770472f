"""A line now and then while something takes long."""

import threading
import time
from collections.abc import Callable

from ..wording import Waiting

_REMINDER_SECONDS = 60


class Progress:
    """Writes the step that is under way, every few seconds. Call it with each step as that begins.

    Quick work stays silent, unless `verbose`. Waiting for a device is always shown.
    """

    def __init__(self, write: Callable[[str], object], verbose: bool, every_seconds: float = 5) -> None:
        self._write = write
        self._every = 0 if verbose else every_seconds
        self._timer: threading.Timer | None = None
        self._last = time.monotonic()

    def rest(self) -> None:
        """Drop the line that is due and start the clock again, since work has ended or new work begins."""
        self._last = time.monotonic()
        if self._timer:
            self._timer.cancel()

    def __call__(self, message: str) -> None:
        due_in = 0 if isinstance(message, Waiting) else self._last + self._every - time.monotonic()
        if due_in > 0:
            self._later(due_in, message, message)
        else:
            self._show(message, message)

    def _show(self, line: str, message: str) -> None:
        self._last = time.monotonic()
        self._write(f"[qnn] {line}")
        self._later(_REMINDER_SECONDS, f"still at it; the last step begun: {message}", message)

    def _later(self, seconds: float, line: str, message: str) -> None:
        """Show a line after a while, in place of any that is due. A step can take half an hour, and not in silence."""
        timer = threading.Timer(seconds, self._show, (line, message))
        timer.daemon = True
        earlier, self._timer = self._timer, timer
        if earlier:
            earlier.cancel()
        timer.start()

    def __enter__(self) -> "Progress":
        self.rest()
        return self

    def __exit__(self, *error: object) -> None:
        self.rest()
