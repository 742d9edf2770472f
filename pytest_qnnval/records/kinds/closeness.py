"""The result of holding a binary to a reference."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import msgspec

from ...accuracy.closeness import Distance, RestDistance, Thresholds
from ...accuracy.dead_channels import DeadChannels
from ...accuracy.ranges import Harm
from ...errors import Verdict
from ...wording import beside, counted, some
from ..divergences import Pair, at_step
from ..result import Caption, Change, Hashed, RecordPair


class Opening(msgspec.Struct, frozen=True):
    """A node that has more than one right result, because it is random or ranks scores that tie.

    Attributes:
        node: The node's name.
        is_random: True for a random node, and False for a tie.
    """

    node: str
    is_random: bool

    def __str__(self) -> str:
        return f"{self.node} is random" if self.is_random else f"scores tie in {self.node}"


class Underflow(msgspec.Struct, frozen=True):
    """Values too small for fp16 that explain a failure.

    Attributes:
        tensor: The name of the tensor that holds them.
        peak: The largest of those that were lost.
    """

    tensor: str
    peak: float

    def __str__(self) -> str:
        return (
            f"{self.tensor!r} underflows fp16 (values of {self.peak:.3g} and less are lost: fp16 is coarse below "
            "6.1e-05, and ends at 6e-08)"
        )


class LayerDistance(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How far one tensor is from the reference's.

    Attributes:
        layer: The tensor's name in the binary.
        pair: "outputs" for a final output of the shipped binary, and "layers" for a tensor of its twin.
        position: Its place in graph order, from 1.
        reference: Its name in the reference.
        source: The name of the node that gives it, or None if that is not known.
        distance: Its `sqnr_db`, `cosine` and quantization `steps`, at their worst over all inputs.
        within: Whether it meets the thresholds. None if it was not judged.
        scored: False if every value was left out. The distance then means nothing.
        saturated: How many values, over all inputs, were beyond the device's range and left out of the distance.
        undefined: How many values were NaN in the reference alone, and left out too.
        dead: The channels that hold one value on the device although they vary in the reference, or None.
        cumulative: If `distance` is what the layer adds alone, its distance with all the error that came before.
            Otherwise None.
        rest: The distance of the values beside a mask or other huge values, if they miss the thresholds. Otherwise
            None.
        opening: Why it was not scored, if the reference's values need not be the device's. Otherwise None.
        has_wrong_indices: Whether the device's own scores refute its indices, which fails it whatever its distance.
        step: The first step of a loop in which it is out of bounds, or None.
    """

    layer: str
    pair: Pair
    position: int
    reference: str
    source: str | None
    distance: Distance
    within: bool | None
    scored: bool = True
    saturated: int = 0
    undefined: int = 0
    dead: DeadChannels | None = None
    cumulative: Distance | None = None
    rest: RestDistance | None = None
    opening: Opening | None = None
    has_wrong_indices: bool = False
    step: int | None = None


def _node_note(layer: LayerDistance) -> str:
    return f" (node {layer.source})" if layer.source else ""


def _advice_for(layer: LayerDistance) -> str:
    if layer.has_wrong_indices:
        return "check that node against the reference's"
    if layer.distance.steps is None:
        return "check that node against the reference's, and whether the device's precision suffices for it"
    return "check that layer's quantization range, or give it more bits"


def _hidden_values(rests: Mapping[str, RestDistance]) -> str:
    """The warning about tensors that pass only by their huge values."""
    places = []
    for layer, rest in rests.items():
        distance = f"SQNR {rest.distance.sqnr_db:.1f} dB and cosine {rest.distance.cosine:.5f}"
        values = f"{counted(rest.count, 'value')}, beside those of about {rest.huge:,.6g}"
        places.append(f"{layer!r} ({distance} in {values})")
    return (
        f"A mask or other huge values carry the score, and the other values are not close: {some(places, 3)}. "
        "Give those an output of their own, so that they are judged."
    )


class _Diagnosis(NamedTuple):
    """What is wrong, and what to try next."""

    finding: str
    advice: str


