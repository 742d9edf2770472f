"""From the scores of a closeness check to its rows, its verdict and the cause of a failure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...accuracy.closeness import Distance, Thresholds, entry_point, harmful_excess
from ...accuracy.difference import SQNR_LIMIT_DB
from ...accuracy.locate import unseen_before
from ...accuracy.ranges import Excess, input_excess
from ...artifacts.inputs import InputSet
from ...artifacts.manifest import layers_of, producers_of
from ...backends.protocol import Build
from ...errors import UsageError, Verdict
from ...records.kinds.closeness import RangeCause, Underflow
from ...records.results import Closeness, LayerDistance, Pair
from ...wording import some
from .references import Reference, real_tensor
from .scoring import Score
from .twin_edges import may_start_earlier


@dataclass
class Measured:
    """What the runs of a build's twins, or the run of its shipped binary, showed."""

    scores: dict[str, Score] = field(default_factory=dict)
    underflows: dict[str, Underflow | None] = field(default_factory=dict)
    """For the first failing tensor of each program, the underflow that explains it."""


def layer_rows(
    build: Build,
    reference: Reference,
    result: Closeness,
    measured: Mapping[Pair, Measured],
    input_sets: Sequence[InputSet],
) -> list[LayerDistance]:
    """A row for each scored tensor that is not excluded, in graph order, the twin's before the shipped binary's."""
    nodes = {name: op.source or op.name for name, op in producers_of(build.notes.ops).items()}
    excluded, positions = set(result.excluded), layer_positions(build)
    rows = []
    for pair, found in measured.items():
        for name, score in found.scores.items():
            if name in excluded:
                continue
            row = LayerDistance(
                layer=name,
                pair=pair,
                position=positions[name],
                reference=reference.origins[name],
                source=nodes.get(name),
                distance=score.distance or Distance(SQNR_LIMIT_DB, 1.0, None),
                within=score.meets(result.thresholds),
                scored=score.distance is not None,
                saturated=score.excess.left_out - score.excess.undefined,
                undefined=score.excess.undefined,
                dead=score.dead,
                cumulative=score.cumulative,
                rest=score.hidden(result.thresholds),
                opening=score.opening,
                has_wrong_indices=bool(score.wrong_indices),
                step=_first_failing_step(score, result.thresholds, input_sets),
            )
            rows.append(row)
    return sorted(rows, key=lambda row: (row.position, row.pair == "outputs"))


def layer_positions(build: Build) -> dict[str, int]:
    """Each layer's place in graph order, counted from 1."""
    return {name: position for position, name in enumerate(build.layer_order(), 1)}


def _first_failing_step(score: Score, thresholds: Thresholds, input_sets: Sequence[InputSet]) -> int | None:
    if not score.fails(thresholds):
        return None
    return input_sets[score.first_failing_input(thresholds)].step


def require_judgement(result: Closeness) -> None:
    """Refuse a check whose thresholds do not apply to a final output, or that has judged no tensor at all."""
    outputs = [row for row in result.layers if row.pair == "outputs"]
    unjudged = [row.layer for row in outputs if row.scored and row.within is None]
    if unjudged:
        raise UsageError(
            f"The output {some(unjudged)} is not quantized, so max_steps judges nothing there. Add min_sqnr_db."
        )
    if all(row.within is None and not row.opening for row in result.layers):
        message = (
            f"Nothing is left to judge against {result.reference}: every tensor is excluded, unmapped, beyond "
            "range in all its values, or without a threshold that applies."
        )
        if result.alone:
            message += " Alone, a layer also needs its inputs exposed."
        raise UsageError(message)


def verdict_of(result: Closeness) -> Verdict:
    """The verdict that a result's rows come to."""
    if result.failing:
        return Verdict.FAIL
    # A tensor that differs after a tie may be wrong. One that is random was bound to differ.
    if any(row.opening and not row.opening.is_random for row in result.layers):
        return Verdict.INCONCLUSIVE
    if any(row.within for row in result.layers):
        return Verdict.PASS
    return Verdict.NOT_JUDGED


