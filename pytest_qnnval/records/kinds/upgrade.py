"""The result of comparing two SDK releases."""

from collections.abc import Sequence
from typing import Self

from ...wording import counted, some
from ..divergences import Divergence, at_step, explain, name_of, overview
from ..result import BinaryFacts, Change, RecordPair, Result
from .comparison import Comparison


class Upgrade(Result, kw_only=True, tag="upgrade"):
    """What a new SDK changes in a model's tensors, and whether its runtime or its compiler does that."""

    from_sdk: str | None
    to_sdk: str | None
    runtime: Comparison | None = None
    """The old binary, on the old runtime against the new one."""
    compiler: Comparison | None = None
    """The old binary against the new one, on the new runtime."""
    total: Comparison | None = None
    """Old on old against new on new."""
    parting_step: int | None = None
    """For a loop that each side also ran freely, the first step whose outputs differ."""

    @property
    def baselines(self) -> list[BinaryFacts]:
        return self.total.baselines if self.total is not None else []

    def describe(self, title: str, covered: str, judged: Sequence[Divergence], waiver: Sequence[str]) -> None:
        """`waiver` is the text of one that would accept what is not waived yet."""
        total, runtime, compiler = self.total, self.runtime, self.compiler
        assert total is not None
        assert runtime is not None
        shares = {"runtime": runtime, "compiler": compiler}
        self.details = [
            f"runtime (old binary, old against new runtime): {runtime.summary}",
            "compiler (old against new binary, new runtime): "
            + ("not rebuilt" if compiler is None else compiler.summary),
        ]
        for side, only_in in (("old", "baseline"), ("new", "candidate")):
            if names := [d.layer for d in total.divergences if d.pair == "layers" and d.only_in == only_in]:
                self.details.append(f"layers only in the {side} build: {some(names, 10)}")
        if not judged:
            self.summary = f"{title}: unchanged, {covered}"
            return
        culprits = " and the ".join(name for name, share in shares.items() if share is not None and not share)
        self.summary = f"{title}: changed by the {culprits}, starting at {name_of(judged[0])}{at_step(judged[0].step)}"
        if unwaived := [d for d in judged if not d.waiver]:
            first = [] if unwaived[0] is judged[0] else [f"the first that no waiver accepts is {name_of(unwaived[0])}"]
            self.details += [*first, *explain(unwaived[0]), *overview(changes_in(total))]
            self.details += [f"tensor: {path}" for path in total.files]
            self.details += waiver
        else:
            self.summary += "; all of it is waived"
        self.details.insert(2, f"covered: {covered}")

    def diff(self, old: Self, records: RecordPair) -> Change:
        if old.total is None or self.total is None:
            return Change.not_comparable("one of the runs compared nothing", is_loss=False)
        return records.tensors(old.total, self.total)


def changes_in(comparison: Comparison) -> list[Divergence]:
    """A compiler is free to add or drop an intermediate tensor, so those are listed and not judged."""
    return [d for d in comparison.divergences if not (d.pair == "layers" and d.only_in)]


def share_of(changed: Sequence[Divergence]) -> str:
    if not changed:
        return "no change"
    layers, outputs = (sum(d.pair == pair for d in changed) for pair in ("layers", "outputs"))
    size = f", by up to {found.extent} there" if (found := changed[0].difference) else ""
    return f"changes {counted(layers, 'layer')} and {counted(outputs, 'output')}, from {changed[0].layer!r} on{size}"
