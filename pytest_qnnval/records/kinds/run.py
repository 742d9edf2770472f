"""The result of `qnn.run`."""

from typing import Self

from ...errors import Verdict
from ...wording import counted
from ..result import Caption, Change, Hashed, Judgement, RecordPair


class Run(Hashed, kw_only=True, tag="run"):
    """A binary that was run for its outputs. It asserts nothing."""

    asserted: bool = False

    @property
    def judgements(self) -> list[Judgement]:
        """The binary, as not judged."""
        return [Judgement(self.binary, Verdict.NOT_JUDGED)] if self.binary else []

    def describe(self, caption: Caption) -> None:
        """Write `summary`."""
        assert self.setup
        covered = f"{self.setup.inputs_text}, {counted(len(self.hashes['outputs']), 'output')}"
        self.summary = f"{caption.label} ran: {covered}{caption.graphs}, {caption.place}"

    def diff(self, old: Self, records: RecordPair) -> Change:
        """The output tensors that have changed since `old`."""
        return records.tensors(old, self)