def explain_failure(
    build: Build, result: Closeness, measured: Mapping[Pair, Measured], input_sets: Sequence[InputSet]
) -> None:
    """Add to a failed result where the error enters, and why. Only a layer that fails in the twin is blamed."""
    failing = result.failing
    if result.alone:
        result.entry = min(failing, key=lambda row: row.distance.sqnr_db).layer
        return
    if result.fails_only_as_shipped:
        return
    first = next((row for row in failing if row.pair == "layers"), failing[0])
    found = measured[first.pair]
    sqnr_db = {name: score.distance.sqnr_db for name, score in found.scores.items() if score.distance}
    if first.pair == "layers":
        _blame_layer(build, result, first, sqnr_db)
    excess = {name: score.excess for name, score in found.scores.items()} | _excess_of_inputs(build, input_sets)
    for suspect in filter(None, (first.layer, result.steepest_drop)):
        tensor = harmful_excess(build.notes.ops, excess, sqnr_db, suspect)
        harm = excess[tensor].harm if tensor else None
        if tensor and harm:
            result.cause = RangeCause(harm, tensor, excess[tensor].peak)
            return
    result.underflow = found.underflows.get(first.layer)


def _blame_layer(build: Build, result: Closeness, first: LayerDistance, sqnr_db: Mapping[str, float]) -> None:
    """Name the first failing layer as the entry, with all that suggests that the error starts earlier."""
    result.entry = first.layer
    result.unmapped_before = _unmapped_before(build, result, first)
    result.warnings += may_start_earlier(build, first.layer)
    steepest = entry_point(build.notes.ops, sqnr_db, first.layer, result.thresholds.min_sqnr_db)
    if steepest != first.layer:
        result.steepest_drop = steepest


def _unmapped_before(build: Build, result: Closeness, first: LayerDistance) -> list[str]:
    """The unmapped layers that feed the first failing one, in any of which the error may have entered."""
    ops = build.notes.ops
    # The steps of the failing layer's own node, such as those of an LSTM, cast no doubt on that node.
    own_ops = [op for op in ops if op.source and op.source == first.source]
    doubtful = set(result.unmapped) - set(layers_of(own_ops))
    mapped = {row.layer for row in result.layers}
    return [name for name in unseen_before(ops, mapped, first.layer) if name in doubtful]


def _excess_of_inputs(build: Build, input_sets: Sequence[InputSet]) -> dict[str, Excess]:
    """For each input of the graph, its values beyond the device's range, over all input sets."""
    excess = {}
    for spec in build.shipped.graph.inputs:
        excess[spec.name] = Excess()
        for input_set in input_sets:
            excess[spec.name] += input_excess(spec, real_tensor(spec, input_set.files[spec.name]))
    return excess


def mark_if_hollow(build: Build, reference: Reference, result: Closeness) -> None:
    """Note each reason why a pass would show less than it seems to."""
    if _misses_every_inner_layer(build, reference, result):
        result.mark_hollow(
            f"No inner layer of the twin was judged against {reference.label}. Use a reference whose tensors have the "
            "model's names and a threshold that applies to them, or pass layers=False (--outputs-only)."
        )
    outputs = [row for row in result.layers if row.pair == "outputs"]
    unscored = [repr(row.layer) for row in outputs if not (row.scored or row.opening)]
    if unscored:
        result.mark_hollow(f"The output {some(unscored)} holds nothing but a mask or infinity, so it was not judged.")
    for row in outputs:
        if row.opening and result:
            result.mark_hollow(f"The output {row.layer!r} was not judged, because {row.opening}.")
    if not (outputs or result.alone):
        result.mark_hollow("Every output of the shipped binary is excluded, so only its twin was judged.")
    result.own_to_hidden_values()
    if result.thresholds.cannot_fail:
        result.mark_hollow("Every tensor meets these thresholds, however wrong it is.")


def _misses_every_inner_layer(build: Build, reference: Reference, result: Closeness) -> bool:
    """Whether a build with twins has inner layers, and none of them was judged.

    A copy of an input or output in another layout is no inner layer.
    """
    if not build.twins:
        return False
    exposed = [row for row in result.layers if row.pair == "layers"]
    inner = [row for row in exposed if row.reference not in reference.ends]
    if inner:
        return all(row.within is None for row in inner)
    has_unexposed = (build.layer_count or 0) > len({row.layer for row in exposed})
    return bool(result.unmapped) or has_unexposed
