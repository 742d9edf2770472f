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
_VERDICTS = {"bit-accurate": Verdict.PASS, "differs": Verdict.FAIL, "does not run": Verdict.FAIL}
_LEFT_ALIGNED = ("accuracy", "notes")


class Point(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One build of a sweep.

    Attributes:
        p: Its P point, with 0 for none.
        status: What came of it. That is "baseline", "bit-accurate", "same as baseline", "differs", "does not build"
            or "does not run". A sweep of more than P also has "not checked" and "duplicate".
        vtcm_mb: Its VTCM in MB, or None if the sweep did not search that.
        o: Its optimization level, or None likewise.
        hvx_threads: Its number of HVX threads, or None likewise.
        size_bytes: The size of its file, or None if there is no file.
        sizes: That size and the memory that it states, in bytes, or None likewise.
        same_as: For a duplicate, the index in `Sweep.points` of the first build with these bytes. Otherwise None.
        note: Why it failed or cannot win. It is empty if there is nothing to say.
        sha256: The hash of its binary, or None if it was not built.
        estimate: The compiler's estimate of its cycles, time and DDR traffic, or None if there is none.
        launch_medians_us: The median of each of its timed launches, in microseconds.
        median_ms: Its median time in the screening rounds, in milliseconds. None if it was not timed.
        gain: The fraction of the baseline's time that it saves, from fresh launches. None unless it was timed again
            after the screening.
        pareto: Whether no other ranked build beats it in time or DDR traffic without losing in the other.
        over_limit: Whether it is over the limit on DDR traffic or on memory. A memory that is not stated counts as
            over.
        resumed: Whether its status was taken from an interrupted run of the same sweep.
    """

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
    size_bytes: int | None = None
    sizes: Sizes | None = None
    same_as: int | None = None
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
        """Whether it takes part in the ranking, as the baseline and the bit-accurate builds do."""
        return self.status in ("baseline", "bit-accurate")

    @property
    def options(self) -> str:
        """Its options beside P in words, such as "VTCM 4 MB, O=3". It is empty in a sweep of P alone."""
        words = []
        if self.vtcm_mb is not None:
            words.append(f"VTCM {self.vtcm_mb} MB")
        if self.o is not None:
            words.append(f"O={self.o}")
        if self.hvx_threads is not None:
            words.append(f"HVX threads {self.hvx_threads}")
        return ", ".join(words)

    @property
    def label(self) -> str:
        """Its P and other options in words, such as "P=6, VTCM 4 MB"."""
        return f"P={self.p}, {self.options}" if self.options else f"P={self.p}"

    def facts(self, baseline: BinaryFacts) -> BinaryFacts:
        """The facts of its binary, filled in from the baseline's. They name no file, since that is not kept."""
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
    """A model's builds, checked against the baseline and ranked. `qnn.sweep` returns it.

    `best_point` is the build to use. Like every result, it is true only if it passed, and has the `verdict`, `summary`
    and other attributes of `Result`. Its `binary` is the baseline, and its `details` hold the table of builds.

    Attributes:
        source: "measured" if the builds are ranked by their times, and "estimated" if by the compiler's cycles.
        max_ddr_mb: The limit on a winner's estimated DDR traffic in MB, or None if there is none.
        max_memory_mb: The limit on a winner's stated memory in MB, or None if there is none.
        points: Every build, with the baseline first.
        best: The P of the winner, or None if there is no winner.
        ties: In a sweep of P alone on estimates, the P points whose ranges overlap the fastest's, that one included.
        htp_config: The HTP config that builds the winner, or None if there is no winner.
        accuracy: One passed comparison, whose hashes are those of every bit-accurate point. None if none passed.
        best_binary: The winner's binary, or None if there is no winner.
        searched: The options that were searched beside P. Only the finalists of such a sweep are checked.
        winner: The index in `points` of the winner, or None if there is no winner.
        shortlist: On estimates, the indices in `points` of the builds that are worth a board's time, best first.
        lean: In a search of VTCM, the index in `points` of the build with the least VTCM that is no slower than the
            baseline. None if there is no such build.

    Example:
        ::

            def test_best_p(qnn):
                result = qnn.sweep(model, p=[6, 13, 15])
                for point in result.points:
                    print(point.label, point.status, point.median_ms)
                if result.best_point is not None:
                    qnn.assert_bit_accurate(qnn.build(model, p=result.best_point.p))
    """

    source: Literal["measured", "estimated"]
    max_ddr_mb: float | None = None
    max_memory_mb: float | None = None
    points: list[Point] = []
    best: int | None = None
    ties: list[int] = []
    htp_config: dict[str, Any] | None = None
    accuracy: Comparison | None = None
    best_binary: BinaryFacts | None = None
    searched: list[str] = []
    winner: int | None = None
    shortlist: list[int] = []
    lean: int | None = None

    @property
    def first_format(self) -> int:
        """The oldest record format that can hold it, which is 2 for a sweep of more than P."""
        return 2 if self.searched else 1

    @property
    def limit_words(self) -> str:
        """Words for the limit that a build can be over, such as "the DDR limit"."""
        if self.max_memory_mb is None:
            return "the DDR limit"
        return "a limit" if self.max_ddr_mb else "the memory limit"

    @property
    def best_point(self) -> Point | None:
        """The build to use. None if no build is shown to beat the baseline, or if none can be chosen."""
        if self.winner is not None:
            return self.points[self.winner]
        if not self.best:
            return None
        return next((point for point in self.points if point.p == self.best), None)  # older records have only `best`

    @property
    def has_mismatch(self) -> bool:
        """True, since it fails a point only for not doing as the baseline does."""
        return True

    @property
    def ran_binary(self) -> bool:
        """True, since it judges only the points that it has run."""
        return True

    @property
    def judgements(self) -> list[Judgement]:
        """A verdict on each point that was checked. That comes from its own comparison, not from the sweep's."""
        found = []
        for point in self.points:
            verdict = _VERDICTS.get(point.status)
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
        """The baseline, which is the sweep's own `binary`, in a list."""
        return [self.binary] if self.binary else []

    def describe(self, caption: Caption, conclusion: str) -> None:
        """Write `summary`, which ends in `conclusion`, the table in `details`, and `warnings`. The check calls this."""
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
        """The tensors that have changed since `old`. It also fails if a point that was usable then is not now."""
        if old.accuracy and self.accuracy:
            change = records.tensors(old.accuracy, self.accuracy)
        else:
            change = Change.not_comparable("one of the sweeps found no bit-accurate point")
        statuses = {point.label: point.status for point in self.points}
        lost = []
        for point in old.points:
            now = statuses.get(point.label, "is no longer tried")
            if point.status in _USABLE and now not in _USABLE:
                lost.append(f"{point.label} {now}")
        if lost and change.verdict is not Verdict.ERROR:
            change.verdict = Verdict.FAIL
            change.summary = f"{some(lost, 16)}; {change.summary}"
        if old._best_label != self._best_label:
            change.details.append(f"the best point was {old._best_label} and is {self._best_label}")
        return change

    @property
    def _best_label(self) -> str:
        return self.best_point.label if self.best_point else "P=0"


def _table(result: Sweep) -> list[str]:
    """The builds as aligned lines under a line of headings. An empty column is left out."""
    columns: dict[str, list[str]] = {}
    for index, point in enumerate(result.points):
        for heading, cell in _row(point, _notes(result, index)).items():
            columns.setdefault(heading, []).append(cell)
    aligned = [_aligned(heading, cells) for heading, cells in columns.items() if any(cells)]
    return ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]


