"""What the unused plugin adds to pytest's start, and how fast `qnnval --help` answers."""

import os
import sys
import tempfile
from importlib.metadata import entry_points
from pathlib import Path
from statistics import median

from .timing import QNNVAL, in_turns, run


def main():
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    others = [f"-pno:{entry.name}" for entry in entry_points(group="pytest11") if entry.name != "qnnval"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text("def test_it(): pass")

        def pytest(*options):
            return lambda: run(sys.executable, "-m", "pytest", "-q", *others, *options, cwd=folder, env=environment)

        times = in_turns(100, without=pytest("-pno:qnnval"), loaded=pytest(), help=lambda: run(QNNVAL, "--help"))
    # The machine's noise only ever adds, and is larger than the effect, so each side's fastest tenth is compared.
    loaded, without = (median(sorted(times[name])[:10]) for name in ("loaded", "without"))
    print(f"the unused plugin adds {(loaded - without) * 1e3:.1f} ms to {without * 1e3:.0f} ms")
    print(f"qnnval --help: {median(times['help']):.3f} s")
