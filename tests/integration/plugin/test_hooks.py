"""The example of a third-party transport and a power switch, under pytest and under qnnval."""

import subprocess
import sys
from pathlib import Path

import pytest

from testbed.rigs.boards import table
from tests.environment import ROOT
from tests.harness import last_record

LOGGING = """

def pytest_qnn_device_setup(device):
    open("calls", "a").write(f"setup {device.name};")

def pytest_qnn_device_teardown(device):
    open("calls", "a").write(f"teardown {device.name};")
"""


@pytest.fixture
def switched_off(project):
    wrapper = ["sh", "-c", '[ -e powered ] || exit 255; exec "$@"', "wrapper"]
    keys = {"transport": "wrapped", "wrapper": wrapper, "power_cycle": ["touch", "powered"], "timeout": 5}
    devices = table("box", soc=52, workdir=Path.cwd(), runtime="board", **keys)
    pytester = project("def test_it(qnn): assert qnn.device.emulated", devices)
    pytester.makeconftest((ROOT / "examples/hooks/conftest.py").read_text() + LOGGING)
    return pytester


def test_under_pytest(switched_off):
    switched_off.runpytest_subprocess().assert_outcomes(passed=1)
    assert "recovered by pytest_qnn_device_recover" in last_record(switched_off.path).tests[0].events[-1]
    assert Path("calls").read_text() == "setup box;teardown box;"


def test_under_qnnval(switched_off):
    devices = Path("devices.toml")
    devices.write_text(devices.read_text().replace('runtime = "board"\n', "").replace("timeout = 5", "timeout = 60"))
    done = subprocess.run([Path(sys.executable).with_name("qnnval"), "doctor"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "wrapped, and the lease was taken" in done.stdout
    assert Path("calls").read_text() == "setup box;teardown box;"
