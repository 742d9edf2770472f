"""The result of a latency check."""

from collections import Counter
from typing import Literal, Self

import msgspec

from ...artifacts.manifest import Estimate
from ...errors import Verdict, worst
from ...latency.bounds import bounds
from ...latency.steady import Series
from ...latency.verdicts import Budget
from ...wording import beside, counted
from ..result import Caption, Change, Hashed, RecordPair
from ..warmup_text import warmup_share, warmup_warnings

SLOWDOWN_MARGIN = 0.10
"""For a diff. It is wider than that of the relative check, because two records are not measured in turns."""
_TITLES = {"first": "first inference", "load": "load time", "ddr": "estimated DDR traffic"}


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the device's thermal sensors showed."""

    before_launch: int
    celsius: dict[str, float] = {}
    android_status: int | None = None


class Latency(Hashed, kw_only=True, tag="latency"):
    """A binary's latency, measured or estimated. `budgets` holds each statistic with its bounds and its verdict."""

    source: Literal["measured", "estimated"]
    timer: str = "execute"
    budgets: list[Budget] = []
    launches: list[Series] = []
    soak_s: float = 0
    background: str | None = None
    """A command, or words that name a binary."""
    background_sha256: str | None = None
    background_inferences: int | None = None
    """How many a background binary made beside the timed launches. The result does not vouch for that binary."""
    thermal: list[Reading] = []
    costliest_ops: dict[str, int] = {}
    node_ms: dict[str, float] = {}
    """The time by node of the source model, slowest first, from a launch that was profiled apart."""
    is_queued: bool = False
    """Whether each launch was a job of its own, on any one of several like boards."""

    def _observed(self, name: str) -> float | None:
        measured = self.budgets if self.source == "measured" else []
        return next((budget.observed for budget in measured if budget.name == name), None)

    @property
    def median_ms(self) -> float | None:
        return self._observed("median")

    @property
    def p99_ms(self) -> float | None:
        return self._observed("p99")

    @property
    def passed_something(self) -> bool:
        return any(budget.verdict is Verdict.PASS for budget in self.budgets)

    @property
    def ran_binary(self) -> bool:
        return self.source == "measured"

    @property
    def limits(self) -> object:
        return {budget.name: budget.limit for budget in self.budgets}

    def repeats(self, failure: Self) -> bool:
        failed = {budget.name for budget in failure.budgets if budget.verdict is Verdict.FAIL}
        passed = {budget.name for budget in self.budgets if budget.verdict is Verdict.PASS}
        is_as_hard = self.soak_s >= failure.soak_s and failure.background in (None, self.background)
        is_as_hard = is_as_hard and failure.background_sha256 in (None, self.background_sha256)
        return super().repeats(failure) and failed <= passed and is_as_hard and self.timer == failure.timer

    def unlike(self, other: "Latency") -> str | None:
        """Why two measurements cannot be compared, if so."""

        def conditions(result: Latency) -> dict[str, object]:
            setup = result.setup
            return {
                "source": result.source,
                "timer": result.timer,
                "runner": setup and setup.runner,
                "perf profile": setup and setup.perf_profile,
                "soak": result.soak_s,
                "background": result.background,
            }

        mine, theirs = conditions(self), conditions(other)
        return next(
            (f"the {key} was {mine[key]!r} and is {theirs[key]!r}" for key in mine if mine[key] != theirs[key]), None
        )

    def describe(self, caption: Caption, why_no_estimate: str) -> None:
        is_estimate = self.source == "estimated"
        estimate = _estimate_line(self.binary.estimate if self.binary else None) or why_no_estimate
        limited = [budget for budget in self.budgets if budget.limit is not None]
        leading = [budget for budget in limited if budget.verdict is self.verdict] or self.budgets[:2]
        headline = "; ".join(_line(budget, is_estimate) for budget in leading) or estimate
        self.summary = f"{caption.label} {caption.place}{caption.graphs}: {headline}"
        self.details[:0] = [_line(budget, is_estimate) for budget in self.budgets if budget not in leading]
        if not is_estimate:
            self.summary += "; this is emulator time, not device time" if caption.is_emulated else ""
            self.summary += "; each launch was a job, and jobs may run on different boards" if self.is_queued else ""
            self._describe_conditions(caption.label)
        elif leading:
            self.details.append(estimate)
            if self.verdict is Verdict.NOT_JUDGED:
                self.summary += "; an estimate never passes a budget, so measure on hardware"

    def _describe_conditions(self, label: str) -> None:
        launches = self.launches
        regime = f"sustained after a soak of {self.soak_s:g} s" if self.soak_s else "burst"
        conditions = f"{regime}; timer: {self.timer}"
        if self.background:
            conditions += f"; background: {self.background}"
        if self.background_inferences is not None:
            conditions += f", which made {counted(self.background_inferences, 'inference')} meanwhile"
        self.details.append(conditions)
        if medians := [launch.median_us / 1e3 for launch in launches]:
            kept, dropped = sum(len(launch.steady_us) for launch in launches), sum(launch.warmup for launch in launches)
            self.details.append(
                f"{counted(len(launches), 'launch')}, {kept:,} steady samples after {dropped:,} of warm-up "
                f"({warmup_share(launches):.0%} dropped, at most {max(launch.warmup for launch in launches):,} a "
                "launch)"
            )
            self.warnings += warmup_warnings(launches, label)
            if max(medians) > 1.1 * min(medians) and any(b.name == "p99" and b.limit for b in self.budgets):
                spread = f"{min(medians):.4g} to {max(medians):.4g} ms"
                self.details.append(f"launch medians run from {spread}, so the p99 bounds are nominal")
        if degrees := [max(reading.celsius.values()) for reading in self.thermal if reading.celsius]:
            self.details.append(f"NPU at {degrees[0]:g} C first, {degrees[-1]:g} C last and {max(degrees):g} C at most")
        if status := max((reading.android_status or 0 for reading in self.thermal), default=0):
            self.warnings.append(f"Android reported throttling, with a thermal status of up to {status}.")
        if unsteady := Counter(launch.unsteady for launch in launches if launch.unsteady):
            kinds = ", ".join(f"{kind} in {count}" for kind, count in unsteady.items())
            slowest = max(launch.slowest_us for launch in launches if launch.unsteady) / 1e3
            self.warnings.append(
                f"Not steady: {kinds} of {len(launches)} launches. The slowest stretch took {slowest:.4g} ms."
            )

    def figures(self) -> dict[str, object]:
        return {"median_ms": self.median_ms, "p99_ms": self.p99_ms}

    def diff(self, old: Self, records: RecordPair) -> Change:
        timing = self._timing_since(old, records.is_emulated)
        if not (old.hashes or self.hashes):
            return timing
        change = tensors_of_timed(old, self, records)
        # What was not judged gives way to what was.
        change.verdict = worst(each.verdict for each in (change, timing) if each.verdict is not Verdict.NOT_JUDGED)
        change.summary = f"{timing.summary}; {change.summary}"
        change.slowdown, change.lower, change.upper = timing.slowdown, timing.lower, timing.upper
        return change

    def _timing_since(self, old: Self, is_emulated: bool) -> Change:
        if reason := old.unlike(self):
            return Change.refused(reason)
        change = Change(verdict=Verdict.NOT_JUDGED, summary="there is no estimate to compare")
        if not (old.launches and self.launches):
            before, after = (
                side.binary.estimate.cycles if side.binary and side.binary.estimate else None for side in (old, self)
            )
            if before and after:
                change.summary = f"estimated cycles went from {before:,} to {after:,} ({after / before - 1:+.1%})"
            return change
        was, now = (bounds([launch.median_us for launch in side.launches], 0.5) for side in (old, self))
        change.slowdown = now.estimate / was.estimate - 1
        change.summary = (
            f"the median went from {was.estimate / 1e3:.4g} to {now.estimate / 1e3:.4g} ms, {change.slowdown:+.1%}"
        )
        if now.lower and now.upper and was.lower and was.upper:
            change.lower, change.upper = now.lower / was.upper - 1, now.upper / was.lower - 1
            change.summary += f" ({change.lower:+.1%} to {change.upper:+.1%})"
            change.verdict = Verdict.FAIL if change.lower > SLOWDOWN_MARGIN else Verdict.PASS
        if is_emulated:
            change.verdict = Verdict.NOT_JUDGED
            change.summary += "; emulator time from two runs says more about the host than about the model"
        return change


