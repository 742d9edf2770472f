"""Is a binary close to a reference, layer by layer?"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...accuracy.closeness import Distance, Thresholds, entry_point, harmful_excess
from ...accuracy.difference import SQNR_LIMIT_DB
from ...accuracy.locate import unseen_before
from ...accuracy.ranges import Excess, input_excess
from ...artifacts.declarations import Model, layer_choice
from ...artifacts.inputs import InputSet
from ...artifacts.loops import Loop
from ...artifacts.programs import Program
from ...backends.protocol import Build
from ...compile.model_parts import ModelPart, model_part
from ...config.per_device import for_device
from ...errors import UsageError, Verdict
from ...host.files import locate
from ...records.kinds.closeness import RangeCause, Underflow
from ...records.results import Closeness, LayerDistance, Pair
from ...runners.executor import Outputs, pull_everything
from ...scalars import finite_number, plain
from ...wording import some
from ..blame import run_or_blame
from ..clipping import ClipWatch
from ..context import Context
from ..hashes import leave_hashes, plain_outputs
from ..hollow import hollow_reasons, warn_of_gaps
from ..inputs import read_inputs
from ..loops.rollout import Rollout
from ..provenance import caption_of, facts_of, setup_of
from ..reduction.case import Case, save_case, side_of
from .alone import each_alone, require_pieces
from .choices import Choices, Follower
from .onnx_source import OnnxReference, from_part
from .reference_loop import roll_on_onnx, roll_on_other_device
from .references import Reference, from_device, real_tensor
from .scoring import Score, scores
from .selection import exclusions, left_out
from .supplied_reference import supplied_reference
from .twin_edges import edge_layers, may_start_earlier
from .twin_gap import twin_gaps
from .underflow import find_underflow

Scores = Mapping[Pair, Mapping[str, Score]]


def _thresholds(context: Context, written: dict[str, Any]) -> Thresholds:
    limits = {key: for_device(value, context.device, key) for key, value in written.items()}
    if all(limit is None for limit in limits.values()):
        raise UsageError("assert_close needs a threshold: min_sqnr_db, min_cosine or max_steps.")
    numbers = {key: finite_number(limit, key) for key, limit in limits.items() if limit is not None}
    if abs(numbers.get("min_cosine", 0)) > 1:
        raise UsageError(f"min_cosine must be from -1 to 1, not {numbers['min_cosine']:g}.")
    if numbers.get("max_steps", 0) < 0:
        raise UsageError(f"max_steps must be 0 or more, not {numbers['max_steps']:g}.")
    return Thresholds(**numbers)


def _file_number(model: Model, graph: str) -> int:
    """Each of several files becomes the graph of its own name."""
    numbers = [number for number, path in enumerate(model._paths) if path.stem == graph or len(model._paths) == 1]
    if not numbers:
        raise UsageError(f"The reference has several files, and none is called {graph!r}. Name the one for that graph.")
    return numbers[0]


def _reference_file(context: Context, written: Any, build: Build) -> ModelPart | None:
    """None if the reference is a device. A Model comes with its encodings, and a plain path is the file as it is."""
    if isinstance(written, str) and written in context.settings.device_names:
        return None
    if written is None and build.recipe:
        written = build.recipe.model
    number = _file_number(written, build.graph_alias) if isinstance(written, Model) else 0
    path = written._paths[number] if isinstance(written, Model) else written
    if not str(path).lower().endswith(".onnx"):
        devices = some(context.settings.device_names, 9)
        raise UsageError(f"reference must be an ONNX model or a device ({devices}), not {path and str(path)!r}.")
    path = locate(path, context.site.folders, "reference")
    return model_part(written, number, path, context.site.folders) if isinstance(written, Model) else ModelPart(path)


def _reference(context: Context, written: Any, build: Build, input_sets: Sequence[InputSet], alone: bool) -> Reference:
    part = _reference_file(context, written, build)
    if not alone:
        return (
            supplied_reference(context, part, build, input_sets)
            if part
            else from_device(context, written, build, input_sets)
        )
    if part is None:
        raise UsageError(f"Layers are judged alone against an ONNX model, and {written!r} is a device.")
    require_pieces(build)
    # Alone, a first layer is computed from what the device holds, clipped or not.
    return from_part(context, part, build, [replace(each, clipping={}) for each in input_sets])


def _roll_on_reference(context: Context, written: Any, build: Build, loop: Loop, default_graph: str | None) -> Rollout:
    def file_of(graph: Build) -> ModelPart:
        part = _reference_file(context, written, graph)
        assert part
        return part

    if _reference_file(context, written, build) is None:
        return roll_on_other_device(context, build, written, loop, default_graph)
    return roll_on_onnx(context, build, file_of, loop, default_graph)


def _scored_alone(
    context: Context, whole: Reference, build: Build, twin: Program, outputs: Outputs, cumulative: Mapping[str, Score]
) -> dict[str, Score]:
    assert isinstance(whole, OnnxReference)
    scored = scores(build, twin, each_alone(context, whole, build, twin, outputs, cumulative), outputs)
    on_edge = edge_layers(build, [twin])
    judged = (name for name in scored if name not in on_edge)
    return {name: replace(scored[name], cumulative=cumulative[name].distance) for name in judged}


def check_close(
    context: Context,
    binary: Any,
    reference: Any,
    inputs: Any,
    limits: dict[str, Any],
    layers: Any,
    exclude: Any,
    alone: Any = False,
) -> Closeness:
    layers, exclude = layer_choice(layers), exclusions(exclude)
    if not isinstance(alone := plain(alone), bool):
        raise UsageError(f"alone is True or False, not {alone!r}.")
    if alone and not layers:
        raise UsageError("alone judges only layers, so it cannot go with layers=False (--outputs-only).")
    thresholds, build = _thresholds(context, limits), context.load(binary, with_twins=bool(layers))
    input_sets = read_inputs(context, inputs, build, roll=partial(_roll_on_reference, context, reference, build))
    source, executor = _reference(context, reference, build, input_sets, alone), context.executor(build)
    result = Closeness(
        verdict=Verdict.PASS,
        summary="",
        warnings=list(source.warnings),
        reference=source.label,
        thresholds=thresholds,
        binary=facts_of(build),
        excluded=left_out(build, source.origins, layers, exclude),
        assumed=source.assumed,
        unsettled=source.unsettled,
        alone=alone,
    )
    positions = {name: position for position, name in enumerate(build.layer_order(), 1)}
    finals, excluded = {spec.name for spec in build.shipped.graph.outputs}, set(result.excluded)
    runs: list[tuple[Program, Outputs]] = []
    found: dict[Pair, dict[str, Score]] = {"layers": {}, "outputs": {}}
    follower, underflows = Follower(context, build, source, input_sets), dict[tuple[Pair, str], Underflow | None]()
    for program in build.twins if alone else (*build.twins, build.shipped):
        pair: Pair = "outputs" if program is build.shipped else "layers"
        outputs = run_or_blame(
            context, build, program, lambda each: executor.outputs(each, input_sets, pull_everything)
        )
        runs.append((program, outputs))
        choices = follower.follow(program, outputs)
        scored = scores(build, program, source, outputs)
        if alone:
            indices = {name: scored[name] for name in choices.indices & scored.keys()}
            scored = _scored_alone(context, source, build, program, outputs, scored) | indices
        scored = _with_choices(scored, choices, thresholds)
        result.tied += [name for name in choices.tied if name not in result.tied]
        found[pair] |= scored
        failing = [name for name in scored if name not in excluded and scored[name].meets(thresholds) is False]
        if first := min(failing, key=positions.__getitem__, default=None):
            number = scored[first].first_failing_input(thresholds)
            underflows[pair, first] = find_underflow(build, program, source, input_sets, outputs, scored, first, number)
        on_plain = plain_outputs(context, build, program, executor, input_sets, outputs)
        leave_hashes(context, result, pair, program, outputs, positions, on_plain)
        for reason in hollow_reasons(build.shipped, input_sets, outputs) if alone or pair == "outputs" else ():
            result.mark_hollow(reason)
        for file in (file for (_, name), file in outputs.files.items() if name not in finals):
            file.unlink()
        lost = [spec.name for spec in program.graph.outputs if spec.name not in scored and spec.name not in excluded]
        if lost and pair == "outputs":
            raise UsageError(f"{source.label} has no tensor with the name and shape of the output {some(lost)}.")
        result.unmapped += [name for name in lost if name not in result.unmapped]
    if alone:
        _set_edges_apart(build, result, found["layers"])
    for twin, outputs in () if alone else runs[:-1]:
        result.twin_gaps |= twin_gaps(*runs[-1], twin, outputs)
    for _, outputs in runs:
        for file in outputs.files.values():
            file.unlink(missing_ok=True)
    result.layers = _rows(build, source, result, found, positions, input_sets)
    result.setup = setup_of(executor, input_sets)
    _require_judgement(result)
    _explain(build, input_sets, result, found, underflows)
    result.describe(caption_of(context, build), build.layer_count)
    _mark_hollow(build, source, result)
    warn_of_gaps(result, build, input_sets)
    if result.verdict is Verdict.FAIL:
        result.warnings += ClipWatch(input_sets).outliers()
        if build.backend.compiles and (part := _reference_file(context, reference, build)):
            result.case = _save_case(context, build, part, input_sets, result, found)
    return result


def _with_choices(scored: Mapping[str, Score], choices: Choices, thresholds: Thresholds) -> dict[str, Score]:
    """What follows from an unknown choice is set apart only if it fails: a match is evidence all the same."""
    found = {}
    for name, score in scored.items():
        opening = choices.drawn.get(name)
        if score.meets(thresholds) is False:
            opening = opening or choices.unknown.get(name)
        if opening:
            found[name] = replace(score, distance=None, rests=[], dead=None, opening=opening)
        else:
            found[name] = replace(score, wrong_indices=tuple(choices.wrong.get(name, ())))
    return found


def _set_edges_apart(build: Build, result: Closeness, judged: Collection[str]) -> None:
    """Alone, a layer on the edge of a partial twin would be charged with the error of all that the twin hides."""
    on_edge = {name for twin in build.twins for name in edge_layers(build, [twin])}
    if names := [name for name in result.unmapped if name in on_edge and name not in judged]:
        result.warnings.append(f"Not judged alone, because the twin does not expose their inputs: {some(names, 10)}.")
    result.unmapped = [name for name in result.unmapped if name not in on_edge]


def _save_case(
    context: Context,
    build: Build,
    reference: ModelPart,
    input_sets: Sequence[InputSet],
    result: Closeness,
    found: Scores,
) -> str | None:
    row = result.first_failing
    number = found[row.pair][row.layer].first_failing_input(result.thresholds)
    if any(each.original and each.is_much for each in input_sets[number].clipping.values()):
        return None  # a case holds only the device's bytes, with which the reference would be clipped too
    sides = [side_of(context, build)]
    case = Case(kind="closeness", sides=sides, layer=row.layer, thresholds=result.thresholds)
    case.reference = str(reference.path)
    if reference.encodings:
        case.reference_encodings = str(reference.encodings)
    return save_case(context, case, input_sets[number])


def _first_failing_step(score: Score, thresholds: Thresholds, input_sets: Sequence[InputSet]) -> int | None:
    if score.meets(thresholds) is not False:
        return None
    return input_sets[score.first_failing_input(thresholds)].step


def _rows(
    build: Build,
    source: Reference,
    result: Closeness,
    found: Scores,
    positions: Mapping[str, int],
    input_sets: Sequence[InputSet],
) -> list[LayerDistance]:
    nodes = {name: op.source or op.name for op in build.notes.ops for name in op.outputs}
    excluded = set(result.excluded)
    rows = [
        LayerDistance(
            layer=name,
            pair=pair,
            position=positions[name],
            reference=source.origins[name],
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
        for pair, scored in found.items()
        for name, score in scored.items()
        if name not in excluded
    ]
    return sorted(rows, key=lambda row: (row.position, row.pair == "outputs"))


def _require_judgement(result: Closeness) -> None:
    outputs = [row for row in result.layers if row.pair == "outputs"]
    if unjudged := [row.layer for row in outputs if row.scored and row.within is None]:
        raise UsageError(
            f"The output {some(unjudged)} is not quantized, so max_steps judges nothing there. Add min_sqnr_db."
        )
    if all(row.within is None and not row.opening for row in result.layers):
        raise UsageError(
            f"Nothing is left to judge against {result.reference}: every tensor is excluded, unmapped, beyond "
            "range in all its values, or without a threshold that applies."
            + " Alone, a layer also needs its inputs exposed."
            * result.alone
        )


def _verdict_without_failure(result: Closeness) -> Verdict:
    """A tensor that differs after a tie may be wrong. One that is random was bound to differ."""
    if any(row.opening and not row.opening.is_random for row in result.layers):
        return Verdict.INCONCLUSIVE
    if any(row.within for row in result.layers):
        return Verdict.PASS
    return Verdict.NOT_JUDGED


def _unmapped_before(build: Build, result: Closeness, first: LayerDistance) -> list[str]:
    """The steps of the failing layer's own node, such as those of an LSTM, cast no doubt on that node."""
    ops = build.notes.ops
    own = {name for op in ops if op.source and op.source == first.source for name in op.outputs}
    mapped = {row.layer for row in result.layers}
    doubtful = set(result.unmapped) - own
    return [name for name in unseen_before(ops, mapped, first.layer) if name in doubtful]


