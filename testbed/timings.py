"""Seeded synthetic timings, and trials of the product's own verdicts on them."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from pytest_qnnval.checks.timing.launches import MEDIAN_SAMPLES
from pytest_qnnval.errors import Verdict
from pytest_qnnval.latency.plan import LAUNCHES, SAMPLES
from pytest_qnnval.latency.ranking import FINALISTS, halving_race, race
from pytest_qnnval.latency.steady import analyse
from pytest_qnnval.latency.verdicts import measure_in_looks, overall

SPIKE_RATE, SPIKE = 0.002, 3.0


@dataclass(frozen=True)
class Device:
    """Log-normal AR(1) noise around 1 ms, with an offset for each launch, a cold start and rare spikes."""

    noise: float
    correlation: float
    spread: float

    def steady(self, generator, launches, samples, spike_rate=SPIKE_RATE):
        white = generator.standard_normal((launches, samples + 50))
        wander = lfilter([np.sqrt(1 - self.correlation**2)], [1, -self.correlation], white)[:, 50:]
        times = 1000 * np.exp(self.noise * wander + self.spread * generator.standard_normal((launches, 1)))
        return np.where(generator.random(times.shape) < spike_rate, times * SPIKE, times)

    def launch(self, generator, samples=SAMPLES, spike_rate=SPIKE_RATE):
        times = self.steady(generator, 1, samples, spike_rate)[0] * (1 + 0.5 * np.exp(-np.arange(samples) / 4))
        times[0] *= 5
        return times


DEVICES = [Device(*each) for each in itertools.product((0.02, 0.05), (0, 0.5, 0.9), (0, 0.02))]


class Trials:
    def __init__(self, device, seed=0):
        self.device, self.generator = device, np.random.default_rng([seed, DEVICES.index(device)])
        self.p50, self.p97, self.p99 = np.quantile(device.steady(self.generator, 20_000, 100), [0.5, 0.97, 0.99]) / 1000

    def _measure(self, limits, factor=lambda number: 1, **launch):
        def next_launch(earlier):
            return analyse((self.device.launch(self.generator, **launch) * factor(len(earlier))).tolist(), earlier)

        return measure_in_looks(next_launch, LAUNCHES, limits)

    def _passes(self, limits, **launch):
        return overall(self._measure(limits, **launch)[1]) is Verdict.PASS

    def healthy_passes(self):
        return self._passes({"median": self.p50 / 0.9, "p99": self.p99 / 0.75})

    def slow_median_passes(self):
        return self._passes({"median": self.p50 / 1.05})

    def wide_tail_passes(self):
        return self._passes({"p99": self.p97})

    def spiky_tail_passes(self):
        return self._passes({"p99": 2.0}, spike_rate=0.03)

    def throttling_is_reported(self):
        """A step at a random moment of the check, after which the chip stays slow."""
        moment = self.generator.integers(SAMPLES // 10, LAUNCHES * SAMPLES - SAMPLES // 10)
        launches, _ = self._measure({}, lambda number: np.where(number * SAMPLES + np.arange(SAMPLES) < moment, 1, 1.8))
        return any(launch.unsteady == "throttling" for launch in launches)

    def _winner(self, faster):
        def launch(p):
            times = self.device.launch(self.generator, MEDIAN_SAMPLES) * (0.95 if p == faster else 1)
            return analyse(times.tolist())

        return race(launch, range(1, 17), range(1, 17)).winner

    def false_winner(self):
        return self._winner(None) is not None

    def gain_is_found(self):
        return self._winner(7) == 7

    def search(self, faster):
        """The winner among 68 builds, with one more finalist for its VTCM, and how many launches that took."""
        launched = []

        def launch(p):
            launched.append(p)
            return analyse((self.device.launch(self.generator, MEDIAN_SAMPLES) * (0.95 if p == faster else 1)).tolist())

        return halving_race(launch, range(1, 68), lambda ranked, _: (ranked[:FINALISTS], ranked[-1:])).winner, len(
            launched
        )

    def _slow_start(self, slowness):
        """Factors for one launch, whose clock steps up at a random moment shortly before its middle."""
        return np.where(np.arange(SAMPLES) < self.generator.integers(0.4 * SAMPLES, 0.5 * SAMPLES), slowness, 1.0)

    def tail_in_warmup_passes(self):
        """Stalls of 10x in 3.4% of the samples, all of them before the clock steps up by 10%."""

        def factor(number):
            factors = self._slow_start(1.1)
            factors[self.generator.choice(np.arange(10, int(0.4 * SAMPLES)), 11, replace=False)] = 10
            return factors

        return overall(self._measure({"p99": 4.0}, factor)[1]) is Verdict.PASS

    def harmless_warmup_passes(self):
        """A long start that is 10% slower, and still well within both budgets."""
        limits = {"median": 1.1 * self.p50 / 0.9, "p99": 1.1 * self.p99 / 0.75}
        return overall(self._measure(limits, lambda number: self._slow_start(1.1))[1]) is Verdict.PASS
