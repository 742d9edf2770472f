"""What a data set costs over adbd: the bytes on the link and the CPU time, for 500 inputs and for 5,000."""

import os
import secrets
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from testbed.bench import open_bench
from testbed.models import DIGITS
from testbed.rigs.boards import Board, descendants, running_rig

GOAL = 12


def cpu_seconds(rig):
    """Of this process and of all that has run on the rig, ended processes included."""
    ticks = 0
    for pid in descendants(rig.pid):
        try:
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        except OSError:
            continue
        ticks += sum(int(field) for field in fields[11:15])
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def cost(board, folder, count):
    """The runtime and the binary are pushed first, since a fixed cost would flatter the ratio."""
    generator = np.random.default_rng(count)
    workdir = f"/tmp/{secrets.token_hex(4)}"
    with open_bench(folder, board.table(workdir=workdir)) as qnn:
        binary = qnn.build(DIGITS, layers=False)
        qnn.run(binary, inputs=generator.random((8, 8)))
        bytes_before, seconds_before = sum(board.cable.carried.values()), cpu_seconds(board.rig)
        results = qnn.run(binary, inputs=(generator.random((8, 8)) for _ in range(count)))
        assert len(results) == count
        carried = sum(board.cable.carried.values()) - bytes_before
        seconds = cpu_seconds(board.rig) - seconds_before
    board.wipe(workdir)
    return carried, seconds


def main():
    with tempfile.TemporaryDirectory() as folder, running_rig() as rig:
        board = Board(rig, "adbd")
        few_bytes, few_seconds = cost(board, Path(folder), 500)
        many_bytes, many_seconds = cost(board, Path(folder), 5000)
    print(f"bytes: {many_bytes / few_bytes:.1f}x ({few_bytes / 1e6:.2f} to {many_bytes / 1e6:.2f} MB)")
    print(f"CPU time: {many_seconds / few_seconds:.1f}x ({few_seconds:.1f} to {many_seconds:.1f} s)")
    if max(many_bytes / few_bytes, many_seconds / few_seconds) > GOAL:
        sys.exit("The goal was missed.")
