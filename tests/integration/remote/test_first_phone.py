"""The first-board page's steps for a phone, from the unpacked SDK on, with stand-ins for both."""

import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

from pytest_qnnval.config.sdk import Sdk
from tests.environment import require_emulator
from tests.integration.test_docs import blocks
from tests.standin.sdk import disguise, make_sdk

PAGE = "docs/first-board.md"


def test_the_page_downloads_the_release_that_it_asks_for():
    require_emulator()
    asking, downloading = blocks(PAGE, "sh")[:2]
    release = subprocess.check_output([sys.executable, *shlex.split(asking)[1:]], text=True).strip()
    assert f"release={release}." in downloading


def test_doctor_passes_the_phone_of_the_page(boards, qnnval):
    keys = tomllib.loads(blocks(PAGE, "toml")[0])["devices"]["phone"]
    sdk = make_sdk(Path(keys["runtime"]), ["aarch64-android"])
    for name in ("aarch64-android/libQnnHtpV75Stub.so", "hexagon-v75/unsigned/libQnnHtpV75Skel.so"):
        (sdk / "lib" / name).parent.mkdir(parents=True, exist_ok=True)
        (sdk / "lib" / name).write_text(name)
    board = boards("adbd")
    disguise(board.path("/tmp/first-phone"), soc=keys["soc"])
    env = {"PATH": "/tmp/first-phone:/opt/tools"}
    Path("devices.toml").write_text(board.table(**keys, env=env, extra_files=Sdk.of_wheel().companions()))
    ran = qnnval("doctor")
    assert ran.status == 0, ran
    assert "gave the right answer" in ran.out
