"""Timed launches on one device, with nothing else of ours running on it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from statistics import fmean, median
from typing import NamedTuple

from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...backends.protocol import Build
from ...errors import InfrastructureError, UsageError
from ...host import interrupts
from ...latency.plan import FEWEST_SAMPLES, P99_SAMPLES, SAMPLES, Plan, fit, require_enough_for_p99
from ...latency.steady import Series, analyse
from ...latency.verdicts import measure_in_looks
from ...records.results import Latency, Reading
from ...runners.protocol import Launch
from ..context import Context
from .companion import Companion
from .jobs import Pace, TimedJobs

MEDIAN_SAMPLES = 100
"""Enough for a launch of which only the median counts."""
_PILOT_SAMPLES = 6
_COOLING_POLL_SECONDS = 2


class PilotTimes(NamedTuple):
    """What a pilot, which is a short launch that is never judged, shows of a program."""

    inference_s: float
    overhead_s: float
    """What a launch takes besides its inferences."""


def _pace_of(launch: Launch) -> Pace:
    """A launch's pace. Its second half is taken as warm, and what the first half took beyond that as start-up."""
    times_us = launch.execute_us
    inference_s = fmean(times_us[len(times_us) // 2 :]) / 1e6
    cold_s = max(0.0, sum(times_us) / 1e6 - len(times_us) * inference_s)
    load_s = (launch.load_us or 0) / 1e6
    return Pace(start_s=load_s + cold_s, inference_s=inference_s)


class TimedLaunches:
    """Makes the launches of one timing check, on a device that gives a time for each inference.

    `measure` goes through the steps: `fit` sizes the plan from pilot launches, `cool` waits for the NPU's temperature,
    `regime` sets up any heat and background load, and `launch` is repeated under those.

    `baseline` gives the program that has to survive a job before another is blamed for failing it.
    """

    def __init__(
        self,
        context: Context,
        build: Build,
        input_sets: Sequence[InputSet],
        timer: str,
        plan: Plan,
        baseline: Callable[[], Program | None],
    ) -> None:
        self._context = context
        self._backend = build.backend
        self._executor = context.executor(build)
        self._inputs = input_sets
        self._timer = timer
        self._plan = plan
        self._inference_s = 0.0
        self._launched = 0
        self._has_sensors = True
        self._is_cut_by_timeout = False
        self.jobs = TimedJobs(self._executor, baseline)
        self.samples_per_launch = 0
        self.thermal: list[Reading] = []
        self.companion: Companion | None = None
        """A binary that is to run in the background, in place of a command."""

    def _timings(self, program: Program, count: int, is_pilot: bool = False) -> Launch:
        """Time `count` inferences in one launch, and remember the program's pace."""
        inputs = self._inputs[:1] if is_pilot else self._inputs

        def job(each: Program) -> Launch:
            launch = self._executor.timings(each, inputs, count)
            self.jobs.paces[each] = _pace_of(launch)
            return launch

        with self._counting():
            return self.jobs.run(program, count, job, pilot=None if is_pilot else self._pilot)

    def _counting(self) -> AbstractContextManager[None]:
        """Count the background binary's inferences during the block, if there is one."""
        return self.companion.counting() if self.companion else nullcontext()

    def _under_load(self, command: str | None) -> AbstractContextManager[None]:
        if self.companion:
            return self.companion.running()
        return nullcontext() if command is None else self._executor.under_load(command)

    def _pilot(self, program: Program) -> PilotTimes:
        """Find out how long a program's launches take, from a short one."""
        self._timings(program, 1, is_pilot=True)  # this one pushes the files, which is no part of a launch's cost
        started = time.monotonic()
        times_us = self._timings(program, _PILOT_SAMPLES, is_pilot=True).execute_us
        return PilotTimes(
            inference_s=median(times_us[_PILOT_SAMPLES // 2 :]) / 1e6,
            overhead_s=time.monotonic() - started - sum(times_us) / 1e6,
        )

    def fit(self, programs: Sequence[Program], samples: int = SAMPLES) -> int:
        """Fix the plan from pilot launches, set `samples_per_launch`, and return how often each program is launched.

        The plan keeps within its own time limit and, as far as paces are known, within the device's timeout.
        """
        states_both_numbers = self._plan.launches and self._plan.samples
        pilots = [] if states_both_numbers else [self._pilot(program) for program in programs]
        self._inference_s = sum(pilot.inference_s for pilot in pilots)
        overhead_s = max(0.0, sum(pilot.overhead_s for pilot in pilots))
        most_samples = max(FEWEST_SAMPLES, self.jobs.most_samples(samples))
        count, self.samples_per_launch = fit(self._plan, self._inference_s, overhead_s, samples=most_samples)
        self._is_cut_by_timeout = most_samples < samples and self.samples_per_launch == most_samples
        for program in self.jobs.paces:
            self.jobs.require_time_for(program, self.samples_per_launch)
        return count

    def _p99_advice(self) -> str:
        """How to get enough samples for a p99."""
        if self._plan.samples or not self._inference_s:
            return "Plan more of either."
        pace = f"One inference takes {self._inference_s * 1e3:.3g} ms"
        if self._is_cut_by_timeout:
            return (
                f"{pace}, so raise the device's timeout of {self._context.device.timeout:g} s, or plan more launches."
            )
        seconds = self._plan.time_limit_s + 2 * P99_SAMPLES * self._inference_s
        return f'{pace}, so use plan={{"time_limit_s": {seconds:.0f}}}.'

    def cool(self) -> None:
        """Wait until the NPU is as cool as the plan asks, if it asks."""
        limit = self._plan.cool_to_c
        if limit is None:
            return
        name = self._context.device.name
        deadline = time.monotonic() + self._plan.cool_timeout_s
        while True:
            zones, _ = self._executor.sensors()
            if not zones:
                raise UsageError(f"The plan has cool_to_c, but device {name!r} shows no NPU temperature.")
            hottest = max(zones.values())
            if hottest <= limit:
                return
            if time.monotonic() >= deadline:
                raise InfrastructureError(
                    f"Device {name!r} is still at {hottest:g} C after {self._plan.cool_timeout_s:g} s, "
                    f"and the plan asks for {limit:g} C."
                )
            self._context.progress(f"cooling {name}: {hottest:g} C, until {limit:g} C")
            interrupts.sleep(_COOLING_POLL_SECONDS)

    @contextmanager
    def regime(self, program: Program, soak_s: float, background: str | None) -> Iterator[None]:
        """Start the background load, heat the device by running it for `soak_s`, and run the block under that load.

        Heat and load have to last for the whole block, or what it measured is not what was asked for.
        """
        name, executor = self._context.device.name, self._executor
        interruptions = executor.interruptions
        with self._under_load(background):
            if soak_s:
                self._context.progress(f"soaking {name} with {program.label} for {soak_s:g} s")
                self.jobs.run(program, 1, lambda each: executor.launch(each, self._inputs, 1, soak_s), pilot=None)
            yield
            self._read_sensors()
        if soak_s and interruptions != executor.interruptions:
            raise InfrastructureError(f"Device {name!r} was lost during a sustained run, and may have cooled.")

    def _read_sensors(self) -> None:
        """Record the thermal sensors, if there are any. Call it between launches, where it cannot disturb a sample."""
        if self._has_sensors:
            celsius, status = self._executor.sensors()
            if celsius or status is not None:
                self.thermal.append(Reading(self._launched, celsius, status))
            self._has_sensors = bool(self.thermal)

    def _begin(self, program: Program) -> None:
        """Read the sensors before a planned launch, count it, and show it as progress."""
        self._read_sensors()
        self._launched += 1
        self._context.progress(f"timing {program.label}: launch {self._launched}, {self.samples_per_launch} inferences")

    def launch(self, program: Program, earlier: Sequence[Series] = ()) -> Series:
        """Make one planned launch. `earlier` are the same program's launches so far."""
        self._begin(program)
        launch = self._timings(program, self.samples_per_launch)
        samples = launch.execute_us if self._timer == "execute" else launch.accelerator_us
        if not samples or min(samples) <= 0:
            raise InfrastructureError(f"The {self._executor.runner_name} runner gave no usable {self._timer} times.")
        return analyse(samples, earlier, launch.load_us)

    def measure(self, program: Program, limits: Mapping[str, float], result: Latency) -> None:
        """Hold a program to its budgets, and put them and its launches in the result."""
        count = self.fit([program])
        if "p99" in limits:
            require_enough_for_p99(count, self.samples_per_launch, self._p99_advice())
        self.cool()
        with self.regime(program, result.soak_s, result.background):
            result.launches, result.budgets = measure_in_looks(partial(self.launch, program), count, limits)
