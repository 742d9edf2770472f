"""How the plugin's own time and the target's disk use grow with layers and inputs."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

from pytest_qnnval.checks.accuracy.bit_accuracy import judge_pair
from pytest_qnnval.checks.inputs import read_inputs
from pytest_qnnval.records.recorder import Recorder, new_record
from testbed.bench import open_bench

from .synthetic import InstantRunner, build_of, layer_names

LAYER_BYTES = 16 << 10


def check(layers, inputs):
    """The plugin's seconds for one comparison and its record, and the most result bytes on the target at a time."""
    writing, peak = 0, 0

    def write_results(job):
        nonlocal writing, peak
        start, data = time.perf_counter(), bytes(LAYER_BYTES)
        for number in range(len(job.inputs)):
            (result := Path(job.folder, "out", f"Result_{number}")).mkdir(parents=True)
            for name in layer_names(layers):
                (result / f"{name}_native.raw").write_bytes(data)
        peak = max(peak, LAYER_BYTES * sum(len(files) for *_, files in os.walk(Path(job.folder).parent)))
        writing += time.perf_counter() - start
        return f"{job.folder}/out"

    with (
        tempfile.TemporaryDirectory() as name,
        open_bench(folder := Path(name), plugin=InstantRunner(write_results)) as qnn,
    ):
        for file in "ab":
            (folder / file).write_text(file)
        context = qnn.test_run.context
        context.executor_of(context.backend(folder / "a"), None)
        start = time.perf_counter()
        old, new = (build_of(context, folder / file, layers, LAYER_BYTES) for file in "ab")
        samples = read_inputs(context, np.random.default_rng(0).random((inputs, 64)), new)
        assert qnn.test_run.record(lambda: judge_pair(context, old, new, samples))
        Recorder(folder, new_record(folder)).put(qnn.test_run.entry())
        return time.perf_counter() - start - writing, peak


def main():
    for title, small, large in (
        ("1,000 to 10,000 layers", (1000, 1), (10_000, 1)),
        ("10 to 100 inputs", (1000, 10), (1000, 100)),
    ):
        rounds = [(check(*small), check(*large)) for _ in range(3)]
        (before, disk_before), (after, disk_after) = (min(side) for side in zip(*rounds, strict=True))
        print(
            f"{title}: {after / before:.1f}x ({before:.2f} to {after:.2f} s); "
            f"disk {disk_before >> 20} to {disk_after >> 20} MB"
        )
