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
"""The slowdown that a diff allows. It is wider than the relative check's, since two records are not timed in turns."""
_TITLES = {"first": "first inference", "load": "load time", "ddr": "estimated DDR traffic"}


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """One reading of the device's thermal sensors.

    Attributes:
        before_launch: How many launches had been made by then.
        celsius: The temperature of each of the NPU's thermal zones, in degrees Celsius.
        android_status: Android's thermal status, which is above 0 while it throttles. None if it gave none.
    """

    before_launch: int
    celsius: dict[str, float] = {}
    android_status: int | None = None


class Latency(Hashed, kw_only=True, tag="latency"):
    """A binary's latency, measured or estimated. `qnn.assert_latency` and `qnn.measure` return it.

    Like every result, it is true only if it passed, and has the `verdict`, `summary` and other attributes of `Result`.
    `median_ms` and `p99_ms` give the two main figures.

    Attributes:
        source: "measured" if the binary was timed, and "estimated" if the figures are the compiler's. An estimated
            time can fail a budget, and never passes one.
        timer: "execute" for the time of the whole call, or "accelerator" for the part that is spent on the HTP.
        budgets: Each statistic with its `observed` value, its `lower` and `upper` bounds, its `limit` and its
            `verdict`. Those named "median", "p99", "first" and "load" are in milliseconds, and "ddr" is in MB.
        launches: Each launch, with its samples in microseconds. It is empty unless it was timed launch by launch.
        soak_s: For how many seconds the binary ran before it was timed.
        background: The load that ran beside it, as a command or as words that name a binary. None if there was none.
        background_sha256: The hash of a background binary, or None if there was none.
        background_inferences: How many inferences a background binary made beside the timed launches, or None if
            none ran. The result does not vouch for that binary.
        thermal: The readings of the device's thermal sensors, if it has any.
        costliest_ops: The cycles of the few costliest ops, from a launch that was profiled apart. There is such a
            launch with `ops=True`, and when the median or the p99 fails.
        node_ms: The milliseconds of each node of the source model, slowest first, from that same launch. It is empty
            on the emulator.
        is_queued: Whether each launch was a job of its own, on any one of several like boards.

    Example:
        ::

            def test_latency(qnn):
                result = qnn.assert_latency(qnn.build(model, p=13), median_ms=4, p99_ms=8)
                if result.source == "measured":
                    print(result.median_ms, result.p99_ms)
    """

    source: Literal["measured", "estimated"]
    timer: str = "execute"
    budgets: list[Budget] = []
    launches: list[Series] = []
    soak_s: float = 0
    background: str | None = None
    background_sha256: str | None = None
    background_inferences: int | None = None
    thermal: list[Reading] = []
    costliest_ops: dict[str, int] = {}
    node_ms: dict[str, float] = {}
    is_queued: bool = False

    def _observed(self, name: str) -> float | None:
        if self.source != "measured":
            return None
        return next((budget.observed for budget in self.budgets if budget.name == name), None)

    @property
    def median_ms(self) -> float | None:
        """The median time of a steady inference, in milliseconds. None if it was not measured."""
        return self._observed("median")

    @property
    def p99_ms(self) -> float | None:
        """The 99th percentile of the steady inferences' times, in milliseconds. None if it was not measured."""
        return self._observed("p99")

    @property
    def passed_something(self) -> bool:
        """Whether any budget passed."""
        return any(budget.verdict is Verdict.PASS for budget in self.budgets)

    @property
    def ran_binary(self) -> bool:
        """Whether the binary was timed, and not only estimated."""
        return self.source == "measured"

    @property
    def limits(self) -> object:
        """The limit of each budget, by name."""
        return {budget.name: budget.limit for budget in self.budgets}

    def repeats(self, failure: Self) -> bool:
        """Whether it passes every budget that an earlier `failure` failed, with the same timer and no less load."""
        failed = {budget.name for budget in failure.budgets if budget.verdict is Verdict.FAIL}
        passed = {budget.name for budget in self.budgets if budget.verdict is Verdict.PASS}
        is_as_hard = (
            self.soak_s >= failure.soak_s
            and failure.background in (None, self.background)
            and failure.background_sha256 in (None, self.background_sha256)
        )
        return super().repeats(failure) and failed <= passed and is_as_hard and self.timer == failure.timer

    def unlike(self, other: "Latency") -> str | None:
        """Why this measurement cannot be compared with a later one, or None if it can."""
        later = other._conditions()
        for name, was in self._conditions().items():
            if was != later[name]:
                return f"the {name} was {was!r} and is {later[name]!r}"
        return None

    def _conditions(self) -> dict[str, object]:
        return {
            "source": self.source,
            "timer": self.timer,
            "runner": self.setup.runner if self.setup else None,
            "perf profile": self.setup.perf_profile if self.setup else None,
            "soak": self.soak_s,
            "background": self.background,
        }

    def describe(self, caption: Caption, why_no_estimate: str) -> None:
        """Write `summary`, `details` and `warnings`. The check calls this.

        Args:
            caption: The words for the binary and the device.
            why_no_estimate: What to say in place of the compiler's estimate, if there is none.
        """
        is_estimate = self.source == "estimated"
        estimate = _estimate_line(self.binary.estimate if self.binary else None) or why_no_estimate
        deciding = [budget for budget in self.budgets if budget.limit is not None and budget.verdict is self.verdict]
        leading = deciding or self.budgets[:2]
        headline = "; ".join(_line(budget, is_estimate) for budget in leading) or estimate
        self.summary = f"{caption.label} {caption.place}{caption.graphs}: {headline}"
        self.details[:0] = [_line(budget, is_estimate) for budget in self.budgets if budget not in leading]
        if not is_estimate:
            self._describe_measurement(caption)
        elif leading:
            self.details.append(estimate)
            if self.verdict is Verdict.NOT_JUDGED:
                self.summary += "; an estimate never passes a budget, so measure on hardware"

    def _describe_measurement(self, caption: Caption) -> None:
        if caption.is_emulated:
            self.summary += "; this is emulator time, not device time"
        if self.is_queued:
            self.summary += "; each launch was a job, and jobs may run on different boards"
        self._describe_conditions()
        if self.launches:
            self._describe_launches(caption.label)
        self._describe_heat()
        self._warn_if_unsteady()

    def _describe_conditions(self) -> None:
        regime = f"sustained after a soak of {self.soak_s:g} s" if self.soak_s else "burst"
        conditions = f"{regime}; timer: {self.timer}"
        if self.background:
            conditions += f"; background: {self.background}"
        if self.background_inferences is not None:
            conditions += f", which made {counted(self.background_inferences, 'inference')} meanwhile"
        self.details.append(conditions)

    def _describe_launches(self, label: str) -> None:
        launches = self.launches
        steady = sum(len(launch.steady_us) for launch in launches)
        warmups = [launch.warmup for launch in launches]
        self.details.append(
            f"{counted(len(launches), 'launch')}, {steady:,} steady samples after {sum(warmups):,} of warm-up "
            f"({warmup_share(launches):.0%} dropped, at most {max(warmups):,} a launch)"
        )
        self.warnings += warmup_warnings(launches, label)
        medians = [launch.median_us / 1e3 for launch in launches]
        has_p99_budget = any(budget.name == "p99" and budget.limit for budget in self.budgets)
        if has_p99_budget and max(medians) > 1.1 * min(medians):
            spread = f"{min(medians):.4g} to {max(medians):.4g} ms"
            self.details.append(f"launch medians run from {spread}, so the p99 bounds are nominal")

    def _describe_heat(self) -> None:
        degrees = [max(reading.celsius.values()) for reading in self.thermal if reading.celsius]
        if degrees:
            self.details.append(f"NPU at {degrees[0]:g} C first, {degrees[-1]:g} C last and {max(degrees):g} C at most")
        status = max((reading.android_status or 0 for reading in self.thermal), default=0)
        if status:
            self.warnings.append(f"Android reported throttling, with a thermal status of up to {status}.")

    def _warn_if_unsteady(self) -> None:
        unsteady = [launch for launch in self.launches if launch.unsteady]
        if not unsteady:
            return
        counts = Counter(launch.unsteady for launch in unsteady)
        kinds = ", ".join(f"{kind} in {count}" for kind, count in counts.items())
        slowest = max(launch.slowest_us for launch in unsteady) / 1e3
        self.warnings.append(
            f"Not steady: {kinds} of {len(self.launches)} launches. The slowest stretch took {slowest:.4g} ms."
        )

    def figures(self) -> dict[str, object]:
        """`median_ms` and `p99_ms`, for JUnit."""
        return {"median_ms": self.median_ms, "p99_ms": self.p99_ms}

    def diff(self, old: Self, records: RecordPair) -> Change:
        """How the median and the output tensors have changed since `old`."""
        timing = self._timing_since(old, records.is_emulated)
        if not (old.hashes or self.hashes):
            return timing
        change = tensors_of_timed(old, self, records)
        # What was not judged gives way to what was.
        change.verdict = worst(each.verdict for each in (change, timing) if each.verdict is not Verdict.NOT_JUDGED)
        change.summary = f"{timing.summary}; {change.summary}"
        change.slowdown, change.lower, change.upper = timing.slowdown, timing.lower, timing.upper
        return change

    def _estimated_cycles(self) -> int | None:
        return self.binary.estimate.cycles if self.binary and self.binary.estimate else None

    def _timing_since(self, old: Self, is_emulated: bool) -> Change:
        reason = old.unlike(self)
        if reason:
            return Change.refused(reason)
        change = Change(verdict=Verdict.NOT_JUDGED, summary="there is no estimate to compare")
        if not (old.launches and self.launches):
            before, after = old._estimated_cycles(), self._estimated_cycles()
            if before and after:
                change.summary = f"estimated cycles went from {before:,} to {after:,} ({after / before - 1:+.1%})"
            return change
        was = bounds([launch.median_us for launch in old.launches], 0.5)
        now = bounds([launch.median_us for launch in self.launches], 0.5)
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
    """The diff of two timing results' output tensors, which not every runner gives."""
    if old.hashes and not new.hashes:
        return Change.not_comparable("this run's runner gave timings only")
    return records.tensors(old, new)


