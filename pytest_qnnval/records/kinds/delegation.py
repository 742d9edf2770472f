"""The result of asking how much of a model the HTP takes."""

from collections.abc import Sequence
from typing import Self

from ...errors import Verdict
from ...wording import counted, some
from ..result import Change, Hashed, Judgement, RecordPair

_LISTED_ISLANDS = 20


class Delegation(Hashed, kw_only=True, tag="delegation"):
    """How much of a model the HTP takes. `qnn.assert_delegated` returns it.

    Like every result, it is true only if it passed, and has the `verdict`, `summary` and other attributes of `Result`.

    Attributes:
        islands: How many connected parts of the model run on the HTP.
        max_islands: How many were allowed. With 1, no node may be left on the CPU.
        delegated: How many nodes the HTP takes.
        nodes: How many nodes the model has.
        on_cpu: The name and op type of each node that is left on the CPU.

    Example:
        ::

            def test_only_the_resize_falls_back(qnn):
                result = qnn.assert_delegated(model, max_islands=2)
                assert {op for name, op in result.on_cpu} <= {"Resize"}
    """

    islands: int
    max_islands: int = 1
    delegated: int
    nodes: int
    on_cpu: list[tuple[str, str]] = []

    @property
    def judgements(self) -> list[Judgement]:
        """Its verdict on the binary, if one ran. An ONNX model is partitioned before any binary is made of it."""
        return super().judgements if self.setup else []

    def describe(self, place: str | None, island_ends: Sequence[tuple[int, str]], refusals: Sequence[str] = ()) -> None:
        """Write `summary` and `details`. The check calls this.

        Args:
            place: Words that name the device, or None if no device was asked.
            island_ends: Each island's number of nodes, and its last node.
            refusals: Lines that say why nodes were left on the CPU.
        """
        self.details = []
        for number, (size, last) in enumerate(island_ends[:_LISTED_ISLANDS], 1):
            self.details.append(f"island {number}: {counted(size, 'node')}, up to {last}")
        self.details += refusals
        if not self:
            self.details.append("next: replace these ops, move them out of the model, or raise max_islands")
        found = f"{counted(self.islands, 'island')}, {self.delegated:,} of {counted(self.nodes, 'node')} delegated"
        if place:
            found += f" {place}"
        if self.on_cpu:
            left = [f"{op} ({name})" for name, op in self.on_cpu]
            found += f", on the CPU: {some(left, 10)}"
        wanted = "full delegation" if self.max_islands == 1 else f"at most {self.max_islands} islands"
        self.summary = f"{self.subject}: {found}; asked for {wanted}"

    def diff(self, old: Self, records: RecordPair) -> Change:
        """How the partition has changed since `old`, which only informs, and the outputs if the model was run."""
        partition = f"{old._share} before, {self._share} now"
        if not self.hashes:
            return Change(verdict=Verdict.PASS, summary=partition)
        change = records.tensors(old, self)
        change.summary = f"{partition}; {change.summary}"
        return change

    @property
    def _share(self) -> str:
        return f"{self.delegated:,} of {self.nodes:,} nodes in {counted(self.islands, 'island')}"