_RANKED = 10
_SHOW_CHOICES = "check it with a twin, make that node's result an output, or exclude= what follows from it"
_HARMS: dict[Harm, _Diagnosis] = {
    "overflow": _Diagnosis(
        "{tensor!r} overflows fp16 (the reference reaches {peak:.3g}, and fp16 ends at 65,504)",
        "scale the model's values down before that tensor, so that they stay within fp16",
    ),
    "truncation": _Diagnosis(
        "the integers of {tensor!r} are truncated (the reference reaches {peak:,.0f})",
        "keep that tensor within its type on the device; the HTP computes int64 as int32",
    ),
    "weak mask": _Diagnosis(
        "the mask in {tensor!r} is too weak on the device to hide its values",
        "clamp the mask further below the scores, and calibrate again",
    ),
    "mask in range": _Diagnosis(
        "a mask of -{peak:.3g} stretches the range of {tensor!r} until its other values are lost",
        "clamp the mask, to -100 for example, and calibrate again",
    ),
}


class RangeCause(msgspec.Struct, frozen=True):
    """Values beyond the range of the device's types that explain a failure.

    Attributes:
        harm: What they do, which is "overflow", "truncation", "weak mask" or "mask in range".
        tensor: The name of the tensor that holds them.
        peak: Their largest magnitude in the reference.
    """

    harm: Harm
    tensor: str
    peak: float

    def __str__(self) -> str:
        return _HARMS[self.harm].finding.format(tensor=self.tensor, peak=self.peak)


