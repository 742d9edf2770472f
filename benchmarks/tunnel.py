"""A board behind a tunnel: the same pytest run with this package and with an earlier commit's."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median
from xml.etree import ElementTree

from testbed.rigs.boards import Board, running_rig

from .timing import run

ROOT = Path(__file__).parent.parent
EARLIER = "61e6137"
ROUND_TRIP = 0.030
GOALS = {"test_candidate": ("a new candidate", 2), "test_inputs": ("200 inputs", 10)}
# The first test makes every build, logs in, pushes the libraries and runs the baseline. It is not counted.
TESTS = """
import os
import numpy as np
import pytest
import pytest_qnnval

MODEL = pytest_qnnval.Model("digits.onnx", inputs="digits.npy")
POINTS = (8, 13, 15, 16, 17)

def test_under_way(qnn):
    assert pytest_qnnval.__file__.startswith(os.environ["PYTHONPATH"])
    for p in POINTS:
        qnn.build(MODEL, p=p)
    qnn.assert_bit_accurate(qnn.build(MODEL, p=6))

@pytest.mark.parametrize("p", POINTS)
def test_candidate(qnn, p):
    qnn.assert_bit_accurate(qnn.build(MODEL, p=p))

def test_inputs(qnn):
    inputs = np.random.default_rng(0).random((200, 1, 1, 8, 8), np.float32)
    assert len(qnn.run(qnn.build(MODEL, p=6), inputs=inputs)) == 200
"""


def durations(board, package, folder):
    """The median of each test's seconds, with its lease, on a work folder that starts empty."""
    folder.mkdir(exist_ok=True)
    for name in ("digits.onnx", "digits.npy"):
        shutil.copy(ROOT / "examples/digits" / name, folder)
    (folder / "test_board.py").write_text(TESTS)
    (folder / "devices.toml").write_text(board.table(workdir=(workdir := f"/tmp/{secrets.token_hex(4)}")))
    environment = {**os.environ, "PYTHONPATH": str(package), "XDG_CACHE_HOME": str(folder / "cache")}
    run(sys.executable, "-m", "pytest", "--junitxml=times.xml", cwd=folder, env=environment)
    board.wipe(workdir)
    times = defaultdict(list)
    for case in ElementTree.parse(folder / "times.xml").iter("testcase"):
        times[case.get("name").partition("[")[0]].append(float(case.get("time")))
    return {name: median(each) for name, each in times.items()}


def main():
    missed = False
    with tempfile.TemporaryDirectory() as name, running_rig() as rig:
        folder = Path(name)
        (earlier := folder / "package").mkdir()
        archive = subprocess.check_output(["git", "archive", EARLIER, "pytest_qnnval"], cwd=ROOT)
        run("tar", "-xf", "-", input=archive, cwd=earlier)
        for kind in ("adbd", "openssh"):
            board = Board(rig, kind)
            board.cable.round_trip = ROUND_TRIP
            old, new = durations(board, earlier, folder / "old"), durations(board, ROOT, folder / "new")
            for test, (what, goal) in GOALS.items():
                ratio = old[test] / new[test]
                missed |= ratio < goal
                print(f"{kind}: {what} in {new[test]:.2f} s, {EARLIER} in {old[test]:.2f} s: {ratio:.1f}x", flush=True)
    if missed:
        sys.exit("A goal was missed.")
