"""What the unused plugin adds to pytest's start, and how fast `qnnval --help` answers."""

import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from .timing import QNNVAL, in_turns, run


def main():
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text("def test_it(): pass")

        def pytest(*options):
            return lambda: run(sys.executable, "-m", "pytest", "-q", *options, cwd=folder, env=environment)

        times = in_turns(60, without=pytest(), loaded=pytest("-p", "qnnval"), help=lambda: run(QNNVAL, "--help"))
    added = median(loaded - without for loaded, without in zip(times["loaded"], times["without"], strict=True))
    print(f"the unused plugin adds {added * 1e3:.1f} ms to {median(times['without']) * 1e3:.0f} ms")
    print(f"qnnval --help: {median(times['help']):.3f} s")
