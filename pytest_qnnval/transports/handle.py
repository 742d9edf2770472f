"""Closing a descriptor that other threads may be using."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class SharedHandle:
    """Puts off closing a descriptor until no call is using it.

    The system gives a closed descriptor's number to the next one opened, so a call that was just starting would
    otherwise reach another command.
    """

    def __init__(self, close: Callable[[], None]) -> None:
        self._close = close
        self._lock = threading.Lock()
        self._users = 0
        self._is_closed = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the descriptor open for the block. Raise `BrokenPipeError` if it has been closed."""
        with self._lock:
            if self._is_closed:
                raise BrokenPipeError("the command's stream is closed")
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._is_closed and not self._users:
                    self._close()

    def close(self) -> None:
        """Close the descriptor now, or when the last block that uses it ends."""
        with self._lock:
            if not self._is_closed and not self._users:
                self._close()
            self._is_closed = True
