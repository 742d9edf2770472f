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
from ...runners.protocol import Launch
from ...wording import counted
from .jobs import Pace
from .launches import MEDIAN_SAMPLES, PilotTimes, TimedLaunches
from .queued import QueuedLaunches

_PILOT_SAMPLES = 2


class SummarisedLaunches(TimedLaunches):
    """Timed launches of which only the median, the first inference and the load time are known."""

    def _summary(self, program: Program, count: int) -> LaunchSummary:
        """Launch the tool for `count` inferences, and read its summary."""
        if self._timer != "execute":
            raise UsageError(f"The tool of {self._backend.title} times the whole call, so the timer must be 'execute'.")

        def job(each: Program) -> Launch:
            return self._executor.launch(each, self._inputs, count)

        with self._counting():
            done = self.jobs.run(program, count, job, pilot=None)
        summary = self._backend.summarise(done)
        if 0 in (summary.median_us, summary.first_us):
            raise InfrastructureError(f"Timing {program.label} gave durations of zero, which no real inference takes.")
        return summary

    def _pilot(self, program: Program) -> PilotTimes:
        pilot = self._summary(program, _PILOT_SAMPLES)
        inference_s = (pilot.median_us or pilot.first_us or 1) / 1e6
        load_s = (pilot.load_us or 0) / 1e6
        self.jobs.paces[program] = Pace(start_s=load_s + pilot.dropped * inference_s, inference_s=inference_s)
        return PilotTimes(inference_s, overhead_s=load_s)

    def _planned_launch(self, program: Program) -> LaunchSummary:
        self._begin(program)
        return self._summary(program, self.samples_per_launch)

    def launch(self, program: Program, earlier: Sequence[Series] = ()) -> Series:
        """Make one planned launch, as a series whose only sample is its median."""
        summary = self._planned_launch(program)
        median_us = summary.median_us
        if median_us is None:
            raise UsageError(f"This build of the tool of {self._backend.title} prints no median. Use a newer one.")
        return Series([median_us], warmup=0, median_us=median_us, slowest_us=median_us, load_us=summary.load_us)

    def measure(self, program: Program, limits: Mapping[str, float], result: Latency) -> None:
        """Hold a program to its budgets, and put them in the result."""

        def judge(summaries: list[LaunchSummary], is_second: bool) -> tuple[Verdict, list[Budget]]:
            budgets = [
                judge_figures("median", [each.median_us for each in summaries], limits.get("median")),
                judge_figures("first", [each.first_us for each in summaries], limits.get("first")),
                judge_figures("load", [each.load_us for each in summaries], limits.get("load")),
            ]
            return overall(budgets), budgets

        count = self.fit([program], samples=MEDIAN_SAMPLES)
        self.cool()
        with self.regime(program, result.soak_s, result.background):
            summaries, _, result.budgets = in_two_looks(lambda _: self._planned_launch(program), count, judge)
        if "p99" in limits:
            result.budgets.insert(1, Budget("p99", limits["p99"], Verdict.NOT_JUDGED, note="the tool gives no samples"))
        result.details.append(
            f"{counted(len(summaries), 'launch')} of {self.samples_per_launch} inferences after "
            f"{summaries[0].dropped} of warm-up, whose steadiness the tool does not show"
        )


def launches_for(backend: Backend, executor: Executor) -> type[TimedLaunches]:
    """The class that times this backend's builds on this executor."""
    if executor.queue:
        return QueuedLaunches
    return TimedLaunches if backend.gives_samples else SummarisedLaunches
