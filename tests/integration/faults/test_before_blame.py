"""Failures that no check of ours makes go through the step before blame too."""

import json

import pytest

from testbed.rigs.boards import Board
from tests.environment import require_emulator
from tests.rigs.boards import running_rig

from .lab import Lab

TESTS = """
from pathlib import Path
import numpy as np
import pytest
from pytest_qnnval.targets import shipment

@pytest.fixture
def rot(qnn, monkeypatch):
    monkeypatch.setattr(shipment, "_ALWAYS_HASHED_BYTES", 0)
    binary = qnn.build("net.onnx", p=6, layers=False)
    true = qnn.run(binary, inputs=X)
    copies = [file for file in Path(STORE).glob("*/context.bin") if file.read_bytes() == binary.path.read_bytes()]
    assert copies
    copies[0].write_bytes(Path("rotten").read_bytes())
    return binary, true

X = np.ones((1, 32), np.float32)

def test_own_assertion(qnn, rot):
    binary, true = rot
    assert np.array_equal(qnn.run(binary, inputs=X)[0]["y"], true[0]["y"])

def test_metric(qnn, rot):
    binary, true = rot
    same = np.array_equal(qnn.run(binary, inputs=X)[0]["y"], true[0]["y"])
    qnn.assert_metric("same", float(same), at_least=1)

def test_a_true_failure(qnn):
    assert qnn.run(qnn.build("net.onnx", p=6, layers=False), inputs=X)[0]["y"].max() > 1
"""


@pytest.fixture
def lab(pytester):
    require_emulator()
    with running_rig() as rig:
        board = Board(rig, "adbd")
        yield Lab(board, pytester.path, {})
        board.cable.close()


def test_what_a_rotten_file_gave_fails_no_build(pytester, lab):
    (pytester.path / "devices.toml").write_text(lab.table(lab.board))
    (pytester.path / "rotten").write_bytes(lab.rotten_candidate)
    pytester.makepyfile(f"STORE = {str(lab.store)!r}\n{TESTS}")
    pytester.runpytest_subprocess()
    (record,) = pytester.path.glob("qnnval-results/*/record.json")
    verdicts = [test["verdict"] for test in json.loads(record.read_text())["tests"]]
    assert verdicts == ["infrastructure", "infrastructure", "fail"]
