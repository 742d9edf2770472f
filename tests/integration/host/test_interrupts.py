"""Ctrl-C, also when the kernel hands it to another thread than the main one."""

import os
import signal
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from pytest_qnnval import Model
from pytest_qnnval.compile.compiler import BuiltinCompiler
from pytest_qnnval.host import child
from testbed.bench import target_of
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


def test_a_runner_is_ended(bench):
    target = target_of(bench())
    running = target.start(target.new_folder(), f"cd '{Path.cwd()}'; exec '{sys.executable}' -c \"{LINGERS}\"")
    with interrupted_elsewhere(once=lingering):
        running.wait(600)
    assert running.wait(30).status == 128 + signal.SIGKILL
    assert_all_ended()


def test_a_resumed_sweep_does_not_blame_the_points_that_were_under_way(bench, digits, monkeypatch):
    def compile_slowly(self, request, output):
        if request.options.p == 23:
            raise child.ChildError(child.describe_exit(linger()[0]), "")
        return real(self, request, output)

    real = BuiltinCompiler.compile
    digits = Model(digits.path, inputs=digits.inputs, name="interrupted")
    first = bench()
    with monkeypatch.context() as patched, interrupted_elsewhere(once=lingering):
        patched.setattr(BuiltinCompiler, "compile", compile_slowly)
        first.sweep(digits, p=[6, 23])
    first.test_run.close()
    assert_all_ended()
    assert [point.status for point in bench().sweep(digits, p=[6, 23]).points[1:]] == ["bit-accurate"] * 2
