"""The first-board page, with the real Arm libraries and an Arm Python under qemu, up to where they seek the chip."""

import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from pytest_qnnval import InfrastructureError
from pytest_qnnval.targets.diagnosis import diagnose
from testbed.rigs.boards import PREFIX
from tests.environment import ROOT, require_emulator, unavailable
from tests.integration.test_docs import assert_shown, blocks

PAGE = "docs/first-board.md"
RUNTIME = ROOT / ".deps/arm-runtime"
ARM, ARM_ON_BOARD = PREFIX / "arm", "/opt/rig/arm"


@pytest.fixture(autouse=True)
def arm_files():
    require_emulator()
    if not (RUNTIME.is_dir() and (ARM / ".complete").exists()):
        unavailable("qemu, the Arm Python and the Arm wheel are not unpacked: run make test on Debian")
    Path("board-runtime").symlink_to(RUNTIME)


@pytest.fixture
def board(boards):
    return boards("openssh")


def as_on_the_page(board, **env):
    keys = tomllib.loads(blocks(PAGE, "toml")[1])["devices"]["board"]
    del keys["host"], keys["user"]
    return board.table(**keys, env={"PATH": f"{ARM_ON_BOARD}/bin", **env})


def test_doctor_gets_as_far_as_the_chip(board, qnnval):
    Path("devices.toml").write_text(as_on_the_page(board))
    ran = qnnval("doctor")
    assert re.findall(r"(?m)^  PROBLEM (\w+)", ran.out) == ["inference"], ran
    assert re.search(r"(?m)system: linux .* on aarch64$", ran.out)
    assert "No Snapdragon SOC detected" in ran.out
    assert_shown(blocks(PAGE, "text")[0], ran.out)
    assert ran.status == 3


@pytest.mark.parametrize(
    ("library", "replacement", "cause"),
    [
        ("libatomic.so.1", None, "the device has no libatomic.so.1"),
        ("libstdc++.so.6", "libgcc_s.so.1", r"not found.*C\+\+ library is older than the runtime needs"),
    ],
    ids=["no libatomic", "old C++ library"],
)
def test_an_unfit_image_blames_no_build(board, bench, digits, tmp_path, library, replacement, cause):
    image = f"/tmp/{tmp_path.name}"

    def link(source, destination):
        Path(destination).symlink_to(Path(ARM_ON_BOARD, Path(source).relative_to(ARM)))

    left_out = shutil.ignore_patterns(library, "share", "gconv", "python3*")
    shutil.copytree(ARM / "root", board.path(image), symlinks=True, ignore=left_out, copy_function=link)
    if replacement:
        next(board.path(image).rglob(f"{replacement}*")).with_name(library).symlink_to(replacement)
    qnn = bench(as_on_the_page(board, QEMU_LD_PREFIX=image))
    with pytest.raises(InfrastructureError, match=cause) as failure:
        qnn.run(qnn.build(digits, layers=False))
    assert failure.type is InfrastructureError


def test_the_stub_without_fastrpc():
    """The backend never gets to its stub under qemu, so this loads it as the backend would."""
    load = "import ctypes; ctypes.CDLL('board-runtime/onnxruntime_qnn/libQnnHtpV73Stub.so')"
    log = subprocess.run([ARM / "bin/python3", "-I", "-S", "-c", load], capture_output=True, text=True).stderr
    assert "FastRPC library, was not found" in diagnose(f"{log}\nFailed to load skel, error: 4000").cause
