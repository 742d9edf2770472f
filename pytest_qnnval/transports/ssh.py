"""Commands over SSH, on exec channels only: many boards have no SFTP."""

import contextlib
import logging
import socket
import threading
from typing import Any

import paramiko

from ..errors import InfrastructureError
from .ssh_config import Endpoint, known_keys, resolve

# Without a handler, paramiko prints a traceback for each dropped link.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class SshChannel:
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel
        self._stderr = b""
        # Both streams share one window, so unread errors would stall the output.
        self._drain = threading.Thread(target=self._read_stderr, daemon=True)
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
        with contextlib.suppress(OSError, EOFError):
            self._channel.close()
        if status < 0:
            raise ConnectionError("SSH closed the channel before the command had ended")
        return status, self._stderr

    def abort(self) -> None:
        self._channel.close()


class _CheckHostKey(paramiko.MissingHostKeyPolicy):
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.listed = list(known_keys(endpoint))

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        markers = {marker for marker, _, text in self.listed if text == key.get_base64()}
        if "@revoked" not in markers and ("" in markers or self._endpoint.accept_any_key):
            return
        has_others = any(not marker for marker, _, _ in self.listed)
        state = "is revoked" if "@revoked" in markers else "has changed" if has_others else "is not known"
        raise InfrastructureError(
            f"The host key of {self._endpoint.known_as} ({key.fingerprint}) {state}. Add the right key to "
            f"{' or '.join(self._endpoint.known_hosts[:1])}, or for a board that gets reflashed, "
            "set accept_new_host_key = true."
        )


def _connect(endpoint: Endpoint, via: Any, timeout: float) -> paramiko.SSHClient:
    policy = _CheckHostKey(endpoint)

    def tuned(connection: Any, **arguments: Any) -> paramiko.Transport:
        if isinstance(connection, socket.socket):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = paramiko.Transport(connection, **arguments)
        # A rekey that paramiko starts as a command ends can deadlock, so rekeying is left to the server.
        transport.packetizer.REKEY_BYTES = transport.packetizer.REKEY_PACKETS = 1 << 40
        options, listed = transport.get_security_options(), {kind for _, kind, _ in policy.listed}
        options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
        options.key_types = sorted(
            options.key_types, key=lambda k: ("ssh-rsa" if k.startswith("rsa-") else k) not in listed
        )
        return transport

    client = paramiko.SSHClient()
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
                key_filename=endpoint.key_files or None,  # type: ignore[arg-type]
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


class SshTransport:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint = endpoint
        self._timeout = timeout
        self._clients: list[paramiko.SSHClient] = []
        self._lock = threading.Lock()

    def _transport(self) -> paramiko.Transport:
        with self._lock:
            if not self._clients:
                self._clients = self._connect_through_jumps()
            transport = self._clients[-1].get_transport()
        if transport is None:
            raise ConnectionError("the SSH connection is closed")
        return transport

    def _connect_through_jumps(self) -> list[paramiko.SSHClient]:
        clients: list[paramiko.SSHClient] = []
        with contextlib.ExitStack() as on_error:
            for endpoint in (*map(resolve, self._endpoint.jumps), self._endpoint):
                via: Any = None
                if clients and (jump := clients[-1].get_transport()):
                    address = (endpoint.host, endpoint.port)
                    via = jump.open_channel("direct-tcpip", address, ("127.0.0.1", 0), timeout=self._timeout)
                elif command := endpoint.proxy_command:
                    for token, value in (("%h", endpoint.host), ("%p", endpoint.port), ("%r", endpoint.user)):
                        command = command.replace(token, str(value))
                    via = paramiko.ProxyCommand(command)
                clients.append(on_error.enter_context(_connect(endpoint, via, self._timeout)))
            on_error.pop_all()
        return clients

    def open(self, command: str) -> SshChannel:
        try:
            channel = self._transport().open_session(timeout=self._timeout)
            channel.exec_command(command.encode(errors="surrogateescape"))
        except paramiko.SSHException as error:
            raise ConnectionError(f"ssh: {error}") from None
        return SshChannel(channel)

    def close(self) -> None:
        clients, self._clients = self._clients, []
        for client in reversed(clients):
            client.close()
