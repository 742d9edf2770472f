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
    """What a new SDK changes in a model's tensors, and whether its runtime or its compiler does that.

    Attributes:
        from_sdk: The build of the old SDK, or None if that is not known.
        to_sdk: The build of the new SDK, or None if that is not known.
        runtime: The old binary, on the old runtime against the new one. None if nothing was compared.
        compiler: The old binary against the new one, on the new runtime. None if it was not rebuilt.
        total: Old on old against new on new. None if nothing was compared.
        parting_step: For a loop that each side also ran freely, the first step whose outputs differ. Otherwise None.
        releases: With `--through`, each release against the one before it.
    """

    from_sdk: str | None
    to_sdk: str | None
    runtime: Comparison | None = None
    compiler: Comparison | None = None
    total: Comparison | None = None
    parting_step: int | None = None
    releases: list[ReleaseStep] = []

    @property
    def baselines(self) -> list[BinaryFacts]:
        """The old binary in a list, if anything was compared."""
        return self.total.baselines if self.total is not None else []

    def _culprits(self) -> dict[str, Comparison]:
        """The comparisons of the runtime and of the compiler that did not pass, by those names."""
        shares = {"runtime": self.runtime, "compiler": self.compiler}
        return {name: share for name, share in shares.items() if share is not None and not share}

    def as_step(self) -> ReleaseStep:
        """This result in brief, as one step of a walk through several releases."""
        if self.total is None:
            return ReleaseStep(self.from_sdk, self.to_sdk, problem=self.summary)
        culprits = self._culprits()
        changes = [share.summary for share in (self.total, *culprits.values()) if not share]
        first_change = changes[0] if changes else None
        return ReleaseStep(self.from_sdk, self.to_sdk, changed_by=tuple(culprits), first_change=first_change)

    def take_releases(self, steps: Sequence[ReleaseStep]) -> None:
        """Put each release's step at the top of the details. The verdict stays that of the first against the last."""
        self.releases = list(steps)
        first = next((step for step in steps if step.changed_by), None)
        headline = "no release changes the model"
        if first:
            culprits = " and its ".join(first.changed_by)
            headline = f"the first release that changes the model is {short_version(first.to_sdk)}, by its {culprits}"
        self.details[:0] = [headline, *(f"  {step}" for step in steps)]

    def describe(self, title: str, covered: str, judged: Sequence[Divergence], waiver: Sequence[str]) -> None:
        """Write `summary` and `details`. `waiver` is the text of one that would accept what is not waived yet."""
        total = self.total
        assert total is not None
        assert self.runtime is not None
        compiler = "not rebuilt" if self.compiler is None else self.compiler.summary
        self.details = [
            f"runtime (old binary, old against new runtime): {self.runtime.summary}",
            f"compiler (old against new binary, new runtime): {compiler}",
        ]
        if not judged:
            self.summary = f"{title}: unchanged, {covered}"
            self.details += _one_sided_layers(total)
            return
        where = "starting at" if total.layers_compared else "starting at or before the output"
        culprits = " and the ".join(self._culprits())
        self.summary = f"{title}: changed by the {culprits}, {where} {name_of(judged[0])}{at_step(judged[0].step)}"
        self.details += [f"covered: {covered}", *_one_sided_layers(total)]
        unwaived = [divergence for divergence in judged if not divergence.waiver]
        if not unwaived:
            self.summary += "; all of it is waived"
            return
        if unwaived[0] is not judged[0]:
            self.details.append(f"the first that no waiver accepts is {name_of(unwaived[0])}")
        self.details += [*explain(unwaived[0]), *overview(changes_in(total))]
        self.details += [f"tensor: {path}" for path in total.files]
        self.details += waiver

    def diff(self, old: Self, records: RecordPair) -> Change:
        """The tensors of the new SDK's side that have changed since `old`."""
        if old.total is None or self.total is None:
            return Change.not_comparable("one of the runs compared nothing", is_loss=False)
        return records.tensors(old.total, self.total)


def _one_sided_layers(comparison: Comparison) -> list[str]:
    layers = [divergence for divergence in comparison.divergences if divergence.pair == "layers"]
    lines = []
    for age, side in (("old", "baseline"), ("new", "candidate")):
        names = [divergence.layer for divergence in layers if divergence.only_in == side]
        if names:
            lines.append(f"layers only in the {age} build: {some(names, 10)}")
    return lines


def changes_in(comparison: Comparison) -> list[Divergence]:
    """The divergences that are judged. A compiler is free to add or drop an inner tensor, so those are only listed."""
    return [each for each in comparison.divergences if not (each.pair == "layers" and each.only_in)]


def share_of(changed: Sequence[Divergence]) -> str:
    """Words for how much a runtime or a compiler changes, and where that begins."""
    if not changed:
        return "no change"
    first = changed[0]
    layers = counted(sum(each.pair == "layers" for each in changed), "layer")
    outputs = counted(sum(each.pair == "outputs" for each in changed), "output")
    size = f", by up to {first.difference.extent} there" if first.difference else ""
    return f"changes {layers} and {outputs}, from {first.layer!r} on{size}"
