"""The result of comparing two SDK releases."""

from collections.abc import Sequence
from typing import Self

import msgspec

from ...config.sdk import short_version
from ...wording import counted, some
from ..divergences import Divergence, at_step, explain, name_of, overview
from ..result import BinaryFacts, Change, RecordPair, Result
from .comparison import Comparison


class ReleaseStep(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one SDK release changes since the one before it."""

    from_sdk: str | None
    to_sdk: str | None
    changed_by: tuple[str, ...] = ()
    """Either or both of "runtime" and "compiler", or nothing."""
    first_change: str | None = None
    problem: str | None = None
    """Why the two could not be compared."""

    def __str__(self) -> str:
        finding = "unchanged"
        if self.problem:
            finding = f"not compared: {self.problem}"
        elif self.changed_by:
            finding = f"its {' and its '.join(self.changed_by)}: {self.first_change}"
        return f"{short_version(self.from_sdk)} to {short_version(self.to_sdk)}: {finding}"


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
    releases: list[ReleaseStep] = []
    """With --through, each release against the one before it."""

    @property
    def baselines(self) -> list[BinaryFacts]:
        return self.total.baselines if self.total is not None else []

    def as_step(self) -> ReleaseStep:
        if self.total is None:
            return ReleaseStep(self.from_sdk, self.to_sdk, problem=self.summary)
        shares = {"runtime": self.runtime, "compiler": self.compiler}
        changed = {name: share for name, share in shares.items() if share is not None and not share}
        shown = next((share for share in (self.total, *changed.values()) if not share), None)
        return ReleaseStep(self.from_sdk, self.to_sdk, tuple(changed), None if shown is None else shown.summary)

    def take_releases(self, steps: Sequence[ReleaseStep]) -> None:
        """They explain the change, and leave the verdict to the comparison of the first release with the last."""
        self.releases = list(steps)
        first = next((step for step in steps if step.changed_by), None)
        headline = "no release changes the model"
        if first:
            culprits = " and its ".join(first.changed_by)
            headline = f"the first release that changes the model is {short_version(first.to_sdk)}, by its {culprits}"
        self.details[:0] = [headline, *(f"  {step}" for step in steps)]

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
        where = "starting at" if total.layers_compared else "starting at or before the output"
        culprits = " and the ".join(name for name, share in shares.items() if share is not None and not share)
        self.summary = f"{title}: changed by the {culprits}, {where} {name_of(judged[0])}{at_step(judged[0].step)}"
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
