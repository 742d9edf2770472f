"""The real `qai-hub` client against a server on loopback. Nothing here can reach another address."""

import logging
import socket

import pytest
from qai_hub.util import session

from tests.environment import require_emulator
from tests.standin.ai_hub import TOKEN, Hub


@pytest.fixture
def hub(tmp_path_factory, monkeypatch, caplog):
    """Whatever a test does, it connects only to this server, and the token reaches no log."""
    require_emulator()
    server, connect = Hub(tmp_path_factory.mktemp("hub")), socket.socket.connect

    def only_to_the_server(self, address):
        assert self.family == socket.AF_UNIX or f"http://{address[0]}:{address[1]}" == server.url
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", only_to_the_server)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(session, "BACKOFF_FACTOR", 0)  # the client's retries, without their pauses
    for name in ("pytest_qnnval", "urllib3", "LogRetry", "backoff"):
        caplog.set_level(logging.DEBUG, name)
    yield server
    server.close()
    assert not any(TOKEN in record.getMessage() for record in caplog.get_records("call"))


@pytest.fixture
def qnn(hub, bench):
    return bench(hub.table(), "hub")
