"""Commands through an adb server.

adbutils reaches the server. The shell protocol is spoken here, because adbutils' own shell calls cannot stream input,
close it, or tell a lost link from an ended command.
"""

import contextlib
import re
import selectors
import socket
import stat
import struct
import threading
import time
from typing import NamedTuple

import adbutils

from ..errors import InfrastructureError, UsageError
from .handle import SharedHandle

_STDIN, _STDOUT, _STDERR, _EXIT, _CLOSE_STDIN = range(5)
_HEADER = struct.Struct("<BI")
_SYNC_HEADER = struct.Struct("<4sI")
_SYNC_BYTES = 1 << 16  # the most that one packet of a file may hold
_DEFAULT_SERVER = ("127.0.0.1", 5037)
_SPARE_CONNECTIONS = 2
_SPARE_SECONDS = 5.0  # a tunnel may drop an idle connection without a word


class AdbChannel:
    """The `Channel` of one command in adb's shell protocol, where each packet has a kind and a size."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._handle = SharedHandle(connection.close)
        self._reader = connection.makefile("rb")
        self._stderr: list[bytes] = []
        self._status: int | None = None

    def _write(self, data: bytes) -> None:
        with self._handle.in_use():
            self._socket.sendall(data)

    def send(self, data: bytes) -> None:
        self._write(_HEADER.pack(_STDIN, len(data)) + data)

    def close_input(self) -> None:
        self._write(_HEADER.pack(_CLOSE_STDIN, 0))

    def _read(self, size: int) -> bytes:
        data = self._reader.read(size)
        if len(data) < size:
            raise ConnectionError("adb closed the stream before the command had ended")
        return data

    def _take_packet(self) -> bytes:
        """Read one packet. Return its data if that is standard output, and otherwise note it and return nothing."""
        kind, size = _HEADER.unpack(self._read(_HEADER.size))
        data = self._read(size)
        if kind == _STDERR:
            self._stderr.append(data)
        elif kind == _EXIT:
            self._status = data[0]
        return data if kind == _STDOUT else b""

    def receive(self) -> bytes:
        try:
            while self._status is None:
                data = self._take_packet()
                if data:
                    return data
        except OSError:
            self._close()
            raise
        return b""

    def finish(self) -> tuple[int, bytes]:
        self._close()
        assert self._status is not None
        return self._status, b"".join(self._stderr)

    def _close(self) -> None:
        self.abort()
        self._reader.close()
        self._handle.close()

    def abort(self) -> None:
        with contextlib.suppress(OSError), self._handle.in_use():
            self._socket.shutdown(socket.SHUT_RDWR)


class AdbUpload(AdbChannel):
    """A file sent through the sync service, which is quicker than a shell's input and `cat`."""

    def __init__(self, connection: socket.socket, path: str) -> None:
        super().__init__(connection)
        request = f"{path},{stat.S_IFREG | 0o644}".encode(errors="surrogateescape")
        connection.sendall(_SYNC_HEADER.pack(b"SEND", len(request)) + request)

    def send(self, data: bytes) -> None:
        view = memoryview(data)
        packets: list[bytes | memoryview] = []
        for start in range(0, len(view), _SYNC_BYTES):
            piece = view[start : start + _SYNC_BYTES]
            packets += [_SYNC_HEADER.pack(b"DATA", len(piece)), piece]
        self._write(b"".join(packets))

    def close_input(self) -> None:
        self._write(_SYNC_HEADER.pack(b"DONE", int(time.time())))

    def _take_packet(self) -> bytes:
        answer, size = _SYNC_HEADER.unpack(self._read(_SYNC_HEADER.size))
        self._stderr.append(self._read(size))
        self._status = 0 if answer == b"OKAY" else 1
        return b""


def _request(connection: adbutils.AdbConnection, request: str) -> None:
    """Send a request to the adb server. If it is not accepted, close the connection and raise."""
    with contextlib.ExitStack() as on_error:
        on_error.enter_context(connection)
        data = request.encode(errors="surrogateescape")
        connection.conn.sendall(b"%04x" % len(data) + data)
        connection.check_okay()
        on_error.pop_all()


def _is_quiet(connection: socket.socket) -> bool:
    """Whether an idle connection has nothing to read. The server closes one whose device has gone."""
    with selectors.DefaultSelector() as selector:
        selector.register(connection, selectors.EVENT_READ)
        return not selector.select(0)


class _Spare(NamedTuple):
    """A connection on which the device has been selected, ready for the next command."""

    opened_at: float
    connection: adbutils.AdbConnection


