"""Commands over SSH, on exec channels only: many boards have no SFTP."""

import contextlib
import logging
import socket
import threading
from functools import partial
from typing import Any

import paramiko

from ..errors import InfrastructureError
from .ssh_channel import SshChannel
from .ssh_config import Endpoint, known_keys, resolve

# Without a handler, paramiko prints a traceback for each dropped link.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

_OPENSSH_CHANNELS = 10  # its default MaxSessions
_SPARE_CHANNELS = 2


class _CheckHostKey(paramiko.MissingHostKeyPolicy):
    """Judges a host key by the known_hosts files. paramiko is given no keys, so it asks about every one."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.listed = list(known_keys(endpoint))

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        markers = {known.marker for known in self.listed if known.base64 == key.get_base64()}
        is_trusted = "" in markers  # on a line without a marker
        if "@revoked" in markers:
            state = "is revoked"
        elif is_trusted or self._endpoint.accept_any_key:
            return
        elif any(not known.marker for known in self.listed):
            state = "has changed"
        else:
            state = "is not known"
        file = self._endpoint.known_hosts[0] if self._endpoint.known_hosts else ""
        raise InfrastructureError(
            f"The host key of {self._endpoint.known_as} ({key.fingerprint}) {state}. Add the right key to "
            f"{file}, or for a board that gets reflashed, set accept_new_host_key = true."
        )


class _Client(paramiko.SSHClient):
    """A client that first tries the "none" method, as ssh does. That is how an account with no password logs in."""

    def _auth(self, username: str, *credentials: Any) -> None:
        transport = self.get_transport()
        assert transport
        # paramiko asks for the login service anew with each attempt, which not every gateway allows.
        if "OpenSSH" in transport.remote_version or "dropbear" in transport.remote_version:
            with contextlib.suppress(paramiko.BadAuthenticationType):
                transport.auth_none(username)
        if not transport.is_authenticated():
            super()._auth(username, *credentials)  # type: ignore[misc]


def _key_type(algorithm: str) -> str:
    """The type under which known_hosts lists the keys of a host key algorithm."""
    return "ssh-rsa" if algorithm.startswith("rsa-") else algorithm


def _connect(endpoint: Endpoint, via: Any, timeout: float) -> paramiko.SSHClient:
    """Log in to one host, through `via` if that is a jump host's channel or a proxy command.

    A failure that a retry may mend is an `OSError`, and any other an `InfrastructureError`.
    """
    policy = _CheckHostKey(endpoint)

    def tuned(connection: Any, **arguments: Any) -> paramiko.Transport:
        if isinstance(connection, socket.socket):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = paramiko.Transport(connection, **arguments)
        # A rekey that paramiko starts as a command ends can deadlock, so rekeying is left to the server.
        transport.packetizer.REKEY_BYTES = transport.packetizer.REKEY_PACKETS = 1 << 40
        # Prefer the GCM ciphers, and the types of host key that known_hosts has.
        options = transport.get_security_options()
        listed_types = {known.type for known in policy.listed}
        options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
        options.key_types = sorted(options.key_types, key=lambda name: _key_type(name) not in listed_types)
        return transport

    client = _Client()
    client.set_missing_host_key_policy(policy)
    where = f"{endpoint.user}@{endpoint.host}:{endpoint.port}"
    with contextlib.ExitStack() as on_error:
        on_error.callback(client.close)
        try:
            client.connect(
                endpoint.host,
                endpoint.port,
                endpoint.user,
                endpoint.password,
                key_filename=endpoint.key_files or None,
                allow_agent=endpoint.use_agent,
                look_for_keys=False,
                sock=via,
                timeout=timeout,
                banner_timeout=timeout,
                auth_timeout=timeout,
                transport_factory=tuned,
            )
        except paramiko.ssh_exception.IncompatiblePeer as error:
            raise InfrastructureError(
                f"{where} offers no algorithm that paramiko has ({error}). A server that has only SHA-1 needs "
                "pip install 'paramiko<5'."
            ) from None
        except (paramiko.SSHException, ValueError) as error:
            transport = client.get_transport()
            # After a refusal the connection is still up. The error is often that of some unrelated key file.
            if transport and transport.is_active() and transport.initial_kex_done and "timeout" not in str(error):
                raise InfrastructureError(f"{where} refused the login. Check user, key_file and password.") from None
            raise ConnectionError(f"ssh {where}: {error}") from None
        on_error.pop_all()
    return client


class _Login:
    """One connection to the target, with those to its jump hosts, and how many commands it may carry at once."""

    def __init__(self, clients: list[paramiko.SSHClient]) -> None:
        self._clients = clients
        transport = clients[-1].get_transport()
        assert transport
        self.transport = transport
        # Dropbear closes a channel that is still being set up when another one's command ends, and then fails an
        # assertion (github.com/mkj/dropbear/issues/321). Only OpenSSH is known to be safe.
        self.is_shared = "OpenSSH" in transport.remote_version
        self.capacity = _OPENSSH_CHANNELS if self.is_shared else 1
        self.commands = 1
        """How many commands have a place on it. The first is the one that it was made for."""
        self.has_served = False
        self._opening = threading.Lock()
        self._spares: list[paramiko.Channel] = []
        self._keeps_spares = self.is_shared

    @property
    def is_usable(self) -> bool:
        return self.capacity > 0 and self.transport.is_active()

    def open_session(self, timeout: float) -> paramiko.Channel:
        """A channel for one command: a spare one if there is any, or else a new one."""
        channel = self._take_spare()
        if channel:
            return channel
        with self._opening:  # paramiko keeps one refusal for the whole connection
            channel = self._take_spare() or self.transport.open_session(timeout=timeout)
            self.has_served = True
        return channel

    def prepare_spares(self, timeout: float) -> None:
        """Open channels in the background, so that later commands need not wait for that round trip."""
        if self._keeps_spares:
            threading.Thread(target=self._open_spares, args=(timeout,), daemon=True).start()

    def _take_spare(self) -> paramiko.Channel | None:
        with contextlib.suppress(IndexError):
            while True:
                channel = self._spares.pop()
                if not channel.closed:
                    return channel
        return None

    def _open_spares(self, timeout: float) -> None:
        try:
            for _ in range(_SPARE_CHANNELS):
                with self._opening:
                    if self._keeps_spares and len(self._spares) < min(_SPARE_CHANNELS, self.capacity - self.commands):
                        self._spares.append(self.transport.open_session(timeout=timeout))
        except (paramiko.SSHException, OSError, EOFError):
            self._keeps_spares = False

    def close(self) -> None:
        for client in reversed(self._clients):
            client.close()


class SshTransport:
    """The `Transport` over SSH. It logs in again only when every connection is full, and keeps each for later."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint = endpoint
        self._timeout = timeout
        self._logins: list[_Login] = []
        self._times_closed = 0
        self._lock = threading.Lock()
        self._logging_in = threading.Lock()  # one at a time: servers drop clients when a few are not yet logged in

    def _reserve_existing(self) -> _Login | None:
        with self._lock:
            for login in self._logins:
                if login.commands < login.capacity and login.is_usable:
                    login.commands += 1
                    return login
        return None

    def _reserve(self) -> _Login:
        """Take a place for one command on a connection, and log in if none has room.

        A login that `close` overtakes is dropped, so that no connection outlives it.
        """
        times_closed = self._times_closed
        login = self._reserve_existing()
        if login:
            return login
        with self._logging_in:
            login = self._reserve_existing()  # another thread may have logged in meanwhile
            if login:
                return login
            if times_closed == self._times_closed:
                login = _Login(self._connect_through_jumps())
                with self._lock:
                    if times_closed == self._times_closed:
                        self._logins.append(login)
                        return login
                login.close()
        raise ConnectionError("the SSH connection is closed")

    def _release(self, login: _Login, has_ended: bool) -> None:
        """Give back a command's place, and close the idle connections that can take no more commands."""
        with self._lock:
            login.commands -= 1
            if not has_ended and not login.is_shared:
                login.capacity = 0  # the abandoned command could end during the next one's set-up
            spent = [each for each in self._logins if not each.commands and not each.is_usable]
            self._logins = [each for each in self._logins if each not in spent]
        for each in spent:
            each.close()

    def _connect_through_jumps(self) -> list[paramiko.SSHClient]:
        """Log in to each jump host in turn, and last to the target."""
        jump_hosts = [resolve(host) for host in self._endpoint.jumps]
        clients: list[paramiko.SSHClient] = []
        with contextlib.ExitStack() as on_error:
            for endpoint in [*jump_hosts, self._endpoint]:
                jump = clients[-1].get_transport() if clients else None
                via: Any = None
                if jump:
                    address = (endpoint.host, endpoint.port)
                    via = jump.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=self._timeout)
                elif endpoint.proxy_command:
                    command = endpoint.proxy_command
                    for token, value in (("%h", endpoint.host), ("%p", endpoint.port), ("%r", endpoint.user)):
                        command = command.replace(token, str(value))
                    via = paramiko.ProxyCommand(command)
                clients.append(on_error.enter_context(_connect(endpoint, via, self._timeout)))
            on_error.pop_all()
        return clients

    def _open_channel(self) -> tuple[_Login, SshChannel]:
        """Open a channel on some connection, and try another if the server says that one is full."""
        while True:
            login = self._reserve()
            try:
                return login, SshChannel(login.open_session(self._timeout), partial(self._release, login))
            except BaseException as error:
                is_full = isinstance(error, paramiko.ChannelException) and login.has_served
                if is_full:  # the server's MaxSessions is lower than the default
                    with self._lock:
                        login.capacity = min(login.capacity, login.commands) - 1
                self._release(login, has_ended=False)
                if not is_full:
                    raise

    def open(self, command: str) -> SshChannel:
        try:
            login, channel = self._open_channel()
            channel.start(command)
        except paramiko.SSHException as error:
            raise ConnectionError(f"ssh: {error}") from None
        login.prepare_spares(self._timeout)
        return channel

    def close(self) -> None:
        with self._lock:
            logins, self._logins = self._logins, []
            self._times_closed += 1
        for login in logins:
            login.close()
