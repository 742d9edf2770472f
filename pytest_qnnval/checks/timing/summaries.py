"""Timing through a tool that gives one summary for each launch, and no time for each inference."""

from collections.abc import Mapping, Sequence

from ...artifacts.programs import Program
from ...backends.protocol import Backend, LaunchSummary
from ...errors import InfrastructureError, UsageError, Verdict
from ...latency.looks import in_two_looks
from ...latency.steady import Series
from ...latency.verdicts import Budget, judge_figures, overall
from ...records.results import Latency
from ...runners.executor import Executor
from ...wording import counted
from .jobs import Pace
from .launches import MEDIAN_SAMPLES, TimedLaunches
from .queued import QueuedLaunches

_PILOT_SAMPLES = 2


class SummarisedLaunches(TimedLaunches):
    """Timed launches of which only the median, the first inference and the load time are known."""

    def _summary(self, program: Program, count: int) -> LaunchSummary:
        if self._timer != "execute":
            raise UsageError(f"The tool of {self._backend.title} times the whole call, so the timer must be 'execute'.")
        with self._counting():
            done = self.jobs.run(program, count, lambda each: self._executor.launch(each, self._inputs, count), None)
        summary = self._backend.summarise(done)
        if 0 in (summary.median_us, summary.first_us):
            raise InfrastructureError(f"Timing {program.label} gave durations of zero, which no real inference takes.")
        return summary

    def _pilot(self, program: Program) -> tuple[float, float]:
        pilot = self._summary(program, _PILOT_SAMPLES)
        inference_s, load_s = (pilot.median_us or pilot.first_us or 1) / 1e6, (pilot.load_us or 0) / 1e6
        self.jobs.paces[program] = Pace(load_s + pilot.dropped * inference_s, inference_s)
        return inference_s, load_s

    def summarised_launch(self, program: Program) -> LaunchSummary:
        self._begin(program)
        return self._summary(program, self.samples_per_launch)

    def launch(self, program: Program, earlier: Sequence[Series] = ()) -> Series:
        """A launch whose only sample is its median."""
        summary = self.summarised_launch(program)
        if (median_us := summary.median_us) is None:
            raise UsageError(f"This build of the tool of {self._backend.title} prints no median. Use a newer one.")
        return Series([median_us], 0, median_us, median_us, load_us=summary.load_us)

    def measure(self, program: Program, limits: Mapping[str, float], result: Latency) -> None:
        """Hold a program to its budgets, and put them in the result."""

        def judge(summaries: list[LaunchSummary], is_second: bool) -> tuple[Verdict, list[Budget]]:
            figures = {
                name: [getattr(each, f"{name}_us") for each in summaries] for name in ("median", "first", "load")
            }
            budgets = [judge_figures(name, values, limits.get(name)) for name, values in figures.items()]
            return overall(budgets), budgets

        count = self.fit([program], samples=MEDIAN_SAMPLES)
        self.cool()
        with self.regime(program, result.soak_s, result.background):
            summaries, _, result.budgets = in_two_looks(lambda _: self.summarised_launch(program), count, judge)
        if "p99" in limits:
            result.budgets.insert(1, Budget("p99", limits["p99"], Verdict.NOT_JUDGED, note="the tool gives no samples"))
        result.details.append(
            f"{counted(len(summaries), 'launch')} of {self.samples_per_launch} inferences after "
            f"{summaries[0].dropped} of warm-up, whose steadiness the tool does not show"
        )


def launches_for(backend: Backend, executor: Executor) -> type[TimedLaunches]:
    if executor.queue:
        return QueuedLaunches
    return TimedLaunches if backend.gives_samples else SummarisedLaunches
