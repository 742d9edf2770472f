"""What a transport has to do. Deadlines, quoting and retries are built on top, once, for all of them."""

from typing import Protocol


class Channel(Protocol):
    """One running command. `send` and `receive` are called from different threads, and `abort` from a third."""

    def send(self, data: bytes) -> None:
        """Write all of `data` to the command's standard input."""

    def close_input(self) -> None: ...

    def receive(self) -> bytes:
        """Wait for some standard output. Empty at its end."""

    def finish(self) -> tuple[int, bytes]:
        """Wait for the exit status and standard error. Raise `OSError` if the link was lost instead."""

    def abort(self) -> None:
        """Let go of the command, so that it sees the end of its input, and make blocked calls return."""


class Transport(Protocol):
    def open(self, command: str) -> Channel:
        """Start a command in a POSIX shell, connecting first if need be. `OSError` means that a retry may help."""

    def close(self) -> None:
        """Drop the connection. A later `open` makes a new one."""
