"""Timed launches on one device, with nothing else of ours running on it."""

import time
from collections.abc import Sequence
from statistics import median

from ..artifacts.builds import Program
from ..artifacts.inputs import Sample
from ..errors import InfrastructureError, UsageError, did_you_mean
from ..latency.plan import LAUNCHES, P99_SAMPLES, SAMPLES, Plan, fit
from ..latency.steady import Series, analyse
from .context import Context

TIMERS = ("execute", "accelerator")
_PILOT_SAMPLES = 6


def check_timer(timer: str) -> str:
    if timer not in TIMERS:
        raise UsageError(f"{timer!r} is not a timer. {did_you_mean(str(timer), TIMERS)}")
    return timer


class Sitting:
    def __init__(self, context: Context, samples: Sequence[Sample], timer: str, plan: Plan) -> None:
        self._context = context
        self._executor = context.executor()
        self._inputs = samples
        self._timer = timer
        self._plan = plan
        self._inference_s = 0.0
        self._launched = 0
        self.samples_per_launch = 0

    def fit(self, program: Program, launches: int = LAUNCHES, samples: int = SAMPLES, builds: int = 1) -> int:
        """Fix the plan from pilot launches that are never judged, and return the number of launches."""
        self._executor.timings(program, self._inputs, 1)  # pushes the files, which is no part of a launch's cost
        started = time.monotonic()
        pilot = self._executor.timings(program, self._inputs, _PILOT_SAMPLES).execute_us
        overhead_s = max(0.0, time.monotonic() - started - sum(pilot) / 1e6)
        self._inference_s = median(pilot[_PILOT_SAMPLES // 2 :]) / 1e6
        count, self.samples_per_launch = fit(self._plan, self._inference_s, overhead_s, launches, samples, builds)
        return count

    def advice(self) -> str:
        seconds = self._plan.time_limit_s + 2 * P99_SAMPLES * self._inference_s
        return f'One inference takes {self._inference_s * 1e3:.3g} ms, so use plan={{"time_limit_s": {seconds:.0f}}}.'

    def launch(self, program: Program, earlier: Sequence[Series] = ()) -> Series:
        self._launched += 1
        self._context.progress(f"timing {program.label}: launch {self._launched}, {self.samples_per_launch} inferences")
        launch = self._executor.timings(program, self._inputs, self.samples_per_launch)
        samples = launch.execute_us if self._timer == "execute" else launch.accelerator_us
        if not samples or min(samples) <= 0:
            raise InfrastructureError(f"The {self._executor.runner.name} runner gave no usable {self._timer} times.")
        return analyse(samples, earlier, launch.load_us)
