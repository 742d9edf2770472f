"""A line now and then while something takes long."""

import time
from collections.abc import Callable


class Progress:
    """Quick work stays silent, unless `verbose`. Waiting for a device is always shown."""

    def __init__(self, write: Callable[[str], object], verbose: bool, every_seconds: float = 5) -> None:
        self._write = write
        self._every = 0 if verbose else every_seconds
        self.restart()

    def restart(self) -> None:
        self._last = time.monotonic()

    def __call__(self, message: str) -> None:
        if message.startswith("waiting") or time.monotonic() - self._last >= self._every:
            self.restart()
            self._write(f"[qnn] {message}")
