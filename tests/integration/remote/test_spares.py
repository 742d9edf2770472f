"""Channels that are opened ahead of the commands that use them."""

import paramiko

from testbed.bench import target_of
from tests.harness import eventually


def refuse(*_, **__):
    raise ConnectionRefusedError


def idle_shell(board, bench):
    target = target_of(bench(board.table()))
    target.step_aside()
    return target.shell


def test_an_ssh_command_takes_a_channel_that_is_already_open(boards, bench, monkeypatch):
    shell = idle_shell(boards("openssh"), bench)
    eventually(lambda: shell.transport._logins[0]._spares)
    monkeypatch.setattr(paramiko.Transport, "open_session", refuse)
    assert shell.run("echo here").text == "here\n"


def test_an_adb_command_takes_a_spare_connection_unless_it_was_closed(boards, bench, monkeypatch):
    shell = idle_shell(board := boards("adbd"), bench)
    eventually(lambda: shell.transport._spares)
    with monkeypatch.context() as patch:
        patch.setattr(shell.transport._client, "make_connection", refuse)
        assert shell.run("echo spare").text == "spare\n"
    shell.run("true")
    eventually(lambda: shell.transport._spares)
    board.cable.cut()
    eventually(lambda: not board.cable._sockets)
    assert shell.run("echo new").text == "new\n"
    shell.transport.close()
    eventually(lambda: not board.cable._sockets)
