"""The result of `qnn.assert_footprint`."""

from typing import Self

from ...artifacts.sizes import Sizes
from ...errors import Verdict, worst
from ...wording import beside, some
from ..result import BinaryFacts, Change, Judgement, RecordPair, Result


class Footprint(Result, kw_only=True, tag="footprint"):
    """A binary's file size and the memory that it says it needs. `qnn.assert_footprint` returns it.

    Nothing is run or measured, and an MB is a million bytes. Like every result, it is true only if it passed, and has
    the `verdict`, `summary` and other attributes of `Result`.

    Attributes:
        sizes: The whole file's size and the parts of its memory, in bytes. `file_mb` and `memory_mb` give the totals.
        max_file_mb: The budget for the file in MB, or None if there is none.
        max_memory_mb: The budget for the memory in MB, or None if there is none.
        binaries: One binary for each context of the file.

    Example:
        ::

            def test_it_fits(qnn):
                result = qnn.assert_footprint(qnn.build(model), max_file_mb=20, max_memory_mb=64)
                print(result.file_mb, result.memory_mb, result.sizes.weights)
    """

    sizes: Sizes
    max_file_mb: float | None = None
    max_memory_mb: float | None = None
    binaries: list[BinaryFacts] = []

    @property
    def file_mb(self) -> float | None:
        """The size of the file and of those that it names, in MB."""
        return self.sizes.file_mb

    @property
    def memory_mb(self) -> float | None:
        """The memory that the binary says it needs, in MB. None unless it states all the parts."""
        return self.sizes.memory_mb

    @property
    def first_format(self) -> int:
        """3, the first record format that has footprints."""
        return 3

    @property
    def judgements(self) -> list[Judgement]:
        """Its verdict on each context of the file."""
        return [Judgement(binary, self.verdict_on_bytes) for binary in self.binaries]

    @property
    def limits(self) -> object:
        """`max_file_mb` and `max_memory_mb`."""
        return self.max_file_mb, self.max_memory_mb

    def repeats(self, failure: Self) -> bool:
        """Whether it has a budget wherever an earlier `failure` had one."""
        has_lost_file_budget = failure.max_file_mb is not None and self.max_file_mb is None
        has_lost_memory_budget = failure.max_memory_mb is not None and self.max_memory_mb is None
        return not (has_lost_file_budget or has_lost_memory_budget)

    def _verdict_on_file(self, limit: float) -> Verdict:
        assert self.file_mb is not None
        return Verdict.PASS if self.file_mb <= limit else Verdict.FAIL

    def _verdict_on_memory(self, limit: float) -> Verdict:
        if self.sizes.stated_mb > limit:
            return Verdict.FAIL
        return Verdict.NOT_JUDGED if self.sizes.unknown else Verdict.PASS

    def describe(self, label: str) -> None:
        """Judge the sizes, and write `verdict`, `summary` and `details`. The check calls this."""
        assert self.file_mb is not None
        file = f"file {beside(self.file_mb, '.4g', self.max_file_mb)} MB"
        memory = f"memory {beside(self.sizes.stated_mb, '.4g', self.max_memory_mb)} MB as stated by the binary"
        if self.sizes.unknown:
            memory = f"memory unknown, since the binary does not state its {some(self.sizes.unknown, 4)}"
        verdicts = []
        if self.max_file_mb is not None:
            verdicts.append(self._verdict_on_file(self.max_file_mb))
            file += f", budget {self.max_file_mb:.15g} MB: {verdicts[-1].label.lower()}"
        if self.max_memory_mb is not None:
            verdicts.append(self._verdict_on_memory(self.max_memory_mb))
            memory += f", budget {self.max_memory_mb:.15g} MB: {verdicts[-1].label.lower()}"
        self.verdict = worst(verdicts)
        self.summary = f"{label}: {file}; {memory}"
        self.details = [str(self.sizes)]
        if self.verdict is Verdict.FAIL:
            self.details.append("next: P changes these sizes, so try qnnval sweep with --max-memory-mb")

    def figures(self) -> dict[str, object]:
        """`file_mb` and `memory_mb`, for JUnit."""
        return {"file_mb": self.file_mb, "memory_mb": self.memory_mb}

    def diff(self, old: Self, records: RecordPair) -> Change:
        """How the sizes have changed since `old`. A footprint is held to its budgets, so this only informs."""
        return Change(verdict=Verdict.PASS, summary=size_change(old.sizes, self.sizes) or "its sizes are unchanged")


def size_change(old: Sizes | None, new: Sizes | None) -> str | None:
    """Words for the change in each size that both sides know, or None if none has changed."""
    if old is None or new is None:
        return None
    changes = []
    for name, before, after in (("file", old.file_mb, new.file_mb), ("stated memory", old.memory_mb, new.memory_mb)):
        if before and after and before != after:
            changes.append(f"the {name} went from {before:.4g} to {after:.4g} MB ({after / before - 1:+.1%})")
    return "; ".join(changes) or None
