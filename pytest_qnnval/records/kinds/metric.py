"""The result of `qnn.assert_metric`."""

from typing import Self

from ...errors import Verdict
from ...wording import beside, counted, some
from ..result import BinaryFacts, Change, Judgement, RecordPair, Result


class Metric(Result, kw_only=True, tag="metric"):
    """A number that the test worked out, such as top-1 accuracy, against its limits. `qnn.assert_metric` returns it.

    Like every result, it is true only if it passed, and has the `verdict`, `summary` and other attributes of `Result`.

    Attributes:
        name: The name that the test gave it.
        value: The number, in the test's own unit. None if the test gave NaN or infinity, which fails.
        at_least: The lowest value that passes on this device, or None for no such limit.
        at_most: The highest value that passes on this device, or None for no such limit.
        binaries: The binaries that it is about. `binary` is set too if there is just one.
        is_settled: Whether it is sure to be about all of them. Older records list every binary that the test had run.

    Example:
        ::

            def test_top_1(qnn):
                outputs = qnn.run(qnn.build(model), inputs=images, dequantize=True)
                hits = [output["logits"].argmax() == label for output, label in zip(outputs, labels)]
                result = qnn.assert_metric("top-1", sum(hits) / len(hits), at_least=0.95)
                print(result.value)
    """

    name: str
    value: float | None
    at_least: float | None = None
    at_most: float | None = None
    binaries: list[BinaryFacts] = []
    is_settled: bool = False

    @property
    def first_format(self) -> int:
        """2, the first record format that has metrics."""
        return 2

    @property
    def subject(self) -> str:
        """The metric's name, which pairs it with one in another record."""
        return self.name

    @property
    def judgements(self) -> list[Judgement]:
        """Its verdict on each of `binaries`. Unless it `is_settled`, it judges them only if they are one file."""
        files = {binary.files[:1] or binary.sha256 for binary in self.binaries}
        is_about_all = self.is_settled or len(files) == 1
        verdict = self.verdict_on_bytes if is_about_all else Verdict.NOT_JUDGED
        return [Judgement(binary, verdict) for binary in self.binaries]

    @property
    def title(self) -> str:
        """The check in a few words, such as "metric top-1"."""
        return f"metric {self.name}"

    @property
    def limits(self) -> object:
        """`at_least` and `at_most`."""
        return self.at_least, self.at_most

    def repeats(self, failure: Self) -> bool:
        """Whether it has the inputs of an earlier `failure`, and a limit wherever that had one."""
        has_lost_floor = failure.at_least is not None and self.at_least is None
        has_lost_ceiling = failure.at_most is not None and self.at_most is None
        return super().repeats(failure) and not (has_lost_floor or has_lost_ceiling)

    @property
    def _value_text(self) -> str:
        if self.value is None:
            return "not a finite number"
        return beside(self.value, ".6g", self.at_least, self.at_most)

    def describe(self, place: str, run_count: int) -> None:
        """Write `summary`, with `place` as the words for the device. The check calls this."""
        assert self.setup
        limits = {"at least": self.at_least, "at most": self.at_most}
        asked = " and ".join(f"{word} {limit:.15g}" for word, limit in limits.items() if limit is not None)
        demand = f"asked for {asked}" if asked else "with no limit for this device"
        labels = some(dict.fromkeys(each.label for each in self.binaries))
        covered = f"{self.setup.inputs_text} in {counted(run_count, 'run')}"
        self.summary = f"{self.name} is {self._value_text}, {demand}: {labels}, {covered}, {place}"

    def figures(self) -> dict[str, object]:
        """The value as "metric_NAME", for JUnit."""
        return {f"metric_{self.name}": self.value}

    def diff(self, old: Self, records: RecordPair) -> Change:
        """How the value has moved since `old`.

        This only informs: a metric is held to its limits, and the tensors behind it to the old record's.
        """
        if old.setup and self.setup and old.setup.inputs_digest != self.setup.inputs_digest:
            return Change.not_comparable("it was worked out from other random data", is_loss=False)
        if old.value == self.value:
            return Change(verdict=Verdict.PASS, summary=f"unchanged at {self._value_text}")
        return Change(verdict=Verdict.PASS, summary=f"went from {old._value_text} to {self._value_text}")
