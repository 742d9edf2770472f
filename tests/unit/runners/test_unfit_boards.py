"""What a board that cannot run the runtime prints. None of it may pass for a fault of the build."""

import pytest

from pytest_qnnval.errors import InfrastructureError
from pytest_qnnval.targets.diagnosis import diagnose

LOAD = "[ ERROR ] Unable to load backend library /q/libQnnSystem.so: "


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("No Snapdragon SOC detected\nInitialization failure", "does not recognise this device's chip"),
        (f"{LOAD}/lib/libc.so.6: version `GLIBC_2.34' not found (required by /q/libQnnSystem.so)", "is older than"),
        (f"{LOAD}/lib/libstdc++.so.6: version `CXXABI_1.3.13' not found", "is older than"),
        (f'{LOAD}dlopen failed: couldn\'t map "/q/libQnnSystem.so" segment 1: Operation not permitted', "be mapped"),
        (f"{LOAD}wrong ELF class: ELFCLASS64", "does not load on this device"),
        ('dlopen failed: library "libcdsprpc.so" not found\nFailed to load skel, error: 4000', "FastRPC"),
        ("logCreate failed with status 4000", "does not load on this device"),
        ("ModuleNotFoundError: No module named 'ctypes'", "lacks part of its standard library"),
        ("SyntaxError: future feature annotations is not defined", "Python is too old"),
        ("Failed to load skel, error: 4000\nthe power vote for burst was rejected", "could not load {skel}"),
    ],
)
def test_the_cause_is_named(log, cause):
    found = diagnose(log)
    assert cause in found.cause
    assert found.error is InfrastructureError