def _explain(
    build: Build,
    input_sets: Sequence[InputSet],
    result: Closeness,
    found: Scores,
    underflows: Mapping[tuple[Pair, str], Underflow | None],
) -> None:
    """Give the verdict and, for a failure, its place and cause. Only a layer that fails in the twin is blamed."""
    failing = result.failing
    if not failing:
        result.verdict = _verdict_without_failure(result)
        return
    result.verdict = Verdict.FAIL
    first = next((row for row in failing if row.pair == "layers"), failing[0])
    if result.alone:
        result.entry = min(failing, key=lambda row: row.distance.sqnr_db).layer
        return
    if result.fails_only_as_shipped:
        return
    ops, scored = build.notes.ops, found[first.pair]
    sqnr_db = {name: score.distance.sqnr_db for name, score in scored.items() if score.distance}
    if first.pair == "layers":
        result.entry = first.layer
        result.unmapped_before = _unmapped_before(build, result, first)
        result.warnings += may_start_earlier(build, first.layer)
        steepest = entry_point(ops, sqnr_db, first.layer, result.thresholds.min_sqnr_db)
        result.steepest_drop = steepest if steepest != first.layer else None
    excess = {name: score.excess for name, score in scored.items()}
    for spec in build.shipped.graph.inputs:
        each = (input_excess(spec, real_tensor(spec, input_set.files[spec.name])) for input_set in input_sets)
        excess[spec.name] = sum(each, Excess())
    for name in filter(None, (first.layer, result.steepest_drop)):
        if (tensor := harmful_excess(ops, excess, sqnr_db, name)) and (harm := excess[tensor].harm):
            result.cause = RangeCause(harm, tensor, excess[tensor].peak)
            return
    result.underflow = underflows.get((first.pair, first.layer))


def _mark_hollow(build: Build, source: Reference, result: Closeness) -> None:
    if _misses_every_inner_layer(build, source, result):
        result.mark_hollow(
            f"No inner layer of the twin was judged against {source.label}. Use a reference whose tensors have the "
            "model's names and a threshold that applies to them, or pass layers=False."
        )
    outputs = [row for row in result.layers if row.pair == "outputs"]
    if unscored := [repr(row.layer) for row in outputs if not (row.scored or row.opening)]:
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
    """False for a model that has no layer but its inputs and outputs, in whatever layout."""
    exposed = [layer for layer in result.layers if layer.pair == "layers"]
    inner = [layer for layer in exposed if layer.reference not in reference.ends]
    has_more = inner or result.unmapped or (build.layer_count or 0) > len({layer.layer for layer in exposed})
    return bool(build.twins and has_more) and all(layer.within is None for layer in inner)