def _aligned(heading: str, cells: list[str]) -> list[str]:
    column = [heading, *cells]
    width = max(map(len, column))
    pad = str.ljust if heading in _LEFT_ALIGNED else str.rjust
    return [pad(cell, width) for cell in column]


def _row(point: Point, notes: str) -> dict[str, str]:
    """A build's cells, by their headings."""
    estimate = point.estimate or Estimate()
    cycle_range = f"{estimate.cycles_lower:,}-{estimate.cycles_upper:,}" if estimate.cycles_upper else ""
    estimated_us = None if point.p == P_WITH_OWN_CLOCK else estimate.us
    memory_mb = point.sizes.memory_mb if point.sizes else None
    return {
        "P": str(point.p),
        "VTCM MB": _cell(point.vtcm_mb, "d"),
        "O": _cell(point.o, "d"),
        "HVX": _cell(point.hvx_threads, "d"),
        "accuracy": point.status,
        "est. cycles": _cell(estimate.cycles, ","),
        "range": cycle_range,
        "est. ms": _cell(_in_thousands(estimated_us), ".3f"),
        "median ms": _cell(point.median_ms, ".3f"),
        "gain": _cell(point.gain, "+.1%"),
        "DDR MB": _cell(estimate.ddr_mb, ".2f"),
        "size KB": _cell(_in_thousands(point.size_bytes), ",.0f"),
        "stated memory MB": _cell(memory_mb, ",.3f"),
        "notes": notes,
    }


def _cell(value: float | None, style: str) -> str:
    return "" if value is None else format(value, style)


def _in_thousands(value: float | None) -> float | None:
    return None if value is None else value / 1e3


def _notes(result: Sweep, index: int) -> str:
    point = result.points[index]
    original = result.points[point.same_as or 0]
    notes = {
        "best": point is result.best_point,
        "least VTCM": index == result.lean,
        f"as {original.label}": point.same_as is not None,
        "tie": len(result.ties) > 1 and point.p in result.ties,
        "Pareto": point.pareto,
        f"over {result.limit_words}": point.over_limit,
        "resumed": point.resumed,
    }
    return ", ".join(note for note, applies in notes.items() if applies)
