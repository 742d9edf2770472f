"""The result of timing a candidate against its baseline."""

from typing import Self

from ...errors import Verdict
from ...latency.bounds import Bounds
from ...latency.steady import Series
from ..result import BinaryFacts, Caption, Change, Hashed, RecordPair
from ..warmup_text import warmup_share, warmup_warnings
from .latency import tensors_of_timed


class Relative(Hashed, kw_only=True, tag="not_slower"):
    """How much slower a candidate is than its baseline, measured in turns. `qnn.assert_not_slower` returns it.

    Like every result, it is true only if it passed, and has the `verdict`, `summary` and other attributes of `Result`.

    Attributes:
        baseline: The binary that the candidate was compared with. None if the candidate is pinned to P=0, and so is
            the baseline itself.
        margin: The slowdown that was allowed, as a fraction of the baseline's time. 0.05 is 5%.
        slowdown: The slowdown that was measured, as such a fraction. It is negative for a faster candidate, and None
            if nothing was timed, as on a device whose latency is estimated.
        lower: The lower confidence bound of `slowdown`, or None likewise.
        upper: The upper confidence bound of `slowdown`, or None likewise. A pass needs it within `margin`.
        launches: Each launch of the candidate, with its samples in microseconds.
        baseline_launches: The same for the baseline.
        grown_ms: For a failure on hardware, the milliseconds gained by the nodes that gained most, from launches that
            were profiled apart.

    Example:
        ::

            def test_p13_is_not_slower(qnn):
                result = qnn.assert_not_slower(qnn.build(model, p=13), margin=0.02)
                if result.slowdown is not None:
                    print(f"{result.slowdown:+.1%} against the build without P")
    """

    baseline: BinaryFacts | None = None
    margin: float
    slowdown: float | None = None
    lower: float | None = None
    upper: float | None = None
    launches: list[Series] = []
    baseline_launches: list[Series] = []
    grown_ms: dict[str, float] = {}

    @property
    def baselines(self) -> list[BinaryFacts]:
        """`baseline` in a list, if there is one."""
        return [self.baseline] if self.baseline else []

    @property
    def ran_binary(self) -> bool:
        """Whether the candidate was timed, and not only estimated."""
        return bool(self.launches)

    @property
    def limits(self) -> object:
        """The margin and the baseline's hash."""
        baseline = self.baseline.sha256 if self.baseline else None
        return self.margin, baseline

    def headline(self, caption: Caption, baseline: str, figures: str) -> None:
        """Write `summary` from the baseline's label and the slowdown in words. The check calls this."""
        place = caption.place + caption.graphs
        self.summary = f"{caption.label} against {baseline} {place}: {figures}, margin {self.margin:.1%}"

    def describe_turns(self, caption: Caption, baseline: str, samples: int, untrimmed: Bounds) -> None:
        """Write `summary`, `details` and `warnings` for launches that were timed. The check calls this.

        Args:
            caption: The words for the candidate and the device.
            baseline: The baseline's label.
            samples: The number of inferences in each launch.
            untrimmed: The slowdown with long warm-ups counted.
        """
        assert self.upper is not None
        clock = " of emulator time" if caption.is_emulated else ""
        self.headline(caption, baseline, f"{self.slowdown:+.1%}{clock} ({self.lower:+.1%} to {self.upper:+.1%})")
        self.details += [
            f"{len(self.launches)} rounds in turns, {samples} inferences a launch",
            f"dropped as warm-up: {warmup_share(self.launches):.0%} of the candidate's samples and "
            f"{warmup_share(self.baseline_launches):.0%} of the baseline's",
        ]
        self.warnings += warmup_warnings(self.launches, caption.label)
        if self.verdict is Verdict.INCONCLUSIVE and self.upper <= self.margin:
            self.details.append(
                f"with long warm-ups counted, the slowdown may be {untrimmed.upper:+.1%}: find what slows the start of "
                "a launch, plan more samples in each, or raise the margin"
            )
        elif self.verdict is Verdict.INCONCLUSIVE:
            enough = max(self.upper, untrimmed.upper or 0)
            self.details.append(
                f"a margin of {enough:.1%} would pass; more launches or a quieter device would narrow this"
            )

    def figures(self) -> dict[str, object]:
        """The slowdown, for JUnit."""
        return {"slowdown": self.slowdown}

    def diff(self, old: Self, records: RecordPair) -> Change:
        """The output tensors that have changed since `old`. The slowdowns are not compared."""
        return tensors_of_timed(old, self, records)
