"""The peak memory of `qnn.run` on small inputs from a generator, each size in a process of its own."""

import resource
import sys
import tempfile
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from testbed.bench import open_bench
from testbed.models import DIGITS

GOAL = 1.5


def peaks(count, is_traced):
    """In MB: the process's peak, or else the peak of what the call allocates beyond the results that it returns."""
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, open_bench(Path(folder)) as qnn:
        binary = qnn.build(DIGITS, layers=False)
        qnn.run(binary, inputs="random")
        if is_traced:
            tracemalloc.start()
        results = qnn.run(binary, inputs=(generator.random((8, 8)) for _ in range(count)))
        peak, held = tracemalloc.get_traced_memory()[::-1]
        assert len(results) == count
        del results
        returned = held - tracemalloc.get_traced_memory()[0]
    return (peak - returned) / 1e6 if is_traced else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main():
    ratios = []
    for title, is_traced in (("the whole process", False), ("allocated by the call, less its results", True)):
        with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
            small, large = pool.map(peaks, (1000, 10_000), [is_traced] * 2)
        ratios.append(large / small)
        print(f"1,000 to 10,000 inputs, {title}: {ratios[-1]:.2f}x ({small:.1f} to {large:.1f} MB)", flush=True)
    if max(ratios) > GOAL:
        sys.exit("The goal was missed.")
