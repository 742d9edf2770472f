"""The result of `qnn.assert_metric`."""

from typing import Self

from ...errors import Verdict
from ...wording import beside, counted, some
from ..result import BinaryFacts, Change, Judgement, RecordPair, Result


class Metric(Result, kw_only=True, tag="metric"):
    """A number that the test worked out from its runs, such as top-1 accuracy, against its limits."""

    name: str
    value: float | None
    """None if the test gave NaN or infinity, which fails."""
    at_least: float | None = None
    at_most: float | None = None
    binaries: list[BinaryFacts] = []
    """Those that it is about. `binary` is set too if there is just one."""
    is_settled: bool = False
    """Whether it is sure to be about all of them. Older records list every binary that the test had run."""

    @property
    def first_format(self) -> int:
        return 2

    @property
    def subject(self) -> str:
        return self.name

    @property
    def judgements(self) -> list[Judgement]:
        files = {binary.files[:1] or binary.sha256 for binary in self.binaries}
        verdict = self.verdict_on_bytes if self.is_settled or len(files) == 1 else Verdict.NOT_JUDGED
        return [Judgement(binary, verdict) for binary in self.binaries]

    @property
    def title(self) -> str:
        return f"metric {self.name}"

    @property
    def limits(self) -> object:
        return self.at_least, self.at_most

    def repeats(self, failure: Self) -> bool:
        has_lost_floor = failure.at_least is not None and self.at_least is None
        has_lost_ceiling = failure.at_most is not None and self.at_most is None
        return super().repeats(failure) and not (has_lost_floor or has_lost_ceiling)

    @property
    def _reading(self) -> str:
        return "not a finite number" if self.value is None else beside(self.value, ".6g", self.at_least, self.at_most)

    def describe(self, place: str, run_count: int) -> None:
        assert self.setup
        limits = {"at least": self.at_least, "at most": self.at_most}
        asked = " and ".join(f"{word} {limit:.15g}" for word, limit in limits.items() if limit is not None)
        labels = some(dict.fromkeys(each.label for each in self.binaries))
        self.summary = (
            f"{self.name} is {self._reading}, {f'asked for {asked}' if asked else 'with no limit for this device'}: "
            f"{labels}, {self.setup.inputs_text} in {counted(run_count, 'run')}, {place}"
        )

    def figures(self) -> dict[str, object]:
        return {f"metric_{self.name}": self.value}

    def diff(self, old: Self, records: RecordPair) -> Change:
        """A metric is held to its limits, and the tensors behind it to the old record's, so this only informs."""
        if old.setup and self.setup and old.setup.inputs_digest != self.setup.inputs_digest:
            return Change.not_comparable("it was worked out from other random data", is_loss=False)
        moved = f"went from {old._reading} to {self._reading}"
        return Change(
            verdict=Verdict.PASS, summary=f"unchanged at {self._reading}" if old.value == self.value else moved
        )
