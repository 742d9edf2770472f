"""Error rates of the latency verdicts under the default plan, on seeded synthetic timings.

The verdicts come from the product's own functions. Only the samples are made up.
"""

import itertools
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from testbed.timings import DEVICES, Trials

COLUMNS = {
    "Healthy passes": (Trials.healthy_passes, 3000),
    "Median 5% over passes": (Trials.slow_median_passes, 500),
    "3% over p99 (noise) passes": (Trials.wide_tail_passes, 1000),
    "3% over p99 (spikes) passes": (Trials.spiky_tail_passes, 300),
    "1.8x step reported": (Trials.throttling_is_reported, 500),
    "False winner": (Trials.false_winner, 300),
    "5% gain found": (Trials.gain_is_found, 300),
    "Tail in warm-up passes": (Trials.tail_in_warmup_passes, 100),
    "Harmless warm-up passes": (Trials.harmless_warmup_passes, 100),
}


def row(device, scale=1.0):
    trials = Trials(device)
    rates = (np.mean([trial(trials) for _ in range(int(count * scale))]) for trial, count in COLUMNS.values())
    return [f"{device.noise:.0%}", device.correlation, f"{device.spread:.0%}", *(f"{rate:.2%}" for rate in rates)]


def main(scale=1.0):
    header = ["Noise", "AR(1)", "Launch spread", *(f"{name} (n={int(n * scale)})" for name, (_, n) in COLUMNS.items())]
    with ProcessPoolExecutor() as pool:
        for cells in itertools.chain([header, ["---"] * len(header)], pool.map(row, DEVICES, itertools.repeat(scale))):
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
