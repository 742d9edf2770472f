"""The onnxruntime-qnn wheel as a runtime: what it says of itself, and whom it cannot serve."""

import platform
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from pytest_qnnval.config.sdk import EMULATOR_TARGET, Sdk
from pytest_qnnval.errors import UsageError
from pytest_qnnval.host.cache import Cache

LINUX = "aarch64-oe-linux-gcc11.2"
WHEEL = "onnxruntime_qnn-2.4.0-cp311-cp311-manylinux_2_34_aarch64.whl"


def unpacked(machine="aarch64"):
    """No library of it can be loaded: each is an ELF header and no more."""
    package = Path("runtime/onnxruntime_qnn").absolute()
    package.mkdir(parents=True)
    header = b"\x7fELF".ljust(18, b"\0") + {"aarch64": b"\xb7\0", "x86_64": b"\x3e\0"}[machine]
    for name in ("Htp", "System", "HtpV68Stub", "HtpV73Stub"):
        (package / f"libQnn{name}.so").write_bytes(header)
    (package / "build_and_package_info.py").write_text("__version__ = '2.4.0'\nqnn_version = '2.48.40'\n")
    return package


@pytest.mark.parametrize("host", ["x86_64", "aarch64"])
def test_the_release_is_read_and_not_asked(tmp_path, monkeypatch, host):
    monkeypatch.setattr(platform, "machine", lambda: host)
    package = unpacked()
    for folder in (package, package.parent):
        assert Sdk.at(folder).build_id(Cache(tmp_path)) == "v2.48.40"
        assert Sdk.at(folder).require("libQnnHtp.so", LINUX) == package / "libQnnHtp.so"


def test_another_processors_libraries_are_never_offered_to_the_host(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    package = unpacked()
    assert Sdk.at(package).find_for_host("libQnnSystem.so") is None
    (package / "build_and_package_info.py").unlink()
    with pytest.raises(UsageError, match=r"are for aarch64.*whole onnxruntime-qnn package"):
        Sdk.at(package).build_id(Cache(tmp_path))


@pytest.mark.parametrize(
    ("machine", "name", "target", "message"),
    [
        ("aarch64", "libQnnHtp.so", "aarch64-android", "does not run on Android"),
        ("x86_64", "libQnnHtp.so", "aarch64-android", "does not run on Android"),
        ("aarch64", "libQnnHtp.so", "aarch64-qnx800", "does not run on QNX"),
        ("aarch64", "libQnnHtp.so", EMULATOR_TARGET, "has no emulator"),
        ("x86_64", "libQnnHtp.so", LINUX, "manylinux_2_34_aarch64 --target board-runtime onnxruntime-qnn==2.4.0$"),
        ("aarch64", "libQnnHtpV85Stub.so", LINUX, "has no libQnnHtpV85Stub.so. It serves HTP v68, v73."),
        ("aarch64", "qnn-net-run", LINUX, 'Set runner = "builtin", which needs python3'),
    ],
)
def test_what_a_wheel_cannot_serve(machine, name, target, message):
    with pytest.raises(UsageError, match=message):
        Sdk.at(unpacked(machine)).require(name, target)


@pytest.mark.parametrize("written", ["my downloads", f"my downloads/{WHEEL}"])
def test_a_packed_wheel_gives_the_command_that_unpacks_it(written):
    Path("my downloads").mkdir()
    with zipfile.ZipFile(f"my downloads/{WHEEL}", "w") as archive:
        for file in unpacked().iterdir():
            archive.write(file, f"onnxruntime_qnn/{file.name}")
    with pytest.raises(UsageError, match="still packed") as refusal:
        Sdk.at(Path(written))
    subprocess.run([sys.executable, *shlex.split(str(refusal.value).partition(": python ")[2])], check=True)
    assert Sdk.at(Path("FOLDER")).machine == "aarch64"


def test_another_file_is_not_said_to_be_missing():
    Path("qairt.zip").touch()
    with pytest.raises(UsageError, match=r"qairt\.zip is a file"):
        Sdk.at(Path("qairt.zip"))
