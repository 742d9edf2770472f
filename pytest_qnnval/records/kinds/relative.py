"""The result of timing a candidate against its baseline."""

from typing import Self

from ...errors import Verdict
from ...latency.bounds import Bounds
from ...latency.steady import Series
from ..result import BinaryFacts, Caption, Change, Hashed, RecordPair
from ..warmup_text import warmup_share, warmup_warnings
from .latency import tensors_of_timed


class Relative(Hashed, kw_only=True, tag="not_slower"):
    """How much slower a candidate is than its baseline, measured in turns."""

    baseline: BinaryFacts | None = None
    margin: float
    slowdown: float | None = None
    """As a fraction of the baseline's time, like its two bounds and the margin."""
    lower: float | None = None
    upper: float | None = None
    launches: list[Series] = []
    baseline_launches: list[Series] = []
    grown_ms: dict[str, float] = {}
    """For a failure, the nodes that have gained most time, from launches that were profiled apart."""

    @property
    def baselines(self) -> list[BinaryFacts]:
        return [self.baseline] if self.baseline else []

    @property
    def ran_binary(self) -> bool:
        return bool(self.launches)

    @property
    def limits(self) -> object:
        return self.margin, self.baseline.sha256 if self.baseline else None

    def headline(self, caption: Caption, baseline: str, figures: str) -> None:
        place = caption.place + caption.graphs
        self.summary = f"{caption.label} against {baseline} {place}: {figures}, margin {self.margin:.1%}"

    def describe_turns(self, caption: Caption, baseline: str, samples: int, untrimmed: Bounds) -> None:
        """`untrimmed` is the slowdown with long warm-ups counted."""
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
        return {"slowdown": self.slowdown}

    def diff(self, old: Self, records: RecordPair) -> Change:
        return tensors_of_timed(old, self, records)
