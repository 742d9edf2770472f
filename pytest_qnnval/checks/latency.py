"""Is a binary within its latency budgets?"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..artifacts.builds import Build
from ..config.per_device import for_device
from ..errors import LaunchError, UsageError, Verdict, counted
from ..latency.plan import read_plan, require_enough_for_p99
from ..latency.verdicts import Budget, measure_in_looks, overall
from ..records.results import Latency
from .blame import blame
from .context import Context, facts_of, setup_of
from .outputs import baseline_program
from .sitting import Sitting, check_timer

_ARGUMENTS = {"median": "median_ms", "p99": "p99_ms", "first": "first_ms", "load": "load_ms", "ddr": "max_ddr_mb"}
_TITLES = {"first": "first inference", "load": "load time", "ddr": "estimated DDR traffic"}


def positive(context: Context, value: Any, what: str) -> float | None:
    value = for_device(value, context.target.config, what)
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf
    ):
        raise UsageError(f"{what} must be a positive number, not {value!r}.")
    return None if value is None else float(value)


@dataclass(frozen=True)
class Timing:
    """The arguments of a latency check, as the user gave them."""

    inputs: Any = None
    median_ms: Any = None
    p99_ms: Any = None
    first_ms: Any = None
    load_ms: Any = None
    max_ddr_mb: Any = None
    timer: str = "execute"
    soak_s: float = 0
    background: str | None = None
    plan: Mapping[str, Any] | None = None

    @property
    def has_budget(self) -> bool:
        return any(getattr(self, argument) is not None for argument in _ARGUMENTS.values())


def check_latency(context: Context, binary: Any, timing: Timing) -> Latency:
    given = {name: positive(context, getattr(timing, argument), argument) for name, argument in _ARGUMENTS.items()}
    limits = {name: limit for name, limit in given.items() if limit is not None}
    timer, inputs, wanted = check_timer(timing.timer), timing.inputs, read_plan(timing.plan)
    build = context.load(binary)
    samples, executor = context.samples(inputs, build, default="random"), context.executor()
    executor.check(build.shipped)
    result = Latency(verdict=Verdict.NOT_JUDGED, summary="", source="estimated", timer=timer, binary=facts_of(build))
    if context.is_estimated or limits.keys() == {"ddr"}:
        result.budgets = [
            _estimated(build, name, limits.get(name)) for name in _ARGUMENTS if name in limits.keys() - {"ddr"}
        ]
    else:
        sitting = Sitting(context, samples, timer, wanted)
        try:
            if "p99" in limits and wanted.launches and wanted.samples:
                require_enough_for_p99(wanted.launches, wanted.samples, "Plan more of either.")
            count = sitting.fit(build.shipped)
            if "p99" in limits:
                require_enough_for_p99(count, sitting.samples_per_launch, sitting.advice())
            result.launches, result.budgets = measure_in_looks(
                lambda earlier: sitting.launch(build.shipped, earlier), count, limits
            )
        except LaunchError as error:
            raise blame(error, executor, lambda: baseline_program(context, build), samples) from None
        result.source = "measured"
    if "ddr" in limits:
        result.budgets.append(_traffic(build, limits["ddr"]))
    result.verdict, result.setup = overall(result.budgets), setup_of(executor, samples)
    _describe(context, build, result)
    return result


def _estimated(build: Build, name: str, limit: float | None) -> Budget:
    """An estimate never passes a budget. It fails one that even its lower figure exceeds."""
    estimate = build.notes.estimate
    if name == "load" or not (estimate and estimate.us is not None and estimate.us_lower is not None):
        return Budget(name, limit, Verdict.NOT_JUDGED)
    verdict = Verdict.FAIL if limit and estimate.us_lower / 1e3 > limit else Verdict.NOT_JUDGED
    return Budget(
        name, limit, verdict, estimate.us / 1e3, estimate.us_lower / 1e3, (estimate.us_upper or estimate.us) / 1e3
    )


def _traffic(build: Build, limit: float) -> Budget:
    traffic = build.notes.estimate.ddr_mb if build.notes.estimate else None
    if traffic is None:
        return Budget("ddr", limit, Verdict.NOT_JUDGED, note=_no_estimate(build))
    return Budget("ddr", limit, Verdict.PASS if traffic <= limit else Verdict.FAIL, traffic)


def _no_estimate(build: Build) -> str:
    return (
        "the compiler gave no such estimate for this SoC and SDK" if build.manifest else "no manifest holds an estimate"
    )


def _line(budget: Budget, is_estimate: bool) -> str:
    unit = "MB" if budget.name == "ddr" else "ms"
    text = _TITLES.get(budget.name, budget.name)
    if budget.observed is not None:
        text += f" {'estimated at ' if is_estimate and unit == 'ms' else ''}{budget.observed:.4g} {unit}"
    if budget.lower is not None:
        text += f" ({budget.lower:.4g} to {f'{budget.upper:.4g}' if budget.upper else 'unbounded'})"
    if budget.limit is not None:
        text += f", budget {budget.limit:g} {unit}: {budget.verdict.label.lower()}"
    return f"{text}; {budget.note}" if budget.note else text


def _estimate_line(build: Build) -> str:
    estimate = build.notes.estimate
    if not (estimate and estimate.cycles):
        return _no_estimate(build)
    time = f"{estimate.us / 1e3:.4g} ms" if estimate.us is not None else "no time (that needs SDK 2.50)"
    return f"the compiler estimates {estimate.cycles:,} cycles, {time} and {estimate.ddr_mb or 0:.4g} MB of DDR traffic"


def _describe(context: Context, build: Build, result: Latency) -> None:
    is_estimate = result.source == "estimated"
    limited = [budget for budget in result.budgets if budget.limit is not None]
    leading: Sequence[Budget] = [b for b in limited if b.verdict is result.verdict] or result.budgets[:2]
    headline = "; ".join(_line(budget, is_estimate) for budget in leading) or _estimate_line(build)
    label = "" if is_estimate or not context.target.facts.emulated else "; this is emulator time, not device time"
    result.summary = f"{build.shipped.label} {context.place}: {headline}{label}"
    result.details = [_line(budget, is_estimate) for budget in result.budgets if budget not in leading]
    if is_estimate:
        if leading:
            result.details.append(_estimate_line(build))
        if result.verdict is Verdict.NOT_JUDGED and leading:
            result.summary += "; an estimate never passes a budget, so measure on hardware"
        return
    kept = sum(len(launch.steady_us) for launch in result.launches)
    dropped = sum(launch.warmup for launch in result.launches)
    result.details.append(
        f"{counted(len(result.launches), 'launch')}, {kept:,} steady samples after {dropped:,} of warm-up, "
        f"timer: {result.timer}"
    )
