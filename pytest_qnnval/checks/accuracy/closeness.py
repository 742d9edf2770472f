"""The closeness check: is a binary close to a reference, layer by layer?"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ...accuracy.closeness import Thresholds
from ...artifacts.declarations import layer_choice
from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...backends.protocol import Build
from ...config.per_device import for_device
from ...errors import UsageError, Verdict
from ...records.results import Closeness, Pair
from ...runners.executor import Executor, Outputs, pull_everything
from ...scalars import finite_number, plain
from ...wording import some
from ..blame import run_or_blame
from ..clipping import ClipWatch
from ..context import Context
from ..hashes import leave_hashes, plain_outputs
from ..hollow import hollow_reasons, warn_of_gaps
from ..inputs import read_inputs
from ..provenance import caption_of, facts_of, setup_of
from ..reduction.case import Case, save_case, side_of
from .alone import each_alone
from .choices import Choices, Follower
from .closeness_verdict import (
    Measured,
    explain_failure,
    layer_positions,
    layer_rows,
    mark_if_hollow,
    require_judgement,
    verdict_of,
)
from .onnx_source import OnnxReference
from .reference_choice import reference_file, roll_on_reference, run_reference
from .references import Reference
from .scoring import Score, scores
from .selection import exclusions, left_out
from .twin_edges import edge_layers
from .twin_gap import Run, twin_gaps
from .underflow import find_underflow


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
    """Run a binary, its twins and a reference on the same inputs, and hold each tensor to the thresholds.

    The arguments are those of `assert_close` as the user wrote them, with its thresholds by name in `limits`.
    """
    layers, exclude = layer_choice(layers), exclusions(exclude)
    alone = _wants_alone(alone, with_layers=bool(layers))
    thresholds = _thresholds(context, limits)
    build = context.load(binary, with_twins=bool(layers))
    input_sets = read_inputs(context, inputs, build, roll=partial(roll_on_reference, context, reference, build))
    source = run_reference(context, reference, build, input_sets, alone)
    executor = context.executor(build)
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
    measured = _Scorer(context, build, executor, source, input_sets, result).run_all()

    result.layers = layer_rows(build, source, result, measured, input_sets)
    result.setup = setup_of(executor, input_sets)
    require_judgement(result)
    result.verdict = verdict_of(result)
    if result.failing:
        explain_failure(build, result, measured, input_sets)
    result.describe(caption_of(context, build), build.layer_count)
    mark_if_hollow(build, source, result)
    warn_of_gaps(result, build, input_sets)
    if result.verdict is Verdict.FAIL:
        result.warnings += ClipWatch(input_sets).outliers()
        result.case = _save_case(context, build, reference, input_sets, result, measured)
    return result


def _wants_alone(written: Any, with_layers: bool) -> bool:
    alone = plain(written)
    if not isinstance(alone, bool):
        raise UsageError(f"alone is True or False, not {alone!r}.")
    if alone and not with_layers:
        raise UsageError("alone judges only layers, so it cannot go with layers=False (--outputs-only).")
    return alone


def _thresholds(context: Context, written: dict[str, Any]) -> Thresholds:
    """The user's limits for this device, checked."""
    limits = {key: for_device(value, context.device, key) for key, value in written.items()}
    if all(limit is None for limit in limits.values()):
        raise UsageError("assert_close needs a threshold: min_sqnr_db, min_cosine or max_steps.")
    numbers = {key: finite_number(limit, key) for key, limit in limits.items() if limit is not None}
    if abs(numbers.get("min_cosine", 0)) > 1:
        raise UsageError(f"min_cosine must be from -1 to 1, not {numbers['min_cosine']:g}.")
    if numbers.get("max_steps", 0) < 0:
        raise UsageError(f"max_steps must be 0 or more, not {numbers['max_steps']:g}.")
    return Thresholds(**numbers)


