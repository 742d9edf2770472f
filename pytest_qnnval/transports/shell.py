"""Shell scripts over any transport, each with a wall-clock deadline."""

import contextlib
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from ..errors import InfrastructureError, LinkError, UsageError
from ..host import interrupts
from ..host.command_log import CommandLog
from .framing import Frame
from .protocol import Channel, Transport

_LONGEST_COMMAND = 3000  # old adb daemons stop at about 4 KB, Dropbear at 9 KB
QUICK_SECONDS = 30.0


def quote(text: object) -> str:
    """Text as one shell word. It is always quoted, so that it cannot pass for a keyword or an assignment either."""
    if "\0" in str(text):
        raise UsageError(f"{text!r} holds a NUL character, which no command can take.")
    return "'" + str(text).replace("'", "'\\''") + "'"


def words(items: Iterable[object]) -> str:
    """The items as quoted shell words, with spaces between them."""
    return " ".join(map(quote, items))


@dataclass(frozen=True)
class Reply:
    """The exit status and both output streams of a command that has ended."""

    status: int
    stdout: bytes
    stderr: bytes

    @property
    def text(self) -> str:
        """The standard output as text."""
        return self.stdout.decode("utf-8", "replace")

    @property
    def complaint(self) -> str:
        """Why it failed, for a message: the start of its standard error on one line, or else its status."""
        errors = " ".join(self.stderr.decode("utf-8", "replace").split())
        return errors[:300] or f"exit status {self.status}"


class Command:
    """A command that runs in threads of its own, so that no call into a transport can outlast a deadline."""

    def __init__(
        self,
        connect: Callable[[], Channel],
        frame: Frame,
        feed: Iterable[bytes],
        sink: Callable[[bytes], None] | None,
        log_end: Callable[[str], None],
    ) -> None:
        self._frame = frame
        self._log_end = log_end
        self.done = threading.Event()
        self._channel: Channel | None = None
        self._aborted = False
        self._reply: Reply | None = None
        self._error: Exception | None = None
        threading.Thread(target=self._exchange, args=(connect, feed, sink), daemon=True).start()

    def _exchange(
        self, connect: Callable[[], Channel], feed: Iterable[bytes], sink: Callable[[bytes], None] | None
    ) -> None:
        """Open the channel, have it fed, and read it to its end. This leaves a reply or an error for `wait`."""
        chunks: list[bytes] = []
        take = sink or chunks.append
        try:
            self._channel = channel = connect()
            if self._aborted:
                channel.abort()
            threading.Thread(target=self._feed, args=(channel, feed), daemon=True).start()
            for data in self._frame.output(iter(channel.receive, b"")):
                take(data)
            status, stderr = channel.finish()
            if self._frame.status is not None:
                status = self._frame.status
            elif self._frame.has_begun and not status:
                raise EOFError("the command's output was cut short")
            self._reply = Reply(status, b"".join(chunks), self._frame.errors(stderr))
        except (OSError, EOFError) as error:
            self._error = LinkError(f"the connection failed ({str(error) or type(error).__name__})")
        except Exception as error:
            self._error = error
        finally:
            self._log_end(self._outcome())
            self.done.set()
        if self._error:
            self.abort()

    def _outcome(self) -> str:
        """How the command ended, for the debug log."""
        if self._reply is None:
            return "abandoned" if self._aborted else str(self._error)
        return f"status {self._reply.status} {self._reply.stderr.decode(errors='replace')}"

    @staticmethod
    def _feed(channel: Channel, feed: Iterable[bytes]) -> None:
        # A command that stops reading, on a full disk for one, explains itself through its status.
        with contextlib.suppress(OSError, EOFError, ValueError):
            try:
                for data in feed:
                    channel.send(data)
            finally:
                channel.close_input()

    def abort(self) -> None:
        """Let go of the command, even if its channel is still being opened."""
        self._aborted = True
        if self._channel:
            with contextlib.suppress(OSError, EOFError):
                self._channel.abort()

    def wait(self, timeout: float) -> Reply:
        """Wait for the reply. After `timeout` seconds, abort the command and raise `LinkError`."""
        try:
            if not interrupts.wait(self.done, timeout):
                raise LinkError(f"no answer within {timeout:.3g} s")
        except BaseException:
            threading.Thread(target=self.abort, daemon=True).start()  # on a frozen link, this can block too
            raise
        if self._reply is None:
            raise self._error or LinkError("the command was abandoned")
        return self._reply


class Shell:
    """Runs scripts on one target through its transport, and logs them."""

    def __init__(
        self, transport: Transport, timeout: float, path: str | None = None, log: CommandLog | None = None
    ) -> None:
        """Run nothing yet. `timeout` is the seconds for work that can take long, and `path` goes in front of PATH."""
        self.transport = transport
        self.timeout = timeout
        self._log = log or CommandLog("device")
        self.quick_timeout = min(timeout, QUICK_SECONDS)
        self._prelude = f"PATH={quote(path)}:$PATH; export PATH\n" if path else ""

    def start(
        self, script: str, feed: Iterable[bytes] | None = None, sink: Callable[[bytes], None] | None = None
    ) -> Command:
        """Start a script, without waiting for it.

        `feed` is the script's input, which ends when `feed` does. `sink` takes its output instead of the reply.
        """
        log_end = self._logged(script)
        script = self._prelude + script
        command = f"sh -c {quote(script)}"
        if feed is None and len(command.encode(errors="replace")) > _LONGEST_COMMAND:
            # In braces, a script that is cut short on the way is a syntax error and not a shorter `rm`.
            command = "sh -s"
            feed = [f"{{\n{script}\n}} </dev/null\n".encode(errors="surrogateescape")]
        frame = Frame()
        connect = partial(self.transport.open, frame.around(command))
        return Command(connect, frame, feed or (), sink, log_end)

    def _logged(self, command: str) -> Callable[[str], None]:
        """Log a command's start, and return the function that logs its outcome."""
        return partial(self._log.end, self._log.begin(command))

    def upload(self, path: str, feed: Iterable[bytes]) -> Command:
        """Start to write `feed` into a file on the target.

        It is a new file, so that a writer left over from a lost connection cannot reach it.
        """
        open_upload = getattr(self.transport, "open_upload", None)
        if open_upload:
            return Command(partial(open_upload, path), Frame(), feed, sink=None, log_end=self._logged(f"upload {path}"))
        return self.start(f"rm -f {quote(path)}; cat >{quote(path)}", feed)

    def run(self, script: str, timeout: float | None = None) -> Reply:
        """Run a script and return its reply, whatever its status. `timeout` defaults to `quick_timeout`."""
        return self.start(script).wait(timeout or self.quick_timeout)

    def check(self, script: str, doing: str, timeout: float | None = None) -> str:
        """Run a script that must succeed, and return its output. `doing` completes "Could not" in the error."""
        reply = self.run(script, timeout)
        if reply.status:
            raise InfrastructureError(f"Could not {doing}: {reply.complaint}.")
        return reply.text

    def transfer_timeout(self, size: int) -> float:
        """The seconds allowed for moving or hashing `size` bytes: the timeout, and one more for each 10 MB."""
        return self.timeout + size / 10e6
