"""Timed launches on one device, with nothing else of ours running on it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median

from .. import interrupts
from ..artifacts.builds import Program
from ..artifacts.inputs import Sample
from ..errors import InfrastructureError, UsageError, did_you_mean
from ..latency.plan import LAUNCHES, P99_SAMPLES, SAMPLES, Plan, fit
from ..latency.steady import Series, analyse
from ..records.results import Reading
from ..runners.executor import Executor
from ..targets.deployment import exports
from ..targets.thermal import read_thermal
from ..transports.shell import quote
from .context import Context

TIMERS = ("execute", "accelerator")
MEDIAN_SAMPLES = 100
"""Enough for a launch of which only the median counts."""
_PILOT_SAMPLES = 6
_COOLING_POLL_SECONDS = 2


def check_timer(timer: str) -> str:
    if timer not in TIMERS:
        raise UsageError(f"{timer!r} is not a timer. {did_you_mean(str(timer), TIMERS)}")
    return timer


class Sitting:
    def __init__(
        self, context: Context, samples: Sequence[Sample], timer: str, plan: Plan, executor: Executor | None = None
    ) -> None:
        self._context = context
        self._target = context.target
        self._executor = executor or context.executor()
        self._inputs = samples
        self._timer = timer
        self._plan = plan
        self._inference_s = 0.0
        self._launched = 0
        self._has_sensors = True
        self.samples_per_launch = 0
        self.thermal: list[Reading] = []

    def fit(self, programs: Sequence[Program], launches: int = LAUNCHES, samples: int = SAMPLES) -> int:
        """Fix the plan from pilot launches that are never judged, and return how often each program is launched."""
        overhead_s = 0.0
        if not (self._plan.launches and self._plan.samples):
            for program in programs:
                self._executor.timings(program, self._inputs[:1], 1)  # a push is no part of a launch's cost
                started = time.monotonic()
                pilot = self._executor.timings(program, self._inputs[:1], _PILOT_SAMPLES).execute_us
                overhead_s += time.monotonic() - started - sum(pilot) / 1e6
                self._inference_s += median(pilot[_PILOT_SAMPLES // 2 :]) / 1e6
        count, self.samples_per_launch = fit(self._plan, self._inference_s, max(0.0, overhead_s), launches, samples)
        return count

    def advice(self) -> str:
        if self._plan.samples or not self._inference_s:
            return "Plan more of either."
        seconds = self._plan.time_limit_s + 2 * P99_SAMPLES * self._inference_s
        return f'One inference takes {self._inference_s * 1e3:.3g} ms, so use plan={{"time_limit_s": {seconds:.0f}}}.'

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
                self._executor.launch(program, self._inputs, 1, soak_s)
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
        launch = self._executor.timings(program, self._inputs, self.samples_per_launch)
        samples = launch.execute_us if self._timer == "execute" else launch.accelerator_us
        if not samples or min(samples) <= 0:
            raise InfrastructureError(f"The {self._executor.runner.name} runner gave no usable {self._timer} times.")
        return analyse(samples, earlier, launch.load_us)
