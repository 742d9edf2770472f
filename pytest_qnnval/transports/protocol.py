"""What a transport has to do. Deadlines, quoting and retries are built on top, once, for all of them."""

from typing import Protocol


class Channel(Protocol):
    """One running command and its streams, as `Transport.open` returns it.

    One thread calls `send` and `close_input`, another `receive` and `finish`, and a third may call `abort` at any time.
    No method needs a timeout of its own: the plugin keeps the deadlines.

    Example:
        ::

            channel = transport.open("cat")
            channel.send(b"hello")
            channel.close_input()
            output = b"".join(iter(channel.receive, b""))
            status, errors = channel.finish()
    """

    def send(self, data: bytes) -> None:
        """Write to the command's standard input, and block until all of it is written.

        Args:
            data: The bytes to write. They must arrive unchanged, and must not wait in a buffer for more.

        Raises:
            OSError: The link failed, or the command no longer reads.
        """

    def close_input(self) -> None:
        """End the command's standard input. The command goes on running, and its output can still be received.

        Raises:
            OSError: The link failed.
        """

    def receive(self) -> bytes:
        """Wait for some of the command's standard output.

        Returns:
            The bytes that have arrived, unchanged and as soon as there are any. Empty only at the end of the output.

        Raises:
            OSError: The link failed.
        """

    def finish(self) -> tuple[int, bytes]:
        """Wait for the command to end, and free the channel. It is called once `receive` has come to the end.

        Returns:
            The exit status, and all of the command's standard error.

        Raises:
            OSError: The link was lost before the command ended.
        """

    def abort(self) -> None:
        """Let go of the command, so that it sees the end of its input, and make blocked calls return.

        It may be called more than once, and after `finish`.
        """


class Transport(Protocol):
    """A way to run shell commands on a device. The hook `pytest_qnn_transport` returns one.

    Several commands run at the same time, and are opened from different threads. An `OSError` from a transport or its
    channels means that the link failed: the plugin calls `close`, and tries again after a pause.

    Example:
        ::

            class InContainer:
                def __init__(self, container):
                    self.container = container

                def open(self, command):
                    # ProcessChannel is your own Channel around subprocess.Popen.
                    return ProcessChannel(["docker", "exec", "-i", self.container, "sh", "-c", command])

                def close(self):
                    pass


            def pytest_qnn_transport(device):
                return InContainer(device.options["container"]) if device.transport == "docker" else None
    """

    def open(self, command: str) -> Channel:
        """Start a command on the device, connecting first if need be. It does not wait for the command to end.

        Args:
            command: Text for a POSIX shell, as `sh -c` takes it. It may have several lines.

        Returns:
            The channel to the running command.

        Raises:
            OSError: The device cannot be reached now, and a retry may help.
            InfrastructureError: A retry would not help, as after a refused login.
        """

    def close(self) -> None:
        """Drop the connection, after a fault or at the end of the run. A later `open` makes a new one."""