def tensors_of_timed(old: Hashed, new: Hashed, records: RecordPair) -> Change:
    if old.hashes and not new.hashes:
        return Change.not_comparable("this run's runner gave timings only")
    return records.tensors(old, new)


def _line(budget: Budget, is_estimate: bool) -> str:
    unit = "MB" if budget.name == "ddr" else "ms"
    text = _TITLES.get(budget.name, budget.name)

    def shown(number: float) -> str:
        return beside(number, ".4g", budget.limit)

    if budget.observed is not None:
        text += f" {'estimated at ' if is_estimate and unit == 'ms' else ''}{shown(budget.observed)} {unit}"
    if budget.lower is not None:
        text += f" ({shown(budget.lower)} to {shown(budget.upper) if budget.upper else 'unbounded'})"
    if budget.limit is not None:
        text += f", budget {budget.limit:.15g} {unit}: {budget.verdict.label.lower()}"
    return f"{text}; {budget.note}" if budget.note else text


def _estimate_line(estimate: Estimate | None) -> str | None:
    if not (estimate and estimate.cycles):
        return None
    time = f"{estimate.us / 1e3:.4g} ms" if estimate.us is not None else "no time (that needs SDK 2.50)"
    return f"the compiler estimates {estimate.cycles:,} cycles, {time} and {estimate.ddr_mb or 0:.4g} MB of DDR traffic"
