"""Timing on a device whose launches are jobs in a queue, each of which may get another board."""

from collections.abc import Mapping

from ...artifacts.programs import Program
from ...errors import UsageError, Verdict
from ...host.parallel import in_parallel
from ...latency.plan import P99_SAMPLES
from ...latency.steady import Series
from ...latency.verdicts import Budget, judge, overall
from ...records.results import Latency
from .launches import TimedLaunches


def _judged(launches: list[Series], limits: Mapping[str, float], forgiven: int) -> list[Budget]:
    """Judge the budgets as on a board, except those that the jobs cannot show.

    How many samples a job gives is known only afterwards, and nothing says that its first one is the cold one.
    """
    steady = sum(len(launch.steady_us) for launch in launches)
    reasons = {"first": "a job does not tell its first inference apart"}
    if steady < P99_SAMPLES:
        reasons["p99"] = f"the jobs gave {steady} steady samples, and a p99 needs {P99_SAMPLES}: plan more launches"
    budgets = []
    for budget in judge(launches, limits, forgiven):
        if budget.name not in reasons:
            budgets.append(budget)
        elif budget.limit is not None:
            budgets.append(Budget(budget.name, budget.limit, Verdict.NOT_JUDGED, note=reasons[budget.name]))
    return budgets


class QueuedLaunches(TimedLaunches):
    """Launches that run side by side. A pilot would cost a wait in the queue, so the plan is the queue's own."""

    def measure(self, program: Program, limits: Mapping[str, float], result: Latency) -> None:
        """Hold a program to its budgets, and put them and its launches in the result."""
        queue, plan = self._executor.queue, self._plan
        assert queue
        if self._timer != "execute":
            raise UsageError(f"Device {self._context.device.name!r} has one timer, so the timer must be 'execute'.")
        count = plan.launches or queue.launches
        self.samples_per_launch = plan.samples or queue.samples
        self.cool()
        with self.regime(program, result.soak_s, result.background):
            for forgiven in (0, 1):  # two looks, of which the second forgives one disturbed launch
                result.launches += in_parallel(lambda _: self.launch(program), range(count), queue.at_once)
                result.budgets = _judged(result.launches, limits, forgiven)
                if overall(result.budgets) is not Verdict.INCONCLUSIVE:
                    break
        result.is_queued = True
