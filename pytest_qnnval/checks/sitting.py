"""Timed launches on one device, with nothing else of ours running on it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean, median

from ..artifacts.builds import Program
from ..artifacts.inputs import Sample
from ..errors import InfrastructureError, UsageError
from ..host import interrupts
from ..latency.plan import FEWEST_SAMPLES, LAUNCHES, P99_SAMPLES, SAMPLES, Plan, fit
from ..latency.steady import Series, analyse
from ..records.results import Reading
from ..runners.executor import Executor
from ..runners.protocol import Launch
from ..targets.deployment import exports
from ..targets.thermal import read_thermal
from ..transports.shell import quote
from .context import Context
from .timed_jobs import Pace, TimedJobs

MEDIAN_SAMPLES = 100
"""Enough for a launch of which only the median counts."""
_PILOT_SAMPLES = 6
_COOLING_POLL_SECONDS = 2


class Sitting:
    def __init__(
        self,
        context: Context,
        samples: Sequence[Sample],
        timer: str,
        plan: Plan,
        baseline: Callable[[], Program | None],
        executor: Executor | None = None,
    ) -> None:
        """`baseline` gives the program that has to survive a job before another is blamed for failing it."""
        self._context = context
        self._target = context.target
        self._executor = executor or context.executor()
        self._inputs = samples
        self._timer = timer
        self._plan = plan
        self._inference_s = 0.0
        self._launched = 0
        self._has_sensors = True
        self._is_cut_by_timeout = False
        self.jobs = TimedJobs(self._executor, baseline)
        self.samples_per_launch = 0
        self.thermal: list[Reading] = []

    def _timings(self, program: Program, count: int, is_pilot: bool = False) -> Launch:
        def job(each: Program) -> Launch:
            launch = self._executor.timings(each, self._inputs[:1] if is_pilot else self._inputs, count)
            inference_s = fmean(launch.execute_us[count // 2 :]) / 1e6
            cold_s = max(0.0, sum(launch.execute_us) / 1e6 - count * inference_s)
            self.jobs.paces[each] = Pace((launch.load_us or 0) / 1e6 + cold_s, inference_s)
            return launch

        return self.jobs.run(program, count, job, None if is_pilot else self._pilot)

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
            return f"{pace}, so raise the device's timeout of {self._target.config.timeout:g} s, or plan more launches."
        seconds = self._plan.time_limit_s + 2 * P99_SAMPLES * self._inference_s
        return f'{pace}, so use plan={{"time_limit_s": {seconds:.0f}}}.'

    def cool(self) -> None:
        if (limit := self._plan.cool_to_c) is None:
            return
        name, deadline = self._target.config.name, time.monotonic() + self._plan.cool_timeout_s
        while zones := read_thermal(self._target)[0]:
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
        target, generation = self._target, self._target.generation
        with self._running(background):
            if soak_s:
                self._context.progress(f"soaking {target.config.name} with {program.label} for {soak_s:g} s")
                self.jobs.run(program, 1, lambda each: self._executor.launch(each, self._inputs, 1, soak_s), None)
            yield
            self._read_sensors()
        if soak_s and generation != target.generation:
            raise InfrastructureError(
                f"Device {target.config.name!r} was lost during a sustained run, and may have cooled."
            )

    @contextmanager
    def _running(self, command: str | None) -> Iterator[None]:
        if command is None:
            yield
            return
        target = self._target
        folders = [target.new_folder()]
        script = f"{exports(target.config, target.facts, [])}\nexec sh -c {quote(command)}"
        with target.cleaning(folders):
            running = target.retrying(lambda: target.start(folders[0], script))
            try:
                yield
            finally:
                ended = running.wait(0)
        if not ended.stopped:
            raise InfrastructureError(
                f"The background command ended during the measurement, with status {ended.status}"
                f"{f' ({ended.log.strip()[-200:]})' if ended.log.strip() else ''}. It must run until it is stopped."
            )

    def _read_sensors(self) -> None:
        """Between launches, where reading them cannot disturb a sample."""
        if self._has_sensors:
            celsius, status = read_thermal(self._target)
            if celsius or status is not None:
                self.thermal.append(Reading(self._launched, celsius, status))
            self._has_sensors = bool(self.thermal)

    def launch(self, program: Program, earlier: Sequence[Series] = ()) -> Series:
        self._read_sensors()
        self._launched += 1
        self._context.progress(f"timing {program.label}: launch {self._launched}, {self.samples_per_launch} inferences")
        launch = self._timings(program, self.samples_per_launch)
        samples = launch.execute_us if self._timer == "execute" else launch.accelerator_us
        if not samples or min(samples) <= 0:
            raise InfrastructureError(f"The {self._executor.runner.name} runner gave no usable {self._timer} times.")
        return analyse(samples, earlier, launch.load_us)
