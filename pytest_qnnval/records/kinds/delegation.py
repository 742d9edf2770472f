"""The result of asking how much of a model the HTP takes."""

from collections.abc import Sequence
from typing import Self

from ...errors import Verdict
from ...wording import counted, some
from ..result import Change, Hashed, Judgement, RecordPair


class Delegation(Hashed, kw_only=True, tag="delegation"):
    """How many nodes the HTP takes, in how many connected parts (islands), and which are left `on_cpu`."""

    islands: int
    max_islands: int = 1
    delegated: int
    nodes: int
    on_cpu: list[tuple[str, str]] = []

    @property
    def judgements(self) -> list[Judgement]:
        """An ONNX model is partitioned before any binary is made of it."""
        return super().judgements if self.setup else []

    def describe(self, place: str | None, island_ends: Sequence[tuple[int, str]], refusals: Sequence[str] = ()) -> None:
        """`place` is None if no device was asked, and `island_ends` are each island's size and last node."""
        self.details = [
            f"island {number}: {counted(size, 'node')}, up to {last}"
            for number, (size, last) in enumerate(island_ends[:20], 1)
        ]
        self.details += refusals
        if not self:
            self.details.append("next: replace these ops, move them out of the model, or raise max_islands")
        left = f", on the CPU: {some((f'{kind} ({name})' for name, kind in self.on_cpu), 10)}" if self.on_cpu else ""
        wanted = "full delegation" if self.max_islands == 1 else f"at most {self.max_islands} islands"
        self.summary = (
            f"{self.subject}: {counted(self.islands, 'island')}, {self.delegated:,} of {counted(self.nodes, 'node')} "
            f"delegated{f' {place}' if place else ''}{left}; asked for {wanted}"
        )

    def diff(self, old: Self, records: RecordPair) -> Change:
        before, now = (
            f"{side.delegated:,} of {side.nodes:,} nodes in {counted(side.islands, 'island')}" for side in (old, self)
        )
        return Change(verdict=Verdict.PASS, summary=f"{before} before, {now} now")
