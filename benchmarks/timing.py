import subprocess
import sys
import time
from pathlib import Path

QNNVAL = Path(sys.executable).with_name("qnnval")


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, **options)


def in_turns(rounds, **contenders):
    """Each contender's times. They take turns, so that a busy spell of the machine falls on all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            times[name].append(seconds(work))
    return times
