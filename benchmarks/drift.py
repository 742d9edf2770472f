"""How often `--max-drift 0.1` alarms over 30 nights, with the noise of the latency simulation."""

import sys

import numpy as np

from pytest_qnnval.latency.drift import find_growth
from testbed.nights import launches_of, readings_of
from testbed.timings import DEVICES

NIGHTS, SERIES, POOL, LIMIT, CREEP = 30, 500, 100, 0.1, 0.01
CAUGHT_GOAL, FALSE_GOAL = 0.95, 0.01


def alarms(pool, generator, creep, night_noise):
    """A series draws its nights from a pool of measured ones, since a slower night is the same one scaled."""
    nights = generator.choice(len(pool), NIGHTS, replace=False)
    factors = (1 + creep) ** np.arange(NIGHTS) * np.exp(night_noise * generator.standard_normal(NIGHTS))
    for name in ("median", "p99"):
        readings = [pool[night][name] for night in nights]
        scaled = [type(r)(r.value * f, r.lower * f, r.upper * f) for r, f in zip(readings, factors, strict=True)]
        if find_growth(scaled, LIMIT, is_noisy=True):
            return True
    return False


def main():
    rates = {}
    for number, device in enumerate(DEVICES):
        generator = np.random.default_rng(number)
        pool = [readings_of(launches_of(device, generator, 1)) for _ in range(POOL)]
        for night_noise in (0, 0.03):
            for creep in (CREEP, 0):
                rate = np.mean([alarms(pool, generator, creep, night_noise) for _ in range(SERIES)])
                rates.setdefault((night_noise, creep), []).append(rate)
    for night_noise in (0, 0.03):
        caught, false = rates[night_noise, CREEP], rates[night_noise, 0]
        print(
            f"{night_noise:.0%} more noise: creep caught in {np.mean(caught):.1%} (at worst {min(caught):.1%}), "
            f"flat series alarm in {np.mean(false):.2%} (at worst {max(false):.1%})"
        )
    if min(rates[0, CREEP]) < CAUGHT_GOAL or max(rates[0, 0]) > FALSE_GOAL:
        sys.exit("The goal was missed.")
