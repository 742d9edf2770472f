"""Ctrl-C, also when the kernel hands it to another thread than the main one."""

import os
import signal
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from pytest_qnnval.host import child
from pytest_qnnval.host.parallel import in_parallel
from tests.harness import eventually

# It leaves `outlived` behind if nothing ends it.
LINGERS = "import os, time; open(f'pid-{os.getpid()}', 'w').close(); time.sleep(30); open('outlived', 'w').close()"


def linger(_=None):
    return child.run_program([sys.executable, "-c", LINGERS], 600, Path.cwd())


def lingering():
    return [int(file.name.removeprefix("pid-")) for file in Path().glob("pid-*")]


def assert_all_ended():
    assert not Path("outlived").exists()
    for pid in lingering():
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@contextmanager
def interrupted_elsewhere(once):
    def interrupt_this_thread():
        eventually(once)
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt_this_thread, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        yield


def test_a_child_is_ended():
    with interrupted_elsewhere(once=lingering):
        linger()
    assert_all_ended()


def test_nested_parallel_work_is_ended_and_no_more_is_begun():
    with interrupted_elsewhere(once=lambda: len(lingering()) == 4):
        in_parallel(lambda _: in_parallel(linger, range(3), 2), range(3), 2)
    assert len(lingering()) == 4
    assert_all_ended()


def test_a_child_that_the_terminal_interrupted_first_has_not_crashed():
    with pytest.raises(KeyboardInterrupt):
        child.run_program([sys.executable, "-c", "raise KeyboardInterrupt"], 30, Path.cwd())


def test_parallel_results_keep_their_order_and_the_first_error_is_raised():
    assert in_parallel(str, range(50), 3) == list(map(str, range(50)))
    with pytest.raises(ValueError, match="'first'"):
        in_parallel(int, ["1", "first", "second", "4"], 3)
