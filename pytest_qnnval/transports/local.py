"""Commands on this machine."""

import contextlib
import os
import subprocess
import tempfile

from ..errors import UsageError
from .handle import SharedHandle


class LocalChannel:
    """The `Channel` of a child process."""

    def __init__(self, command: list[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed by finish
        # In a session of its own, a command outlives a killed pytest for long enough to clean up after it.
        self._process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            start_new_session=True,
        )
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._input_handle = SharedHandle(self._input.close)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            with self._input_handle.in_use():
                written = self._input.write(rest)
            rest = rest[written:]

    def close_input(self) -> None:
        self._input_handle.close()

    def receive(self) -> bytes:
        return self._output.read(1 << 16)

    def finish(self) -> tuple[int, bytes]:
        self.close_input()
        with self._output, self._errors:
            status = self._process.wait()
            if status < 0:  # a signal ended it, which a shell reports as 128 + the signal
                status = 128 - status
            self._errors.seek(0)
            return status, self._errors.read()

    def abort(self) -> None:
        self.close_input()
        try:
            self._process.wait(1)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, 9)


class LocalTransport:
    """The `Transport` that runs each command in this machine's /bin/sh."""

    def open(self, command: str) -> LocalChannel:
        if os.name != "posix":
            raise UsageError("A local device needs Linux. From this host, reach an emulator or a board by ssh or adb.")
        return LocalChannel(["/bin/sh", "-c", command])

    def close(self) -> None:
        """There is no connection to drop."""
