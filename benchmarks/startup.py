"""What the unused plugin adds to a pytest run, and how fast `qnnval --help` answers."""

import os
import sys
import tempfile
from importlib.metadata import entry_points
from pathlib import Path
from statistics import median

from pytest_qnnval.latency.bounds import bounds

from .timing import QNNVAL, in_turns, run

ROUNDS = 150
# Forking after `import pytest` leaves out the part of the start that no plugin touches, and with it most of the noise.
PAIRS = """
import os, sys, time, pytest
for number in range(int(sys.argv[1])):
    for loaded in (0, 1) if number % 2 else (1, 0):
        start = time.perf_counter()
        if not os.fork():
            os._exit(pytest.main(sys.argv[2:] + ([] if loaded else ["-pno:qnnval"])))
        assert os.wait()[1] == 0
        with open(f"times-{loaded}", "a") as file:
            print(time.perf_counter() - start, file=file)
"""


def main():
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    others = [f"-pno:{entry.name}" for entry in entry_points(group="pytest11") if entry.name != "qnnval"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text("def test_it(): pass")
        run(sys.executable, "-c", PAIRS, ROUNDS, "-q", *others, cwd=folder, env=environment)
        without, loaded = ([1e3 * float(t) for t in Path(folder, f"times-{n}").read_text().split()] for n in (0, 1))
    added = bounds([after - before for before, after in zip(without, loaded, strict=True)], 0.5)
    print(
        f"the unused plugin adds {added.estimate:.1f} ms ({added.lower:.1f} to {added.upper:.1f}) "
        f"to {median(without):.0f} ms"
    )
    print(f"qnnval --help: {median(in_turns(20, help=lambda: run(QNNVAL, '--help', env=environment))['help']):.3f} s")