class _Scorer:
    """Runs a build's programs one after another, and scores their tensors against the reference.

    Whatever else the runs show goes straight into the result: hashes, ties, unmapped layers and twin gaps.
    """

    def __init__(
        self,
        context: Context,
        build: Build,
        executor: Executor,
        reference: Reference,
        input_sets: Sequence[InputSet],
        result: Closeness,
    ) -> None:
        self._context, self._build, self._executor = context, build, executor
        self._reference, self._input_sets, self._result = reference, input_sets, result
        self._positions = layer_positions(build)
        self._excluded = set(result.excluded)
        self._follower = Follower(context, build, reference, input_sets)
        self._measured: dict[Pair, Measured] = {"layers": Measured(), "outputs": Measured()}

    def run_all(self) -> dict[Pair, Measured]:
        """Run the twins and then, unless layers are judged alone, the shipped binary."""
        build, result = self._build, self._result
        runs = [self._run("layers", twin) for twin in build.twins]
        if result.alone:
            _set_edges_apart(build, result, self._measured["layers"].scores)
        else:
            shipped = self._run("outputs", build.shipped)
            for twin in runs:
                result.twin_gaps |= twin_gaps(shipped, twin)
            runs.append(shipped)
        for run in runs:
            for file in run.outputs.files.values():
                file.unlink(missing_ok=True)
        return self._measured

    def _run(self, pair: Pair, program: Program) -> Run:
        context, build, result, input_sets = self._context, self._build, self._result, self._input_sets
        outputs = run_or_blame(
            context, build, program, lambda each: self._executor.outputs(each, input_sets, pull_everything)
        )
        scored = self._score(program, outputs)
        self._measured[pair].scores |= scored
        self._look_for_underflow(pair, program, outputs, scored)
        on_plain = plain_outputs(context, build, program, self._executor, input_sets, outputs)
        leave_hashes(context, result, pair, program, outputs, self._positions, on_plain)
        if result.alone or pair == "outputs":
            for reason in hollow_reasons(build.shipped, input_sets, outputs):
                result.mark_hollow(reason)
        self._discard_inner_layers(outputs)
        self._note_unmapped(pair, program, scored)
        return Run(program, outputs)

    def _score(self, program: Program, outputs: Outputs) -> dict[str, Score]:
        result = self._result
        choices = self._follower.follow(program, outputs)
        scored = scores(self._build, program, self._reference, outputs)
        if result.alone:
            indices = {name: scored[name] for name in choices.indices & scored.keys()}
            scored = self._score_alone(program, outputs, scored) | indices
        result.tied += [name for name in choices.tied if name not in result.tied]
        return _with_choices(scored, choices, result.thresholds)

    def _score_alone(self, twin: Program, outputs: Outputs, cumulative: Mapping[str, Score]) -> dict[str, Score]:
        """Score the error that each layer adds by itself, for the layers whose inputs the twin exposes."""
        assert isinstance(self._reference, OnnxReference)
        alone = each_alone(self._context, self._reference, self._build, twin, outputs, cumulative)
        scored = scores(self._build, twin, alone, outputs)
        on_edge = edge_layers(self._build, [twin])
        judged = [name for name in scored if name not in on_edge]
        return {name: replace(scored[name], cumulative=cumulative[name].distance) for name in judged}

    def _look_for_underflow(self, pair: Pair, program: Program, outputs: Outputs, scored: Mapping[str, Score]) -> None:
        """Keep the underflow that explains a program's first failing tensor, while its layers are still on disk."""
        thresholds = self._result.thresholds
        failing = [name for name in scored if name not in self._excluded and scored[name].fails(thresholds)]
        first = min(failing, key=self._positions.__getitem__, default=None)
        if not first:
            return
        self._measured[pair].underflows[first] = find_underflow(
            self._build,
            program,
            outputs,
            self._reference,
            self._input_sets,
            scored=scored,
            failing=first,
            number=scored[first].first_failing_input(thresholds),
        )

    def _discard_inner_layers(self, outputs: Outputs) -> None:
        """Delete a run's files, except the final outputs, which the twin gaps still need."""
        finals = {spec.name for spec in self._build.shipped.graph.outputs}
        for (_, name), file in outputs.files.items():
            if name not in finals:
                file.unlink()

    def _note_unmapped(self, pair: Pair, program: Program, scored: Collection[str]) -> None:
        """List the layers that the reference lacks. It must have every final output."""
        wanted = [spec.name for spec in program.graph.outputs if spec.name not in self._excluded]
        lost = [name for name in wanted if name not in scored]
        if lost and pair == "outputs":
            label = self._reference.label
            raise UsageError(f"{label} has no tensor with the name and shape of the output {some(lost)}.")
        self._result.unmapped += [name for name in lost if name not in self._result.unmapped]


def _with_choices(scored: Mapping[str, Score], choices: Choices, thresholds: Thresholds) -> dict[str, Score]:
    """The scores once ties and random draws are allowed for."""
    found = {}
    for name, score in scored.items():
        opening = choices.drawn.get(name)
        # What follows from an unknown choice is set apart only if it fails: a match is evidence all the same.
        if not opening and score.fails(thresholds):
            opening = choices.unknown.get(name)
        if opening:
            found[name] = replace(score, distance=None, rests=[], dead=None, opening=opening)
        else:
            found[name] = replace(score, wrong_indices=tuple(choices.wrong.get(name, ())))
    return found


def _set_edges_apart(build: Build, result: Closeness, judged: Collection[str]) -> None:
    """Warn of the layers on the edge of a partial twin, instead of listing them as unmapped.

    Judged alone, such a layer would be charged with the error of all that the twin hides.
    """
    on_edge: set[str] = set()
    for twin in build.twins:
        on_edge |= edge_layers(build, [twin])
    names = [name for name in result.unmapped if name in on_edge and name not in judged]
    if names:
        result.warnings.append(f"Not judged alone, because the twin does not expose their inputs: {some(names, 10)}.")
    result.unmapped = [name for name in result.unmapped if name not in on_edge]


def _save_case(
    context: Context,
    build: Build,
    written_reference: Any,
    input_sets: Sequence[InputSet],
    result: Closeness,
    measured: Mapping[Pair, Measured],
) -> str | None:
    """Save a failure for `qnnval reduce`, and return its place. None if it cannot be reduced."""
    if not build.backend.compiles:
        return None
    reference = reference_file(context, written_reference, build)
    if reference is None:
        return None
    row = result.first_failing
    number = measured[row.pair].scores[row.layer].first_failing_input(result.thresholds)
    if any(each.original and each.is_much for each in input_sets[number].clipping.values()):
        return None  # a case holds only the device's bytes, with which the reference would be clipped too
    case = Case(kind="closeness", sides=[side_of(context, build)], layer=row.layer, thresholds=result.thresholds)
    case.reference = str(reference.path)
    if reference.encodings:
        case.reference_encodings = str(reference.encodings)
    return save_case(context, case, input_sets[number])
