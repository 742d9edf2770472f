"""Ctrl-C, also when the kernel hands it to another thread than the main one."""

import signal
import sys
from pathlib import Path

from pytest_qnnval import Model
from pytest_qnnval.compile.compiler import BuiltinCompiler
from pytest_qnnval.host import child
from testbed.bench import target_of
from tests.lingering import LINGERS, assert_all_ended, interrupted_elsewhere, linger, lingering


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