class AdbTransport:
    """The `Transport` to one device of an adb server.

    It never kills a server or disconnects a device: other people's runs depend on both.
    """

    def __init__(self, serial: str | None, server: str | None, timeout: float) -> None:
        host, _, port = (server or "").rpartition(":")
        self._client = adbutils.AdbClient(host or None, int(port) if port else None, socket_timeout=timeout)
        self._serial = serial
        self._timeout = timeout
        self._is_attached = False
        self._lock = threading.Lock()
        self._spares: list[_Spare] = []
        self._spares_lock = threading.Lock()

    def _attach(self) -> None:
        """Check that the server answers, and connect it to the device if the serial is a network address."""
        host, port = self._client.host, self._client.port
        if (host, port) != _DEFAULT_SERVER:
            # After any failed connect, adbutils starts a local server, which is no help with this one.
            try:
                socket.create_connection((host, port), self._timeout).close()
            except OSError as error:
                raise ConnectionError(f"no adb server answers at {host}:{port}: {error}") from None
        if self._serial and re.fullmatch(r".+:\d+", self._serial):
            answer = self._client.connect(self._serial, self._timeout)
            if "connected to" not in answer:
                raise ConnectionError(f"adb: {answer}")

    def open(self, command: str) -> AdbChannel:
        try:
            return AdbChannel(self._service(f"shell,v2,raw:{command}"))
        except ConnectionError as error:
            if str(error) == "adb: closed" and self._lacks_shell_protocol():
                raise InfrastructureError(
                    f"The adbd of {self._serial or 'the device'} has no shell protocol (shell_v2), so it gives neither "
                    'exit statuses nor separate streams. Use transport = "ssh", or the adbd of Android 7 or later.'
                ) from None
            raise

    def _lacks_shell_protocol(self) -> bool:
        """Ask the server whether the device's adbd lacks the shell protocol.

        Such an adbd only closes the stream, as one that is going away does.
        """
        with contextlib.suppress(adbutils.AdbError, OSError), self._client.make_connection() as connection:
            connection.send_command(f"host-serial:{self._serial}:features" if self._serial else "host:features")
            connection.check_okay()
            return "shell_v2" not in connection.read_string_block().split(",")
        return False

    def open_upload(self, path: str) -> AdbUpload:
        """A channel whose input becomes the file at `path`. `Shell.upload` prefers it to `cat`."""
        return AdbUpload(self._service("sync:"), path)

    def _service(self, service: str) -> socket.socket:
        """A socket to one of the device's services, such as a shell command or `sync:`."""
        try:
            with self._lock:
                if not self._is_attached:
                    self._attach()
                    self._is_attached = True
            connection = self._take_spare() or self._select_device()
            threading.Thread(target=self._add_spare, args=(self._spares,), daemon=True).start()
            _request(connection, service)
        except adbutils.AdbError as error:
            if "more than one" in str(error):
                raise UsageError("adb sees more than one device. Set this one's serial.") from None
            if "unauthorized" in str(error) or "permissions" in str(error):
                raise InfrastructureError(f"adb may not use the device: {' '.join(str(error).split())}") from None
            raise ConnectionError(f"adb: {error}") from None
        connection.conn.settimeout(None)
        connection.conn.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream: socket.socket = connection.conn
        return stream

    def _select_device(self) -> adbutils.AdbConnection:
        connection = self._client.make_connection()
        _request(connection, f"host:transport:{self._serial}" if self._serial else "host:transport-any")
        return connection

    def _add_spare(self, spares: list[_Spare]) -> None:
        """Select the device on a new connection, so that a later command need not wait for that round trip."""
        with contextlib.suppress(adbutils.AdbError, OSError):
            connection = self._select_device()
            with self._spares_lock:
                if spares is self._spares and len(spares) < _SPARE_CONNECTIONS:  # not closed meanwhile
                    spares.append(_Spare(time.monotonic(), connection))
                    return
            connection.close()

    def _take_spare(self) -> adbutils.AdbConnection | None:
        with self._spares_lock:
            while self._spares:
                opened_at, connection = self._spares.pop()
                if time.monotonic() - opened_at < _SPARE_SECONDS and _is_quiet(connection.conn):
                    return connection
                connection.close()
        return None

    def close(self) -> None:
        self._is_attached = False
        with self._spares_lock:
            spares, self._spares = self._spares, []
        for spare in spares:
            spare.connection.close()
