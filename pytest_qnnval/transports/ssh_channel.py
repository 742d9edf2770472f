"""One command on an SSH connection."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import paramiko
from paramiko.common import MSG_CHANNEL_CLOSE, MSG_CHANNEL_DATA, MSG_CHANNEL_EOF


class _OrderedSender:
    """Stands between a channel and its connection, and drops the messages that have been overtaken.

    paramiko checks that a channel is open, lets go of its lock, and only then sends. If the channel's close goes out
    in between, the server drops the connection, or applies the message to the next channel with that number.
    """

    def __init__(self, transport: Any) -> None:
        self._transport = transport
        self._lock = threading.Lock()
        self._sent: set[int] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _send_user_message(self, message: paramiko.Message) -> None:
        kind = message.asbytes()[0]
        with self._lock:
            if MSG_CHANNEL_CLOSE in self._sent or (kind == MSG_CHANNEL_DATA and MSG_CHANNEL_EOF in self._sent):
                return
            self._sent.add(kind)
            self._transport._send_user_message(message)


class SshChannel:
    """The `Channel` of one command on an SSH session."""

    def __init__(self, channel: paramiko.Channel, release: Callable[[bool], None]) -> None:
        """Wrap an open session. `release` is called once, as it closes, and is told whether the command had ended."""
        channel.transport = _OrderedSender(channel.transport)  # type: ignore[assignment]
        self._channel = channel
        self._release = release
        self._released = threading.Lock()
        self._stderr = b""
        # Both streams share one window, so unread errors would stall the output.
        self._drain = threading.Thread(target=self._read_stderr, daemon=True)

    def start(self, command: str) -> None:
        """Start the command. If that fails, the channel is closed."""
        try:
            self._channel.exec_command(command.encode(errors="surrogateescape"))
        except BaseException:
            self.abort()
            raise
        self._drain.start()

    def _read_stderr(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            self._stderr = b"".join(iter(lambda: self._channel.recv_stderr(1 << 16), b""))

    def send(self, data: bytes) -> None:
        self._channel.sendall(memoryview(data))  # type: ignore[arg-type]  # slicing bytes would be quadratic

    def close_input(self) -> None:
        self._channel.shutdown_write()

    def receive(self) -> bytes:
        return self._channel.recv(1 << 20)

    def finish(self) -> tuple[int, bytes]:
        status = self._channel.recv_exit_status()
        self._drain.join()
        self._close(has_ended=status >= 0)
        if status < 0:
            raise ConnectionError("SSH closed the channel before the command had ended")
        return status, self._stderr

    def abort(self) -> None:
        self._close(has_ended=False)

    def _close(self, has_ended: bool) -> None:
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException):
            self._channel.close()
        if self._released.acquire(blocking=False):
            self._release(has_ended)
