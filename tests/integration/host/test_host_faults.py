"""A host that fails is infrastructure, and neither bad usage nor the model's fault."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from pytest_qnnval.compile import compiler
from pytest_qnnval.errors import InfrastructureError
from tests.environment import DIGITS


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_full_disk_leaves_the_earlier_build_whole(built, qnnval, monkeypatch):
    before, copy = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}, shutil.copyfile

    def copy_all_but_twins(source, destination):
        copy(source, destination)
        if ".layers" in source.name:
            failing(errno.ENOSPC)()

    monkeypatch.setattr(shutil, "copyfile", copy_all_but_twins)
    assert "No space left" in qnnval("build", DIGITS, "-o", "base.bin", "--p", 6, "--layers").refusal(3)
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_compiler_that_cannot_write_is_not_the_fault_of_its_p(emulator, digits, monkeypatch):
    compile_to = compiler.BuiltinCompiler.compile

    def compile_to_full_disk(self, request, output):
        output.symlink_to("/dev/full")
        return compile_to(self, request, output)

    monkeypatch.setattr(compiler.BuiltinCompiler, "compile", compile_to_full_disk)
    digits.name = "never_cached"
    with pytest.raises(InfrastructureError, match="No space left"):
        emulator.build(digits, p=6, layers=False)
