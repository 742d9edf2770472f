"""The peak memory of `qnn.run` on small inputs from a generator, each size in a process of its own."""

import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from testbed.bench import open_bench
from testbed.models import DIGITS

GOAL = 1.5


def peak_mb(count):
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, open_bench(Path(folder)) as qnn:
        results = qnn.run(qnn.build(DIGITS, layers=False), inputs=(generator.random((8, 8)) for _ in range(count)))
    assert len(results) == count
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main():
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        _, small, large = pool.map(peak_mb, (1, 1000, 10_000))  # the first compiles
    print(f"1,000 to 10,000 inputs, results included: {large / small:.2f}x ({small:.1f} to {large:.1f} MB)")
    if large / small > GOAL:
        sys.exit("The goal was missed.")
