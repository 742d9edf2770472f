"""Commands that run at the same time, or one after another, must not reach each other."""

import threading
from concurrent.futures import ThreadPoolExecutor

import paramiko
import pytest
from paramiko.common import MSG_CHANNEL_DATA, MSG_CHANNEL_EOF

from pytest_qnnval.transports.handle import SharedHandle
from testbed.bench import target_of


@pytest.mark.parametrize("late", [MSG_CHANNEL_EOF, MSG_CHANNEL_DATA], ids=["EOF", "data"])
@pytest.mark.parametrize("kind", ["openssh", "dropbear"])
def test_a_message_that_its_channels_close_overtook_reaches_no_other(boards, bench, monkeypatch, kind, late):
    shell = target_of(bench(boards(kind).table())).shell
    first = shell.transport.open("sleep 0.2")
    channel, is_checked, may_go = first._channel, threading.Event(), threading.Event()
    sender = channel.transport

    class Preempted:
        """Holds a thread up where paramiko has found the channel open, and has not yet sent."""

        def __getattr__(self, name):
            return getattr(sender, name)

        def _send_user_message(self, message):
            if threading.current_thread() is feeder:
                is_checked.set()
                may_go.wait(30)
            sender._send_user_message(message)

    monkeypatch.setattr(channel, "transport", Preempted())
    feeder = threading.Thread(target=first.close_input if late == MSG_CHANNEL_EOF else lambda: first.send(b"stray"))
    feeder.start()
    assert is_checked.wait(30)
    assert first.finish()[0] == 0
    assert shell.run("true").status == 0  # by now the server has freed the number
    second = shell.transport.open("cat")
    may_go.set()
    feeder.join()
    second.send(b"its own")
    second.close_input()
    assert (b"".join(iter(second.receive, b"")), second.finish()[0]) == (b"its own", 0)


@pytest.mark.parametrize("kind", ["openssh", "dropbear", "strict"])
def test_concurrent_commands_share_a_login_only_where_that_is_safe(boards, bench, monkeypatch, kind):
    crowds, execute = [], paramiko.Channel.exec_command

    def counting(channel, command):
        crowds.append(sum(not other.closed for other in channel.transport._channels.values()))
        execute(channel, command)

    monkeypatch.setattr(paramiko.Channel, "exec_command", counting)
    board = boards(kind)
    target = target_of(bench(board.table()))
    threads = 8 if kind == "dropbear" else 2  # Dropbear turns away the sixth client that has yet to log in
    with ThreadPoolExecutor(threads) as pool:
        answers = list(pool.map(lambda number: target.shell.run(f"echo {number}").text, range(24)))
    assert answers == [f"{number}\n" for number in range(24)]
    target.confirm_lease()
    if kind != "strict":
        assert board.cable.connections <= (1 if kind == "openssh" else threads + 1)
    assert (max(crowds) > 1) == (kind == "openssh")


def test_a_descriptor_stays_open_while_a_call_uses_it():
    closings = []
    handle = SharedHandle(lambda: closings.append("closed"))
    with handle.in_use():
        handle.close()
        assert not closings
    handle.close()
    assert closings == ["closed"]
    with pytest.raises(BrokenPipeError), handle.in_use():
        pass