class Closeness(Hashed, kw_only=True, tag="closeness"):
    """How near each layer of a binary is to a reference. `qnn.assert_close` returns it.

    Like every result, it is true only if it passed, and has the `verdict`, `summary` and other attributes of `Result`.

    Attributes:
        reference: Words that name the reference, which is a model or another device.
        thresholds: The `min_sqnr_db`, `min_cosine` and `max_steps` that held on this device.
        layers: The distance of each layer and final output, in graph order. `ranking` has them from the worst up.
        unmapped: The layers that could not be matched to a tensor of the reference, and so were not judged.
        entry: The first layer of the twin that fails or, with `alone`, the worst. None if no layer of the twin fails.
        unmapped_before: The unmapped layers of other nodes that feed `entry`, in any of which the error may have
            entered.
        steepest_drop: A layer before `entry` that does not fail, although it loses more SQNR. None if there is none.
        cause: Values beyond the range of the device's types that explain a failure, or None if none were found.
        underflow: Values too small for fp16 that explain a failure, or None if none were found.
        tied: The tensors of indices in which the device broke a tie otherwise than the reference, which then
            followed it.
        excluded: The tensors that `layers=` and `exclude=` left out.
        assumed: What was taken for granted to match the binary's inputs and outputs to the reference's.
        unsettled: The inputs and outputs whose layout their shapes leave open.
        alone: Whether each layer was computed from the device's own inputs to it.

    Example:
        ::

            def test_close_to_the_source_model(qnn):
                result = qnn.assert_close(qnn.build(model), min_sqnr_db=20)
                for row in result.ranking[:3]:
                    print(f"{row.layer} ({row.pair}): {row.distance.sqnr_db:.1f} dB")
    """

    reference: str
    thresholds: Thresholds
    layers: list[LayerDistance] = []
    unmapped: list[str] = []
    entry: str | None = None
    unmapped_before: list[str] = []
    steepest_drop: str | None = None
    cause: RangeCause | None = None
    underflow: Underflow | None = None
    tied: list[str] = []
    excluded: list[str] = []
    assumed: list[str] = []
    unsettled: list[str] = []
    alone: bool = False

    @property
    def first_format(self) -> int:
        """The oldest record format that can hold it, which is 2 for layers that were judged alone."""
        return 2 if self.alone else 1

    @property
    def title(self) -> str:
        """The check in a few words, such as "closeness of digits, each layer alone"."""
        title = super().title
        return f"{title}, each layer alone" if self.alone else title

    @property
    def ran_binary(self) -> bool:
        """Whether a final output of the shipped binary was judged. The layers are only the twin's."""
        return any(row.pair == "outputs" and row.within is not None for row in self.layers)

    @property
    def limits(self) -> object:
        """The `thresholds`."""
        return self.thresholds

    def repeats(self, failure: Self) -> bool:
        """Whether it passes every tensor that an earlier `failure` failed, with the same inputs and reference."""
        failed = {(row.pair, row.layer) for row in failure.layers if row.within is False}
        passed = {(row.pair, row.layer) for row in self.layers if row.within}
        return super().repeats(failure) and failed <= passed and self.reference == failure.reference

    @property
    def _judged(self) -> list[LayerDistance]:
        return [row for row in self.layers if row.within is not None]

    @property
    def ranking(self) -> list[LayerDistance]:
        """The tensors that were judged, from the lowest SQNR up. An output comes once for each `pair`."""
        return sorted(self._judged, key=lambda row: row.distance.sqnr_db)

    @property
    def failing(self) -> list[LayerDistance]:
        """The tensors that are out of bounds, by a loop's step and then in graph order."""
        rows = [row for row in self.layers if row.within is False]
        return sorted(rows, key=lambda row: row.step or 0)

    @property
    def first_failing(self) -> LayerDistance:
        """The tensor that a failure is reported at. It raises `IndexError` if none fails."""
        return next((row for row in self.failing if row.layer == self.entry), self.failing[0])

    @property
    def failing_step(self) -> int | None:
        """The first step of a loop in which a tensor is out of bounds, or None."""
        return self.failing[0].step if self.failing else None

    @property
    def fails_only_as_shipped(self) -> bool:
        """Whether the twin passes, even in the outputs in which the shipped binary fails."""
        failing = self.failing
        passing = {row.layer for row in self.layers if row.pair == "layers" and row.within}
        return bool(failing) and all(row.pair == "outputs" and row.layer in passing for row in failing)

    def describe(self, caption: Caption, layer_count: int | None) -> None:
        """Write `summary`, `details` and `warnings`. The check calls this.

        Args:
            caption: The words for the binary and the device.
            layer_count: How many layers the graph has, or None if that is not known.
        """
        covered = self._coverage(layer_count) + caption.graphs
        if self.verdict in (Verdict.INCONCLUSIVE, Verdict.NOT_JUDGED):
            self._describe_open(caption, covered)
        elif self.alone:
            self._describe_alone(caption, covered)
        elif self:
            self.summary = f"{caption.label} is close to {self.reference}: {covered}, {caption.place}"
            self.details = [self._lowest_line(), *self._remarks()]
        else:
            self._describe_failure(caption, covered)
        self.warnings += self._warnings()

    def _lowest_line(self) -> str:
        lowest = self.ranking[0]
        return f"lowest: {lowest.layer!r}, {self.how_far(lowest)}"

    def _describe_failure(self, caption: Caption, covered: str) -> None:
        failing, first = self.failing, self.first_failing
        finding, advice = self._diagnose(first)
        self.summary = (
            f"{caption.label} is not close to {self.reference}{at_step(first.step)}: {finding}, {caption.place}"
        )
        self.details = [
            f"there: {self.how_far(first)}; asked for: {self.asked}",
            *self._earlier_loss(),
            f"{counted(len(failing), 'tensor')} out of bounds, first {failing[0].layer!r}{at_step(failing[0].step)} "
            f"({self.how_far(failing[0])})",
            self._lowest_line(),
            *self._remarks(),
            f"covered: {covered}",
            f"next: {advice}",
        ]

    def _describe_open(self, caption: Caption, covered: str) -> None:
        """Describe a check that a tie or a random node left undecided. A tie is named first."""
        open_rows = [row for row in self.layers if row.opening]
        ties = [row for row in open_rows if row.opening and not row.opening.is_random]
        first = ties[0] if ties else open_rows[0]
        self.summary = (
            f"{caption.label} cannot be held to {self.reference} at {first.layer!r}, because {first.opening}, "
            f"so that more than one result is right, {caption.place}"
        )
        self.details = [*self._remarks(), f"covered: {covered}", f"next: {_SHOW_CHOICES}"]

    @property
    def asked(self) -> str:
        """The thresholds in words, such as "min_sqnr_db 20"."""
        limits = msgspec.structs.asdict(self.thresholds).items()
        return ", ".join(f"{key} {value:.15g}" for key, value in limits if value is not None)

    def how_far(self, row: LayerDistance) -> str:
        """The distance of one of `layers` in words, with enough digits to tell it from the thresholds."""
        found = row.distance
        sqnr = beside(found.sqnr_db, ".1f", self.thresholds.min_sqnr_db)
        cosine = beside(found.cosine, ".5f", self.thresholds.min_cosine)
        words = f"SQNR {sqnr} dB, cosine {cosine}"
        if found.steps is not None:
            words += f", up to {found.steps:g} steps"
        if row.has_wrong_indices:
            words += ", with indices that are not those of the best scores"
        return words

    def _describe_alone(self, caption: Caption, covered: str) -> None:
        if self:
            self.summary = (
                f"each layer of {caption.label} alone is close to {self.reference}: {covered}, {caption.place}"
            )
            self.details = [*self._cost_lines(), *self._remarks()]
            return
        failing = [row for row in self.ranking if not row.within]
        worst = failing[0]
        self.summary = (
            f"{caption.label} is not close to {self.reference} in {counted(len(failing), 'layer')} alone, worst in "
            f"{worst.layer!r}{_node_note(worst)}{at_step(worst.step)}, {caption.place}"
        )
        self.details = [
            f"there: {self.how_far(worst)}; asked for: {self.asked}",
            *self._cost_lines(),
            *self._remarks(),
            f"covered: {covered}",
            f"next: {_advice_for(worst)}",
        ]

    def _cost_lines(self) -> list[str]:
        lines = ["what each layer adds to its own tensor (not to the outputs), most first:"]
        for row in self.ranking[:_RANKED]:
            line = f"  {row.layer}{_node_note(row)}: {self.how_far(row)}"
            if row.cumulative:
                line += f"; {row.cumulative.sqnr_db:.1f} dB with all before it"
            lines.append(line)
        return lines

    def _coverage(self, layer_count: int | None) -> str:
        assert self.setup
        layers = "no layers"
        if "layers" in self.hashes:
            inner = {row.layer for row in self._judged if row.pair == "layers"}
            total = layer_count or len(self.hashes["layers"])
            layers = f"{len(inner):,} of {total:,} layers"
        outputs = "shipped outputs not judged"
        if not self.alone:
            outputs = counted(sum(row.pair == "outputs" for row in self._judged), "shipped output")
        words = f"{layers}, {self.setup.inputs_text}, {outputs}"
        if self.excluded:
            words += f", {len(self.excluded):,} left out as asked ({some(self.excluded, 3)})"
        return words

    def _diagnose(self, first: LayerDistance) -> _Diagnosis:
        """Where a failure lies and, if that is known, why."""
        if first.distance.has_zero_reference and not self.cause:
            return _Diagnosis(
                f"the reference's {first.layer!r} is all zeros for an input, and the device's is not",
                "SQNR and cosine cannot tell a tiny error from a large one there, so the build may be sound; look at "
                "that input's values with qnn.run, and leave it out if they are near zero",
            )
        if self.fails_only_as_shipped:
            return _Diagnosis(
                f"only the shipped binary fails, in its output {first.layer!r}, while its twin passes",
                "the shipped binary fuses ops that its twin keeps apart; build with fewer layers= to see which matter",
            )
        where = self._locate(first)
        if self.cause:
            return _Diagnosis(f"{where.finding}, because {self.cause}", _HARMS[self.cause.harm].advice)
        if self.underflow:
            return _Diagnosis(f"{where.finding}, because {self.underflow}", self._advice_for_underflow())
        if self.unsettled:
            return _Diagnosis(
                f"{where.finding}, but the shapes do not settle the layout of {some(map(repr, self.unsettled))}",
                "the build may be sound; use a reference whose shapes show the layout, or convert keeping the source's",
            )
        return where

    def _locate(self, first: LayerDistance) -> _Diagnosis:
        node = f", node {first.source}" if first.source else ""
        place = f"{first.layer!r} (tensor {first.reference}{node})"
        if self.entry is None:
            return _Diagnosis(f"its output {place} is out of bounds", "check it with a twin, to find the layer")
        if self.steepest_drop:
            return _Diagnosis(
                f"the error builds up until {place} is out of bounds",
                "look first at the layer that loses most, and at the threshold",
            )
        if self.unmapped_before:
            return _Diagnosis(
                f"the error first shows at {place}, after {counted(len(self.unmapped_before), 'unmapped layer')}",
                f"check that node against the reference's, and those that give {some(self.unmapped_before, 10)}",
            )
        return _Diagnosis(f"the error enters at {place}", _advice_for(first))

    def _advice_for_underflow(self) -> str:
        # No epsilon is advised: it can mend what comes after it, and never the layer that underflows.
        scaling = "scale the model's values up before that tensor"
        outputs = {row.layer: row.within for row in self.layers if row.pair == "outputs"}
        failing = list(dict.fromkeys(row.layer for row in self.failing))
        are_outputs_sound = outputs and all(outputs.values()) and outputs.keys().isdisjoint(failing)
        if not are_outputs_sound:
            return scaling
        return f"{scaling}; or, since the final outputs are within bounds, add exclude={failing} (--exclude for each)"

    def _earlier_loss(self) -> list[str]:
        if self.steepest_drop is None:
            return []
        row = next((row for row in self.layers if row.layer == self.steepest_drop), None)
        if row is None:
            state = "left out as asked"
        elif row.source:
            state = f"node {row.source}, {self.how_far(row)}"
        else:
            state = self.how_far(row)
        return [f"most is lost earlier, at {self.steepest_drop!r} ({state}), which does not fail"]

    def _unjudged_name(self, row: LayerDistance) -> str:
        """A tensor's name, which says whether it is the twin's or the shipped binary's if the other was judged."""
        if all(other.within is None for other in self.layers if other.layer == row.layer):
            return row.layer
        return f"{row.layer} in the shipped binary" if row.pair == "outputs" else f"{row.layer} in the twin"

    def _remarks(self) -> list[str]:
        """The lines of `details` that say what the scores leave out, whatever the verdict."""
        lines = [*self._twin_gap_lines(), *self._values_left_out()]
        if self.tied:
            lines.append(
                f"ties were broken otherwise, which is as right, and the reference followed: {some(self.tied)}"
            )
        return [*lines, *self._tensors_not_judged(), *self._scored_apart()]

    def _values_left_out(self) -> Iterator[str]:
        saturated = {row.layer: row.saturated for row in self.layers if row.saturated}
        if saturated:
            yield (
                f"left out of the scores: {counted(sum(saturated.values()), 'value')} beyond the device's range, "
                f"saturated with the right sign, in {some(saturated, 3)}"
            )
        undefined = {row.layer: row.undefined for row in self.layers if row.undefined}
        if undefined:
            yield (
                f"left out of the scores: {counted(sum(undefined.values()), 'value')} for which the reference has "
                f"NaN, in {some(undefined, 3)}"
            )

    def _tensors_not_judged(self) -> Iterator[str]:
        by_opening: dict[Opening, list[str]] = {}
        unscored = []
        for row in self.layers:
            if row.opening:
                by_opening.setdefault(row.opening, []).append(self._unjudged_name(row))
            elif not row.scored:
                unscored.append(self._unjudged_name(row))
        for opening, names in by_opening.items():
            yield f"not judged, because {opening}: {some(dict.fromkeys(names))}"
        if unscored:
            yield f"not judged, with no value left to score: {some(dict.fromkeys(unscored))}"

    def _scored_apart(self) -> Iterator[str]:
        places = {}
        for row in self.layers:
            if row.rest and row.rest.can_fail and row.within is False:
                places[row.layer] = f"{row.layer!r} (about {row.rest.huge:,.6g})"
        if places:
            names = some(places.values(), 3)
            yield f"scored apart from a mask or other huge values, which would hide the error: {names}"

    def own_to_hidden_values(self) -> None:
        """Warn of tensors that pass only by their huge values, or mark the pass as hollow. The check calls this."""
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
        milder = {layer: rest for layer, rest in milder.items() if layer not in hollow}
        if milder:
            self.warnings.append(_hidden_values(milder))

    def _warnings(self) -> Iterator[str]:
        if self.assumed:
            yield f"It was assumed that {'; '.join(self.assumed)}."
        if self.unmapped:
            yield f"{counted(len(self.unmapped), 'layer')} could not be mapped: {some(self.unmapped, 10)}."
        dead = {}
        outputs_first = sorted(self.layers, key=lambda row: row.pair != "outputs")
        for row in outputs_first:
            if row.dead:
                channels = f"{row.dead.count:,} along axis {row.dead.axis}, first index {row.dead.first}"
                dead[row.layer] = f"{row.layer!r} ({channels})"
        if dead:
            yield (
                f"Some channels hold one value on the device although they vary in the reference: "
                f"{some(dead.values(), 3)}. If small values share a scale with large ones there, split the tensor."
            )

    def diff(self, old: Self, records: RecordPair) -> Change:
        """The binary's tensors that have changed since `old`."""
        return records.tensors(old, self)
