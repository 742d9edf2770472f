"""Latency through the TFLite delegate, whose tool gives one summary for each launch."""

from collections.abc import Mapping, Sequence

from ..artifacts.builds import Build
from ..artifacts.inputs import Sample
from ..errors import InfrastructureError, UsageError, Verdict
from ..latency.plan import Plan
from ..latency.verdicts import Budget, judge_figures, overall
from ..records.results import Latency
from ..runners.benchmark_log import BenchmarkLog, parse_benchmark_log
from ..wording import counted
from .context import Context
from .sitting import MEDIAN_SAMPLES, Sitting
from .timed_jobs import Pace

_TOOL_WARMUP = 10
"""The inferences that the delegate's runner has the tool drop at the start of each launch."""


def measure_delegate(
    context: Context, build: Build, samples: Sequence[Sample], plan: Plan, limits: Mapping[str, float], result: Latency
) -> None:
    if result.timer != "execute":
        raise UsageError("benchmark_model times only the whole call, so the timer must be 'execute'.")
    executor = context.executor_for(build)

    sitting = Sitting(context, samples, result.timer, plan, lambda: None, executor)  # the delegate has no P points

    def launch(count: int) -> BenchmarkLog:
        done = sitting.jobs.run(build.shipped, count, lambda each: executor.launch(each, samples, count), None)
        log = parse_benchmark_log(done.log)
        if 0 in (log.median_us, log.first_us):
            raise InfrastructureError(
                f"Timing {build.shipped.label} gave durations of zero, which no real inference takes."
            )
        return log

    pilot = launch(2)
    inference_s, load_s = (pilot.median_us or pilot.first_us or 1) / 1e6, (pilot.load_us or 0) / 1e6
    sitting.jobs.paces[build.shipped] = Pace(load_s + _TOOL_WARMUP * inference_s, inference_s)
    launches = sitting.size(inference_s, load_s, samples=MEDIAN_SAMPLES)
    count = sitting.samples_per_launch
    sitting.cool()
    logs: list[BenchmarkLog] = []
    with sitting.regime(build.shipped, result.soak_s, result.background):
        for _ in range(2):
            logs += [launch(count) for _ in range(launches)]
            figures = {name: [getattr(log, f"{name}_us") for log in logs] for name in ("median", "first", "load")}
            result.budgets = [judge_figures(name, values, limits.get(name)) for name, values in figures.items()]
            if overall(result.budgets) is not Verdict.INCONCLUSIVE:
                break
    if "p99" in limits:
        result.budgets.insert(
            1, Budget("p99", limits["p99"], Verdict.NOT_JUDGED, note="benchmark_model gives no samples")
        )
    result.thermal = sitting.thermal
    result.details.append(
        f"{counted(len(logs), 'launch')} of {count} inferences after {_TOOL_WARMUP} of warm-up, whose steadiness "
        "the tool does not show"
    )
