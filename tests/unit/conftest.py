import sys

import pytest

from pytest_qnnval import backends
from pytest_qnnval.config.sdk import Sdk
from testbed.rigs.boards import table
from tests.in_memory.device import MemoryDevice
from tests.in_memory.toy_backend import ToyBackend


@pytest.fixture(autouse=True)
def no_vendor_library(monkeypatch):
    """Hides the wheel that holds the compiler and the emulator, so that a test which needs them fails here."""
    monkeypatch.setitem(sys.modules, "onnxruntime_qnn", None)


@pytest.fixture
def in_memory(bench, tmp_path, monkeypatch):
    """Opens `qnn` for toy models, on the first of two devices in memory. The SDK is 2.2.0, and an `old` one 2.1.0."""
    monkeypatch.setattr(backends, "BACKENDS", [ToyBackend, *backends.BACKENDS])
    (sdk := tmp_path / "2.2.0").mkdir()
    (sdk / "libQnnHtp.so").touch()
    devices = "".join(table(name, transport="local", soc="SM8650") for name in ("first", "second"))

    def open_it(top="", old=False, **options):
        options["upgrade_from"] = Sdk(tmp_path / "2.1.0", flat=True) if old else None
        return bench(f"{top}\n{devices}", "first", sdk=sdk, open_device=MemoryDevice, **options)

    return open_it
