"""The result of holding a binary to a reference."""

from collections.abc import Mapping
from typing import Self

import msgspec

from ...accuracy.closeness import Distance, RestDistance, Thresholds
from ...accuracy.dead_channels import DeadChannels
from ...accuracy.ranges import Harm
from ...errors import Verdict
from ...wording import beside, counted, some
from ..divergences import Pair, at_step
from ..result import Caption, Change, Hashed, RecordPair


class Opening(msgspec.Struct, frozen=True):
    """A node that has more than one right result: a random one, or one that ranks scores which tie."""

    node: str
    is_random: bool

    def __str__(self) -> str:
        return f"{self.node} is random" if self.is_random else f"scores tie in {self.node}"


class Underflow(msgspec.Struct, frozen=True):
    """Values too small for fp16 that explain a failure."""

    tensor: str
    peak: float
    """The largest of those that were lost."""

    def __str__(self) -> str:
        return (
            f"{self.tensor!r} underflows fp16 (values of {self.peak:.3g} and less are lost: fp16 is coarse below "
            "6.1e-05, and ends at 6e-08)"
        )


class LayerDistance(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How far one tensor is from the reference's."""

    layer: str
    pair: Pair
    position: int
    reference: str
    """What the reference calls it."""
    source: str | None
    distance: Distance
    """The worst over all inputs."""
    within: bool | None
    scored: bool = True
    """False if every value was left out. The distance then means nothing."""
    saturated: int = 0
    """How many values, over all inputs, were beyond the device's range and left out of the distance."""
    undefined: int = 0
    """How many were NaN in the reference alone, and left out too."""
    dead: DeadChannels | None = None
    cumulative: Distance | None = None
    """If `distance` is what the layer adds alone, its distance with all the error that came before."""
    rest: RestDistance | None = None
    """Set if the values beside a mask or other huge values miss the thresholds."""
    opening: Opening | None = None
    """Why it was not scored, if the reference's values need not be the device's."""
    has_wrong_indices: bool = False
    """Whether the device's own scores refute its indices, which fails it whatever its distance."""
    step: int | None = None
    """For the steps of a loop, the first in which it is out of bounds."""


def _advice_for(layer: LayerDistance) -> str:
    if layer.has_wrong_indices:
        return "check that node against the reference's"
    if layer.distance.steps is None:
        return "check that node against the reference's, and whether the device's precision suffices for it"
    return "check that layer's quantization range, or give it more bits"


def _hidden_values(rests: Mapping[str, RestDistance]) -> str:
    places = (
        f"{layer!r} (SQNR {rest.distance.sqnr_db:.1f} dB and cosine {rest.distance.cosine:.5f} in "
        f"{counted(rest.count, 'value')}, beside those of about {rest.huge:,.6g})"
        for layer, rest in rests.items()
    )
    return (
        f"A mask or other huge values carry the score, and the other values are not close: {some(places, 3)}. "
        "Give those an output of their own, so that they are judged."
    )


_RANKED = 10
_SHOW_CHOICES = "check it with a twin, make that node's result an output, or exclude= what follows from it"
_HARMS: dict[Harm, tuple[str, str]] = {
    "overflow": (
        "{tensor!r} overflows fp16 (the reference reaches {peak:.3g}, and fp16 ends at 65,504)",
        "scale the model's values down before that tensor, so that they stay within fp16",
    ),
    "truncation": (
        "the integers of {tensor!r} are truncated (the reference reaches {peak:,.0f})",
        "keep that tensor within its type on the device; the HTP computes int64 as int32",
    ),
    "weak mask": (
        "the mask in {tensor!r} is too weak on the device to hide its values",
        "clamp the mask further below the scores, and calibrate again",
    ),
    "mask in range": (
        "a mask of -{peak:.3g} stretches the range of {tensor!r} until its other values are lost",
        "clamp the mask, to -100 for example, and calibrate again",
    ),
}


class RangeCause(msgspec.Struct, frozen=True):
    """Values beyond the range of the device's types that explain a failure."""

    harm: Harm
    tensor: str
    peak: float
    """Their largest magnitude in the reference."""

    def __str__(self) -> str:
        return _HARMS[self.harm][0].format(tensor=self.tensor, peak=self.peak)


class Closeness(Hashed, kw_only=True, tag="closeness"):
    """How near each layer is to a reference. `entry` is the first layer of the twin that fails, if one does."""

    reference: str
    thresholds: Thresholds
    layers: list[LayerDistance] = []
    unmapped: list[str] = []
    entry: str | None = None
    unmapped_before: list[str] = []
    """The unmapped layers of other nodes that feed `entry`, in any of which the error may have entered."""
    steepest_drop: str | None = None
    """A layer before `entry` that does not fail, although it loses more SQNR."""
    cause: RangeCause | None = None
    underflow: Underflow | None = None
    tied: list[str] = []
    """The tensors of indices in which the device broke a tie otherwise than the reference, which then followed it."""
    excluded: list[str] = []
    """What `layers=` and `exclude=` left out."""
    assumed: list[str] = []
    """What was taken for granted to match the binary's inputs and outputs to the reference's."""
    unsettled: list[str] = []
    """The inputs and outputs whose layout their shapes leave open."""
    alone: bool = False
    """Whether each layer was computed from the device's own inputs to it. `entry` is then the worst that fails."""

    @property
    def first_format(self) -> int:
        return 2 if self.alone else 1

    @property
    def title(self) -> str:
        return super().title + ", each layer alone" * self.alone

    @property
    def ran_binary(self) -> bool:
        """Layers are the twin's. Only a final output that was judged shows something of the shipped binary."""
        return any(row.pair == "outputs" and row.within is not None for row in self.layers)

    @property
    def limits(self) -> object:
        return self.thresholds

    def repeats(self, failure: Self) -> bool:
        failed = {(row.pair, row.layer) for row in failure.layers if row.within is False}
        passed = {(row.pair, row.layer) for row in self.layers if row.within}
        return super().repeats(failure) and failed <= passed and self.reference == failure.reference

    @property
    def ranking(self) -> list[LayerDistance]:
        """The layers that were judged, from the lowest SQNR up."""
        return sorted((row for row in self.layers if row.within is not None), key=lambda row: row.distance.sqnr_db)

    @property
    def failing(self) -> list[LayerDistance]:
        """The tensors that are out of bounds, by step and then in graph order."""
        return sorted((row for row in self.layers if row.within is False), key=lambda row: row.step or 0)

    @property
    def first_failing(self) -> LayerDistance:
        """The tensor that a failure is reported at."""
        return next((row for row in self.failing if row.layer == self.entry), self.failing[0])

    @property
    def failing_step(self) -> int | None:
        return self.failing[0].step if self.failing else None

    @property
    def fails_only_as_shipped(self) -> bool:
        """Whether the twin passes, even in the outputs in which the shipped binary fails."""
        failing = [row for row in self.layers if row.within is False]
        passing = {row.layer for row in self.layers if row.pair == "layers" and row.within}
        return bool(failing) and all(row.pair == "outputs" and row.layer in passing for row in failing)

    def describe(self, caption: Caption, layer_count: int | None) -> None:
        """`layer_count` is how many layers the graph has, if that is known."""
        judged = [row for row in self.layers if row.within is not None]
        covered = f"{self._coverage(judged, layer_count)}{caption.graphs}"
        if self.verdict in (Verdict.INCONCLUSIVE, Verdict.NOT_JUDGED):
            self._describe_open(caption, covered)
            return
        lowest = min(judged, key=lambda row: row.distance.sqnr_db)
        remarks = [f"lowest: {lowest.layer!r}, {self.how_far(lowest)}", *self._remarks()]
        self.warnings += self._warnings()
        if self.alone:
            self._describe_alone(caption, covered)
            return
        if self:
            self.summary = f"{caption.label} is close to {self.reference}: {covered}, {caption.place}"
            self.details = remarks
            return
        failing, first = self.failing, self.first_failing
        finding, advice = self._reading(first)
        self.summary = (
            f"{caption.label} is not close to {self.reference}{at_step(first.step)}: {finding}, {caption.place}"
        )
        self.details = [
            f"there: {self.how_far(first)}; asked for: {self.asked}",
            *self._earlier_loss(),
            f"{counted(len(failing), 'tensor')} out of bounds, first {failing[0].layer!r}{at_step(failing[0].step)} "
            f"({self.how_far(failing[0])})",
            *remarks,
            f"covered: {covered}",
            f"next: {advice}",
        ]

    def _describe_open(self, caption: Caption, covered: str) -> None:
        rows = [row for row in self.layers if row.opening]
        first = next((row for row in rows if row.opening and not row.opening.is_random), rows[0])
        self.summary = (
            f"{caption.label} cannot be held to {self.reference} at {first.layer!r}, because {first.opening}, "
            f"so that more than one result is right, {caption.place}"
        )
        self.details = [*self._remarks(), f"covered: {covered}", f"next: {_SHOW_CHOICES}"]
        self.warnings += self._warnings()

    @property
    def asked(self) -> str:
        limits = msgspec.structs.asdict(self.thresholds).items()
        return ", ".join(f"{key} {value:.15g}" for key, value in limits if value is not None)

    def how_far(self, row: LayerDistance) -> str:
        found, asked = row.distance, self.thresholds
        sqnr, cosine = beside(found.sqnr_db, ".1f", asked.min_sqnr_db), beside(found.cosine, ".5f", asked.min_cosine)
        steps = "" if found.steps is None else f", up to {found.steps:g} steps"
        wrong = ", with indices that are not those of the best scores" if row.has_wrong_indices else ""
        return f"SQNR {sqnr} dB, cosine {cosine}{steps}{wrong}"

    def _describe_alone(self, caption: Caption, covered: str) -> None:
        ranking = self.ranking
        costs = ["what each layer adds to its own tensor (not to the outputs), most first:"] + [
            f"  {row.layer}{f' (node {row.source})' if row.source else ''}: {self.how_far(row)}"
            + (f"; {row.cumulative.sqnr_db:.1f} dB with all before it" if row.cumulative else "")
            for row in ranking[:_RANKED]
        ]
        if self:
            self.summary = (
                f"each layer of {caption.label} alone is close to {self.reference}: {covered}, {caption.place}"
            )
            self.details = [*costs, *self._remarks()]
            return
        failing = [row for row in ranking if not row.within]
        self.summary = (
            f"{caption.label} is not close to {self.reference} in {counted(len(failing), 'layer')} alone, worst in "
            f"{failing[0].layer!r}{f' (node {failing[0].source})' if failing[0].source else ''}"
            f"{at_step(failing[0].step)}, {caption.place}"
        )
        there = f"there: {self.how_far(failing[0])}; asked for: {self.asked}"
        self.details = [there, *costs, *self._remarks(), f"covered: {covered}", f"next: {_advice_for(failing[0])}"]

    def _coverage(self, judged: list[LayerDistance], layer_count: int | None) -> str:
        assert self.setup
        inner = len({row.layer for row in judged if row.pair == "layers"})
        total = layer_count or len(self.hashes.get("layers", ()))
        layers = f"{inner:,} of {total:,} layers" if "layers" in self.hashes else "no layers"
        outputs = counted(sum(row.pair == "outputs" for row in judged), "shipped output")
        outputs = "shipped outputs not judged" if self.alone else outputs
        excluded = f", {len(self.excluded):,} left out as asked ({some(self.excluded, 3)})" if self.excluded else ""
        return f"{layers}, {self.setup.inputs_text}, {outputs}{excluded}"

    def _reading(self, first: LayerDistance) -> tuple[str, str]:
        """What a failure's first line says of it, and what to try next."""
        if self.fails_only_as_shipped:
            return (
                f"only the shipped binary fails, in its output {first.layer!r}, while its twin passes",
                "the shipped binary fuses ops that its twin keeps apart; build with fewer layers= to see which matter",
            )
        place = f"{first.layer!r} (tensor {first.reference}{f', node {first.source}' if first.source else ''})"
        if self.entry is None:
            finding, advice = f"its output {place} is out of bounds", "check it with a twin, to find the layer"
        elif self.steepest_drop:
            finding = f"the error builds up until {place} is out of bounds"
            advice = "look first at the layer that loses most, and at the threshold"
        elif self.unmapped_before:
            finding = f"the error first shows at {place}, after {counted(len(self.unmapped_before), 'unmapped layer')}"
            advice = f"check that node against the reference's, and those that give {some(self.unmapped_before, 10)}"
        else:
            finding, advice = f"the error enters at {place}", _advice_for(first)
        if self.cause:
            return f"{finding}, because {self.cause}", _HARMS[self.cause.harm][1]
        if self.underflow:
            return f"{finding}, because {self.underflow}", self._advice_for_underflow()
        if self.unsettled:
            return (
                f"{finding}, but the shapes do not settle the layout of {some(map(repr, self.unsettled))}",
                "the build may be sound; use a reference whose shapes show the layout, or convert keeping the source's",
            )
        return finding, advice

    def _advice_for_underflow(self) -> str:
        """An epsilon can mend what comes after it, and never the layer that underflows."""
        scaling = "scale the model's values up before that tensor"
        outputs = {row.layer: row.within for row in self.layers if row.pair == "outputs"}
        failing = list(dict.fromkeys(row.layer for row in self.failing))
        if not (outputs and all(outputs.values()) and outputs.keys().isdisjoint(failing)):
            return scaling
        return f"{scaling}; or, since the final outputs are within bounds, add exclude={failing} (--exclude for each)"

    def _earlier_loss(self) -> list[str]:
        if self.steepest_drop is None:
            return []
        row = next((row for row in self.layers if row.layer == self.steepest_drop), None)
        state = f"{f'node {row.source}, ' if row.source else ''}{self.how_far(row)}" if row else "left out as asked"
        return [f"most is lost earlier, at {self.steepest_drop!r} ({state}), which does not fail"]

    def _unjudged_name(self, row: LayerDistance) -> str:
        """An output is in both the twin and the shipped binary, and may have been judged in one of them."""
        if all(other.within is None for other in self.layers if other.layer == row.layer):
            return row.layer
        return f"{row.layer} in the shipped binary" if row.pair == "outputs" else f"{row.layer} in the twin"

    def _remarks(self) -> list[str]:
        lines = [line] if (line := self.twin_gap_line) else []
        if saturated := {row.layer: row.saturated for row in self.layers if row.saturated}:
            lines.append(
                f"left out of the scores: {counted(sum(saturated.values()), 'value')} beyond the device's range, "
                f"saturated with the right sign, in {some(saturated, 3)}"
            )
        if undefined := {row.layer: row.undefined for row in self.layers if row.undefined}:
            lines.append(
                f"left out of the scores: {counted(sum(undefined.values()), 'value')} for which the reference has "
                f"NaN, in {some(undefined, 3)}"
            )
        if self.tied:
            lines.append(
                f"ties were broken otherwise, which is as right, and the reference followed: {some(self.tied)}"
            )
        for opening in dict.fromkeys(row.opening for row in self.layers if row.opening):
            names = dict.fromkeys(self._unjudged_name(row) for row in self.layers if row.opening == opening)
            lines.append(f"not judged, because {opening}: {some(names)}")
        unscored_rows = (row for row in self.layers if not (row.scored or row.opening))
        if unscored := dict.fromkeys(map(self._unjudged_name, unscored_rows)):
            lines.append(f"not judged, with no value left to score: {some(unscored)}")
        apart = {row.layer: row.rest for row in self.layers if row.rest and row.rest.can_fail and row.within is False}
        if apart:
            places = (f"{layer!r} (about {rest.huge:,.6g})" for layer, rest in apart.items())
            lines.append(
                f"scored apart from a mask or other huge values, which would hide the error: {some(places, 3)}"
            )
        return lines

    def own_to_hidden_values(self) -> None:
        """Warn of tensors that pass only by their huge values."""
        hollow: dict[str, RestDistance] = {}
        milder: dict[str, RestDistance] = {}
        for row in self.layers:
            if not (row.within and row.rest):
                continue
            is_last = self.alone or row.pair == "outputs"  # otherwise any harm shows in a later layer
            if is_last and row.rest.standing != "drowned":
                hollow[row.layer] = row.rest
            elif row.pair == "outputs" or row.rest.standing != "drowned":
                milder[row.layer] = row.rest
        if hollow:
            self.mark_hollow(_hidden_values(hollow))
        if milder := {layer: rest for layer, rest in milder.items() if layer not in hollow}:
            self.warnings.append(_hidden_values(milder))

    def _warnings(self) -> list[str]:
        lines = [f"It was assumed that {'; '.join(self.assumed)}."] if self.assumed else []
        if self.unmapped:
            lines.append(f"{counted(len(self.unmapped), 'layer')} could not be mapped: {some(self.unmapped, 10)}.")
        rows = sorted(self.layers, key=lambda row: row.pair != "outputs")
        dead = {
            row.layer: f"{row.layer!r} ({row.dead.count:,} along axis {row.dead.axis}, first index {row.dead.first})"
            for row in rows
            if row.dead
        }
        if dead:
            lines.append(
                f"Some channels hold one value on the device although they vary in the reference: "
                f"{some(dead.values(), 3)}. If small values share a scale with large ones there, split the tensor."
            )
        return lines

    def diff(self, old: Self, records: RecordPair) -> Change:
        return records.tensors(old, self)