def _line(budget: Budget, is_estimate: bool) -> str:
    """One budget in words, such as "median 3.1 ms (3 to 3.2), budget 4 ms: pass"."""
    unit = "MB" if budget.name == "ddr" else "ms"
    text = _TITLES.get(budget.name, budget.name)

    def shown(number: float) -> str:
        return beside(number, ".4g", budget.limit)

    if budget.observed is not None:
        if is_estimate and unit == "ms":  # the title of DDR traffic says so already
            text += " estimated at"
        text += f" {shown(budget.observed)} {unit}"
    if budget.lower is not None:
        upper = shown(budget.upper) if budget.upper else "unbounded"
        text += f" ({shown(budget.lower)} to {upper})"
    if budget.limit is not None:
        text += f", budget {budget.limit:.15g} {unit}: {budget.verdict.label.lower()}"
    return f"{text}; {budget.note}" if budget.note else text


def _estimate_line(estimate: Estimate | None) -> str | None:
    if not (estimate and estimate.cycles):
        return None
    time = f"{estimate.us / 1e3:.4g} ms" if estimate.us is not None else "no time (that needs SDK 2.50)"
    return f"the compiler estimates {estimate.cycles:,} cycles, {time} and {estimate.ddr_mb or 0:.4g} MB of DDR traffic"
