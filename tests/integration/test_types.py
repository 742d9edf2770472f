"""What a type checker makes of a user's test file."""

import subprocess
import sys
from pathlib import Path

from tests.environment import ROOT

GOOD = """
import numpy as np
from pytest_qnnval import Bench, Binary, Comparison, Inputs, Latency, Model, Verdict

inputs: Inputs = [{"image": np.zeros((8, 8))}, "cat.npy"]

def test_it(qnn: Bench) -> None:
    binary: Binary = qnn.build(Model("net.onnx", inputs=inputs), p={"SM8650": 6})
    comparison: Comparison = qnn.assert_bit_accurate(binary)
    latency: Latency = qnn.measure(binary, median_ms=4)
    assert comparison.verdict is Verdict.PASS and (latency.p99_ms or 0) < 9 and qnn.device.soc
    qnn.assert_metric("mean", qnn.run(binary)[0]["y"].mean(), at_least=0)
"""


def test_a_sound_file_passes_and_misspelt_names_do_not(monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    files = {
        "good.py": GOOD,
        "bad_import.py": GOOD.replace("Latency, Model,", "Latency, Model, Modle,"),
        "bad_budget.py": GOOD.replace("median_ms=4", "mediam_ms=4"),
    }
    for name, text in files.items():
        Path(name).write_text(text)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", *files]
    errors = [
        line for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines() if "error:" in line
    ]
    assert sorted(line.split(":")[0] for line in errors) == ["bad_budget.py", "bad_import.py"], errors
    assert all("Modle" in line or "mediam_ms" in line for line in errors)
