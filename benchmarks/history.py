"""What `qnnval history` costs for 100 records and for 1,000, each size in a process of its own."""

import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from pytest_qnnval.cli import main as qnnval
from testbed.nights import launches_of, timed, write_night
from testbed.timings import DEVICES

TESTS, TIME_GOAL, MEMORY_GOAL = 5, 12, 2


def cost(folder):
    """CPU seconds without the imports, and the peak memory in MB."""
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        arguments = ["history", folder, "--max-drift", "0.1", "-o", f"{folder}.html"]
        qnnval([*arguments, "--last", "2"])
        started = time.process_time()
        assert qnnval(arguments) == 0
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main():
    generator = np.random.default_rng(0)
    results = [timed(launches_of(DEVICES[0], generator, 1)) for _ in range(7)]
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        folders = [Path(name, str(count)) for count in (100, 1000)]
        for folder in folders:
            for night in range(int(folder.name)):
                write_night(folder, night, {f"test_{n}": [results[(night + n) % len(results)]] for n in range(TESTS)})
        (few_s, few_mb), (many_s, many_mb) = pool.map(cost, map(str, folders))
    print(f"time: {many_s / few_s:.1f}x ({few_s:.2f} to {many_s:.2f} s)")
    print(f"memory: {many_mb / few_mb:.2f}x ({few_mb:.1f} to {many_mb:.1f} MB)")
    if many_s / few_s > TIME_GOAL or many_mb / few_mb > MEMORY_GOAL:
        sys.exit("The goal was missed.")
