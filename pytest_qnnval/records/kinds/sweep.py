"""The result of a sweep."""

from typing import Any, Literal, Self

import msgspec

from ...artifacts.manifest import Estimate
from ...errors import Verdict
from ...wording import some
from ..result import BinaryFacts, Caption, Change, Judgement, RecordPair, Result
from .comparison import Comparison

_USABLE = ("bit-accurate", "same as baseline")


class Point(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One build of a sweep."""

    p: int
    status: Literal["baseline", "bit-accurate", "same as baseline", "differs", "does not build", "does not run"]
    note: str = ""
    sha256: str | None = None
    estimate: Estimate | None = None
    launch_medians_us: list[float] = []
    median_ms: float | None = None
    gain: float | None = None
    pareto: bool = False
    over_limit: bool = False
    resumed: bool = False

    @property
    def is_ranked(self) -> bool:
        return self.status in ("baseline", "bit-accurate")


class Sweep(Result, kw_only=True, tag="sweep"):
    """Every P point of a model, checked against the baseline and ranked. `best` is the one to use."""

    source: Literal["measured", "estimated"]
    max_ddr_mb: float | None = None
    points: list[Point] = []
    best: int | None = None
    """None if the baseline should be kept."""
    ties: list[int] = []
    htp_config: dict[str, Any] | None = None
    accuracy: Comparison | None = None
    """One passed comparison, whose hashes are those of every bit-accurate point."""
    best_binary: BinaryFacts | None = None

    @property
    def judgements(self) -> list[Judgement]:
        """Each point has a comparison of its own, whatever the sweep's verdict."""
        verdicts = {"bit-accurate": Verdict.PASS, "differs": Verdict.FAIL, "does not run": Verdict.FAIL}
        found = []
        for point in self.points:
            if self.best_binary and point.sha256 == self.best_binary.sha256:
                found.append(Judgement(self.best_binary, verdicts[point.status]))
            elif self.binary and point.sha256 and point.status in verdicts:
                binary = msgspec.structs.replace(self.binary, sha256=point.sha256, p=point.p, twins=(), files=())
                found.append(Judgement(binary, verdicts[point.status], is_chosen=False))
        return found

    @property
    def baselines(self) -> list[BinaryFacts]:
        return [self.binary] if self.binary else []

    def describe(self, caption: Caption, conclusion: str) -> None:
        measured = "emulator time" if caption.is_emulated else "measurement"
        basis = "the compiler's estimates" if self.source == "estimated" else measured
        accurate = sum(point.status == "bit-accurate" for point in self.points)
        covered = f" ({self.accuracy.coverage}{caption.graphs})" if self.accuracy else ""
        self.summary = (
            f"{self.subject} {caption.place}: {accurate} of {len(self.points) - 1} P points are "
            f"bit-accurate{covered}; ranked by {basis}, {conclusion}"
        )
        self.details = _table(self)
        self.warnings += [f"P={point.p} {point.status}: {point.note}" for point in self.points if point.note]

    def diff(self, old: Self, records: RecordPair) -> Change:
        if old.accuracy and self.accuracy:
            change = records.tensors(old.accuracy, self.accuracy)
        else:
            change = Change.not_comparable("one of the sweeps found no bit-accurate point")
        now = {point.p: point.status for point in self.points}
        lost = [
            f"P={x.p} {now.get(x.p, 'is no longer tried')}"
            for x in old.points
            if x.status in _USABLE and now.get(x.p) not in _USABLE
        ]
        if lost and change.verdict is not Verdict.ERROR:
            change.verdict, change.summary = Verdict.FAIL, f"{some(lost, 16)}; {change.summary}"
        if old.best != self.best:
            change.details.append(f"the best point was P={old.best or 0} and is P={self.best or 0}")
        return change


def _table(result: Sweep) -> list[str]:
    def figure(value: float | None, pattern: str) -> str:
        return "" if value is None else format(value, pattern)

    rows = [["P", "accuracy", "est. cycles", "range", "est. ms", "median ms", "gain", "DDR MB", "notes"]]
    for point in result.points:
        estimate = point.estimate or Estimate()
        flags = {
            "best": point.p == result.best,
            "tie": len(result.ties) > 1 and point.p in result.ties,
            "Pareto": point.pareto,
            "over the DDR limit": point.over_limit,
            "resumed": point.resumed,
        }
        rows.append(
            [
                str(point.p),
                point.status,
                figure(estimate.cycles, ","),
                f"{estimate.cycles_lower:,}-{estimate.cycles_upper:,}" if estimate.cycles_upper else "",
                figure(estimate.us / 1e3 if estimate.us is not None else None, ".3f"),
                figure(point.median_ms, ".3f"),
                figure(point.gain, "+.1%"),
                figure(estimate.ddr_mb, ".2f"),
                ", ".join(flag for flag, is_set in flags.items() if is_set),
            ]
        )
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    aligned = [
        [cell.ljust(width) if column[0] in ("accuracy", "notes") else cell.rjust(width) for cell in column]
        for column, width in ((column, max(map(len, column))) for column in columns)
    ]
    return ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]
