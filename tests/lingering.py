"""A child that lingers, and a Ctrl-C that another thread than the main one gets."""

import os
import signal
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from pytest_qnnval.host import child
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
