"""A loop over adbd with 30 ms added to each round trip: against the same loop around `qnn.run`, and as it grows."""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from testbed import loops
from testbed.bench import open_bench
from testbed.rigs.boards import Board, running_rig

STEPS = 64
ROUND_TRIP_S = 0.03
SPEED_GOAL, TIME_GOAL, MEMORY_GOAL = 5, 12, 1.5


def cost(folder, devices, steps, by_hand=False):
    """The seconds of the loop, with the runtime and binary already on the board, and the peak memory in MB."""
    with open_bench(folder, devices) as qnn:
        binary = qnn.build(folder / "counter.onnx", layers=False)
        qnn.run(binary, inputs="random")
        generate, started = loops.counting(steps), time.perf_counter()
        if by_hand:
            tokens = generate(lambda inputs: qnn.run(binary, inputs=inputs)[0])
        else:
            tokens = qnn.run_loop(binary, generate)
        seconds = time.perf_counter() - started
    assert len(tokens) == steps
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main():
    with (
        tempfile.TemporaryDirectory() as name,
        running_rig() as rig,
        ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
    ):
        folder, board = Path(name), Board(rig, "adbd")
        loops.counter(folder / "counter.onnx")

        def measure(steps, by_hand=False):
            return pool.submit(cost, folder, board.table(), steps, by_hand).result()

        measure(1)  # compiles and pushes
        board.cable.round_trip = ROUND_TRIP_S
        by_hand_s, _ = measure(STEPS, by_hand=True)
        short_s, short_mb = measure(STEPS)
        long_s, long_mb = measure(10 * STEPS)
    print(f"{STEPS} steps, against qnn.run: {by_hand_s / short_s:.1f}x ({by_hand_s:.1f} to {short_s:.1f} s)")
    print(f"ten times the steps: {long_s / short_s:.1f}x the time ({long_s:.1f} s)")
    print(f"ten times the steps: {long_mb / short_mb:.2f}x the memory ({short_mb:.1f} to {long_mb:.1f} MB)")
    if by_hand_s / short_s < SPEED_GOAL or long_s / short_s > TIME_GOAL or long_mb / short_mb > MEMORY_GOAL:
        sys.exit("The goal was missed.")
