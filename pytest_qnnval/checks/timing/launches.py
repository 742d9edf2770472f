"""Timed launches on one device, with nothing else of ours running on it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from statistics import fmean, median

from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...backends.protocol import Build
from ...errors import InfrastructureError, UsageError
from ...host import interrupts
from ...latency.plan import FEWEST_SAMPLES, LAUNCHES, P99_SAMPLES, SAMPLES, Plan, fit, require_enough_for_p99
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


class TimedLaunches:
    """The launches of one timing check: its pilot, its plan, the device's regime, and the sensors between launches."""

    def __init__(
        self,
        context: Context,
        build: Build,
        input_sets: Sequence[InputSet],
        timer: str,
        plan: Plan,
        baseline: Callable[[], Program | None],
    ) -> None:
        """`baseline` gives the program that has to survive a job before another is blamed for failing it."""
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
        def job(each: Program) -> Launch:
            launch = self._executor.timings(each, self._inputs[:1] if is_pilot else self._inputs, count)
            inference_s = fmean(launch.execute_us[len(launch.execute_us) // 2 :]) / 1e6
            cold_s = max(0.0, sum(launch.execute_us) / 1e6 - len(launch.execute_us) * inference_s)
            self.jobs.paces[each] = Pace((launch.load_us or 0) / 1e6 + cold_s, inference_s)
            return launch

        with self._counting():
            return self.jobs.run(program, count, job, None if is_pilot else self._pilot)

    def _counting(self) -> AbstractContextManager[None]:
        return self.companion.counting() if self.companion else nullcontext()

    def _under_load(self, command: str | None) -> AbstractContextManager[None]:
        if self.companion:
            return self.companion.running()
        return nullcontext() if command is None else self._executor.under_load(command)

    def _pilot(self, program: Program) -> tuple[float, float]:
        """The seconds that one inference takes, and those that a launch takes besides."""
        self._timings(program, 1, is_pilot=True)  # a push is no part of a launch's cost
        started = time.monotonic()
        pilot = self._timings(program, _PILOT_SAMPLES, is_pilot=True).execute_us
        return median(pilot[_PILOT_SAMPLES // 2 :]) / 1e6, time.monotonic() - started - sum(pilot) / 1e6

    def fit(self, programs: Sequence[Program], launches: int = LAUNCHES, samples: int = SAMPLES) -> int:
        """Fix the plan from pilot launches that are never judged, and return how often each program is launched."""
        is_stated = self._plan.launches and self._plan.samples
        pilots = [] if is_stated else [self._pilot(program) for program in programs]
        return self.size(sum(each for each, _ in pilots), sum(rest for _, rest in pilots), launches, samples)

    def size(self, inference_s: float, overhead_s: float, launches: int = LAUNCHES, samples: int = SAMPLES) -> int:
        """Fix the plan within its own time limit and, as far as paces are known, within the device's timeout."""
        self._inference_s = inference_s
        most = max(FEWEST_SAMPLES, self.jobs.most_samples(samples))
        count, self.samples_per_launch = fit(self._plan, inference_s, max(0.0, overhead_s), launches, most)
        self._is_cut_by_timeout = self.samples_per_launch == most < samples
        for program in self.jobs.paces:
            self.jobs.require_time_for(program, self.samples_per_launch)
        return count

    def advice(self) -> str:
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
        if (limit := self._plan.cool_to_c) is None:
            return
        name, deadline = self._context.device.name, time.monotonic() + self._plan.cool_timeout_s
        while zones := self._executor.sensors()[0]:
            if (hottest := max(zones.values())) <= limit:
                return
            if time.monotonic() >= deadline:
                raise InfrastructureError(
                    f"Device {name!r} is still at {hottest:g} C after {self._plan.cool_timeout_s:g} s, "
                    f"and the plan asks for {limit:g} C."
                )
            self._context.progress(f"cooling {name}: {hottest:g} C, until {limit:g} C")
            interrupts.sleep(_COOLING_POLL_SECONDS)
        raise UsageError(f"The plan has cool_to_c, but device {name!r} shows no NPU temperature.")

    @contextmanager
    def regime(self, program: Program, soak_s: float, background: str | None) -> Iterator[None]:
        """Heat and load have to last for the whole block, or what it measured is not what was asked for."""
        name, executor = self._context.device.name, self._executor
        interruptions = executor.interruptions
        with self._under_load(background):
            if soak_s:
                self._context.progress(f"soaking {name} with {program.label} for {soak_s:g} s")
                self.jobs.run(program, 1, lambda each: executor.launch(each, self._inputs, 1, soak_s), None)
            yield
            self._read_sensors()
        if soak_s and interruptions != executor.interruptions:
            raise InfrastructureError(f"Device {name!r} was lost during a sustained run, and may have cooled.")

    def _read_sensors(self) -> None:
        """Between launches, where reading them cannot disturb a sample."""
        if self._has_sensors:
            celsius, status = self._executor.sensors()
            if celsius or status is not None:
                self.thermal.append(Reading(self._launched, celsius, status))
            self._has_sensors = bool(self.thermal)

    def _begin(self, program: Program) -> None:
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
            require_enough_for_p99(count, self.samples_per_launch, self.advice())
        self.cool()
        with self.regime(program, result.soak_s, result.background):
            result.launches, result.budgets = measure_in_looks(partial(self.launch, program), count, limits)
