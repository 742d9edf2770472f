"""The words of a latency result."""

from collections import Counter
from collections.abc import Sequence

from ..artifacts.builds import Build
from ..errors import Verdict
from ..latency.steady import Series
from ..latency.verdicts import Budget
from ..records.results import Latency
from ..wording import counted
from .context import Context
from .hollow import graph_coverage

_TITLES = {"first": "first inference", "load": "load time", "ddr": "estimated DDR traffic"}
_NOTABLE_LONG_WARMUP = 0.2


def why_no_estimate(build: Build) -> str:
    return (
        "the compiler gave no such estimate for this SoC and SDK" if build.manifest else "no manifest holds an estimate"
    )


def warmup_share(launches: Sequence[Series]) -> float:
    return sum(launch.warmup for launch in launches) / sum(len(launch.samples_us) for launch in launches)


def warmup_warnings(launches: Sequence[Series], label: str) -> list[str]:
    total = sum(len(launch.samples_us) for launch in launches)
    if sum(launch.long_warmup for launch in launches) <= _NOTABLE_LONG_WARMUP * total:
        return []
    slowest = max(sample for launch in launches for sample in launch.untrimmed_us[: launch.long_warmup]) / 1e3
    return [
        f"Long warm-up: {warmup_share(launches):.0%} of the samples of {label} were dropped. Past the cold start, the "
        f"slowest of them took {slowest:.4g} ms."
    ]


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
        return why_no_estimate(build)
    time = f"{estimate.us / 1e3:.4g} ms" if estimate.us is not None else "no time (that needs SDK 2.50)"
    return f"the compiler estimates {estimate.cycles:,} cycles, {time} and {estimate.ddr_mb or 0:.4g} MB of DDR traffic"


def _conditions(result: Latency, label: str) -> None:
    launches = result.launches
    regime = f"sustained after a soak of {result.soak_s:g} s" if result.soak_s else "burst"
    result.details.append(
        f"{regime}; timer: {result.timer}" + (f"; background: {result.background}" if result.background else "")
    )
    if medians := [launch.median_us / 1e3 for launch in launches]:
        kept, dropped = sum(len(launch.steady_us) for launch in launches), sum(launch.warmup for launch in launches)
        result.details.append(
            f"{counted(len(launches), 'launch')}, {kept:,} steady samples after {dropped:,} of warm-up "
            f"({warmup_share(launches):.0%} dropped, at most {max(launch.warmup for launch in launches):,} a launch)"
        )
        result.warnings += warmup_warnings(launches, label)
        if max(medians) > 1.1 * min(medians) and any(b.name == "p99" and b.limit for b in result.budgets):
            spread = f"{min(medians):.4g} to {max(medians):.4g} ms"
            result.details.append(f"launch medians run from {spread}, so the p99 bounds are nominal")
    if degrees := [max(reading.celsius.values()) for reading in result.thermal if reading.celsius]:
        result.details.append(f"NPU at {degrees[0]:g} C first, {degrees[-1]:g} C last and {max(degrees):g} C at most")
    if status := max((reading.android_status or 0 for reading in result.thermal), default=0):
        result.warnings.append(f"Android reported throttling, with a thermal status of up to {status}.")
    if unsteady := Counter(launch.unsteady for launch in launches if launch.unsteady):
        kinds = ", ".join(f"{kind} in {count}" for kind, count in unsteady.items())
        slowest = max(launch.slowest_us for launch in launches if launch.unsteady) / 1e3
        result.warnings.append(
            f"Not steady: {kinds} of {len(launches)} launches. The slowest stretch took {slowest:.4g} ms."
        )


def describe(context: Context, build: Build, result: Latency) -> None:
    is_estimate = result.source == "estimated"
    limited = [budget for budget in result.budgets if budget.limit is not None]
    leading = [budget for budget in limited if budget.verdict is result.verdict] or result.budgets[:2]
    headline = "; ".join(_line(budget, is_estimate) for budget in leading) or _estimate_line(build)
    result.summary = f"{build.shipped.label} {context.place}{graph_coverage(context, build)}: {headline}"
    result.details[:0] = [_line(budget, is_estimate) for budget in result.budgets if budget not in leading]
    if not is_estimate:
        result.summary += "; this is emulator time, not device time" if context.target.facts.emulated else ""
        _conditions(result, build.shipped.label)
    elif leading:
        result.details.append(_estimate_line(build))
        if result.verdict is Verdict.NOT_JUDGED:
            result.summary += "; an estimate never passes a budget, so measure on hardware"
