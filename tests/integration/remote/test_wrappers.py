"""What a login wrapper adds around a command is no part of the command's answer."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_qnnval.errors import LinkError
from pytest_qnnval.targets.files import list_files, pull
from pytest_qnnval.transports.framing import Frame
from pytest_qnnval.transports.local import LocalTransport
from pytest_qnnval.transports.shell import Shell, quote
from testbed.bench import hookimpl, target_of

CHATTY = "printf Welcome; echo Banner >&2; {}; printf Goodbye; echo Logout >&2"


class Wrapped(LocalTransport):
    def __init__(self, wrapper):
        self.wrapper = wrapper

    @hookimpl
    def pytest_qnn_transport(self):
        return self

    def open(self, command):
        return super().open(self.wrapper.format(f"sh -c {quote(command)}"))


def test_streams_and_status_are_the_commands_own():
    reply = Shell(Wrapped(CHATTY), 30).run("printf q; printf err >&2; exit 3")
    assert (reply.status, reply.stdout, reply.stderr) == (3, b"q", b"err")


def test_output_that_a_wrapper_cuts_short_is_no_answer():
    with pytest.raises(LinkError, match="cut short"):
        Shell(Wrapped("{} | head -n 2"), 30).run("echo one; echo two")


def test_a_refusal_to_run_the_command_is_shown():
    reply = Shell(Wrapped("echo Account expired >&2; exit 1"), 30).run("true")
    assert (reply.status, reply.complaint) == (1, "Account expired")


def test_the_lease_logs_listings_and_pulls(bench):
    target = target_of(bench(plugin=Wrapped(CHATTY)))
    folder, source, pulled = target.new_folder(), Path("source").absolute(), Path("pulled")
    source.write_bytes(os.urandom(300_000))
    assert target.start(folder, f"mkdir out; cp {quote(source)} out; printf done").wait(30).log == "done"
    pull(target.shell, target.facts, list_files(target.shell, target.facts, f"{folder}/out"), [pulled])
    assert pulled.read_bytes() == source.read_bytes()
    target.confirm_lease()


@given(st.lists(st.binary(max_size=9) | st.integers(1, 26), max_size=6), st.integers(1, 60))
def test_marks_may_be_split_anywhere(parts, size):
    frame = Frame()
    own = (
        b"".join(part if isinstance(part, bytes) else frame._end[:part] + b"!" for part in parts)
        + frame._end[: size % 9]
    )
    stream = b"Welcome" + frame._begin + own + frame._end + b" 137\nGoodbye 1\n"
    assert b"".join(frame.output(stream[start : start + size] for start in range(0, len(stream), size))) == own
    assert frame.status == 137
