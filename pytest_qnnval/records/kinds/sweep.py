"""The result of a sweep."""

from typing import Any, Literal, Self

import msgspec

from ...artifacts.manifest import Estimate
from ...artifacts.sizes import Sizes
from ...config.p_points import P_WITH_OWN_CLOCK
from ...errors import Verdict
from ...wording import some
from ..result import BinaryFacts, Caption, Change, Judgement, RecordPair, Result
from .comparison import Comparison

_USABLE = ("bit-accurate", "same as baseline", "not checked", "duplicate")


class Point(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One build of a sweep."""

    p: int
    status: Literal[
        "baseline",
        "bit-accurate",
        "same as baseline",
        "differs",
        "does not build",
        "does not run",
        "not checked",
        "duplicate",
    ]
    vtcm_mb: int | None = None
    o: int | None = None
    hvx_threads: int | None = None
    """These three are set if the sweep searched them."""
    size_bytes: int | None = None
    sizes: Sizes | None = None
    same_as: int | None = None
    """For a duplicate, the place in `points` of the first with these bytes."""
    note: str = ""
    sha256: str | None = None
    estimate: Estimate | None = None
    launch_medians_us: list[float] = []
    median_ms: float | None = None
    gain: float | None = None
    pareto: bool = False
    over_limit: bool = False
    """Whether it is over the limit on DDR traffic or on memory. A memory that is not stated counts as over."""
    resumed: bool = False

    @property
    def is_ranked(self) -> bool:
        return self.status in ("baseline", "bit-accurate")

    @property
    def options(self) -> str:
        """Those beside P, in words."""
        words = (self.vtcm_mb, "VTCM {} MB"), (self.o, "O={}"), (self.hvx_threads, "HVX threads {}")
        return ", ".join(template.format(value) for value, template in words if value is not None)

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [f"P={self.p}", self.options]))

    def facts(self, baseline: BinaryFacts) -> BinaryFacts:
        """As far as they are known. Its file is not kept."""
        assert self.sha256
        return msgspec.structs.replace(
            baseline,
            sha256=self.sha256,
            p=self.p,
            o=self.o or baseline.o,
            vtcm_mb=self.vtcm_mb or baseline.vtcm_mb,
            hvx_threads=self.hvx_threads or baseline.hvx_threads,
            estimate=self.estimate,
            sizes=self.sizes,
            twins=(),
            files=(),
            file_hashes={},
        )


class Sweep(Result, kw_only=True, tag="sweep"):
    """A model's builds, checked against the baseline and ranked. `best_point` is the one to use."""

    source: Literal["measured", "estimated"]
    max_ddr_mb: float | None = None
    max_memory_mb: float | None = None
    points: list[Point] = []
    best: int | None = None
    """The P of the winner, or None if there is none."""
    ties: list[int] = []
    htp_config: dict[str, Any] | None = None
    accuracy: Comparison | None = None
    """One passed comparison, whose hashes are those of every bit-accurate point."""
    best_binary: BinaryFacts | None = None
    searched: list[str] = []
    """The options that were searched beside P. Only the finalists of such a sweep are checked."""
    winner: int | None = None
    shortlist: list[int] = []
    """On estimates, the builds that are worth a board's time, best first."""
    lean: int | None = None
    """The build with the least VTCM that is no slower than the baseline. These three are places in `points`."""

    @property
    def first_format(self) -> int:
        return 2 if self.searched else 1

    @property
    def limit_words(self) -> str:
        if self.max_memory_mb is None:
            return "the DDR limit"
        return "a limit" if self.max_ddr_mb else "the memory limit"

    @property
    def best_point(self) -> Point | None:
        if self.winner is not None:
            return self.points[self.winner]
        return next((point for point in self.points if self.best and point.p == self.best), None)

    @property
    def has_mismatch(self) -> bool:
        return True  # it fails a point for nothing else

    @property
    def ran_binary(self) -> bool:
        return True  # it judges only the points that it has run

    @property
    def judgements(self) -> list[Judgement]:
        """Each point has a comparison of its own, whatever the sweep's verdict."""
        verdicts = {"bit-accurate": Verdict.PASS, "differs": Verdict.FAIL, "does not run": Verdict.FAIL}
        found = []
        for point in self.points:
            verdict = verdicts.get(point.status)
            if verdict is None:
                continue
            if verdict is Verdict.PASS and (point.over_limit or self.is_refusal):
                verdict = Verdict.NOT_JUDGED
            if self.best_binary and point is self.best_point:
                found.append(Judgement(self.best_binary, verdict))
            elif self.binary and point.sha256:
                found.append(Judgement(point.facts(self.binary), verdict, is_chosen=False))
        return found

    @property
    def baselines(self) -> list[BinaryFacts]:
        return [self.binary] if self.binary else []

    def describe(self, caption: Caption, conclusion: str) -> None:
        measured = "emulator time" if caption.is_emulated else "measurement"
        basis = "the compiler's estimates" if self.source == "estimated" else measured
        accurate = sum(point.status == "bit-accurate" for point in self.points)
        covered = f" ({self.accuracy.coverage}{caption.graphs})" if self.accuracy else ""
        tally = f"{accurate} of {len(self.points) - 1} P points"
        if self.searched:
            checked = accurate + sum(point.status == "differs" for point in self.points)
            tally = f"{len(self.points)} builds, and {accurate} of the {checked} that were checked"
        self.summary = (
            f"{self.subject} {caption.place}: {tally} are bit-accurate{covered}; ranked by {basis}, {conclusion}"
        )
        self.details = _table(self)
        self.warnings += [f"{point.label} {point.status}: {point.note}" for point in self.points if point.note]

    def diff(self, old: Self, records: RecordPair) -> Change:
        if old.accuracy and self.accuracy:
            change = records.tensors(old.accuracy, self.accuracy)
        else:
            change = Change.not_comparable("one of the sweeps found no bit-accurate point")
        now = {point.label: point.status for point in self.points}
        lost = [
            f"{x.label} {now.get(x.label, 'is no longer tried')}"
            for x in old.points
            if x.status in _USABLE and now.get(x.label) not in _USABLE
        ]
        if lost and change.verdict is not Verdict.ERROR:
            change.verdict, change.summary = Verdict.FAIL, f"{some(lost, 16)}; {change.summary}"
        was, best = ((side.best_point or Point(p=0, status="baseline")).label for side in (old, self))
        if was != best:
            change.details.append(f"the best point was {was} and is {best}")
        return change


def _table(result: Sweep) -> list[str]:
    def figure(value: float | None, pattern: str) -> str:
        return "" if value is None else format(value, pattern)

    figures = ["est. cycles", "range", "est. ms", "median ms", "gain", "DDR MB", "size KB", "stated memory MB"]
    rows = [["P", "VTCM MB", "O", "HVX", "accuracy", *figures, "notes"]]
    for place, point in enumerate(result.points):
        estimate = point.estimate or Estimate()
        has_time = point.p != P_WITH_OWN_CLOCK
        flags = {
            "best": point is result.best_point,
            "least VTCM": place == result.lean,
            f"as {result.points[point.same_as or 0].label}": point.same_as is not None,
            "tie": len(result.ties) > 1 and point.p in result.ties,
            "Pareto": point.pareto,
            f"over {result.limit_words}": point.over_limit,
            "resumed": point.resumed,
        }
        rows.append(
            [
                str(point.p),
                *(figure(option, "d") for option in (point.vtcm_mb, point.o, point.hvx_threads)),
                point.status,
                figure(estimate.cycles, ","),
                f"{estimate.cycles_lower:,}-{estimate.cycles_upper:,}" if estimate.cycles_upper else "",
                figure(estimate.us / 1e3 if has_time and estimate.us is not None else None, ".3f"),
                figure(point.median_ms, ".3f"),
                figure(point.gain, "+.1%"),
                figure(estimate.ddr_mb, ".2f"),
                figure(point.size_bytes and point.size_bytes / 1e3, ",.0f"),
                figure(point.sizes.memory_mb if point.sizes else None, ",.3f"),
                ", ".join(flag for flag, is_set in flags.items() if is_set),
            ]
        )
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    aligned = [
        [cell.ljust(width) if column[0] in ("accuracy", "notes") else cell.rjust(width) for cell in column]
        for column, width in ((column, max(map(len, column))) for column in columns)
    ]
    return ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]
