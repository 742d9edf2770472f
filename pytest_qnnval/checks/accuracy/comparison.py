"""Two builds, compared as two pairs: shipped against shipped, and twin against twin."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...accuracy.locate import spec_differences
from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...backends.protocol import Build
from ...errors import CheckFailed, UsageError, Verdict
from ...host.parallel import in_parallel
from ...records.results import Comparison, Pair, TwinGap
from ...runners.executor import Executor, Key
from ...wording import counted
from ..blame import held_against
from ..context import Context
from ..hashes import leave_hashes, plain_outputs
from ..hollow import hollow_reasons, ignores_inputs, warn_of_gaps
from ..provenance import facts_of, setup_of
from .findings import Findings
from .pairs import Placement, ProgramPair
from .twin_gap import Run, twin_gaps, unequal_outputs


@dataclass(frozen=True)
class Side:
    """A build, and the executor that runs it."""

    executor: Executor
    build: Build


class Compared(NamedTuple):
    """The outcome of `compare_builds`."""

    result: Comparison
    findings: Findings
    pairs: list[ProgramPair]
    """Those of the twins, and last that of the shipped binaries."""


def _layer_order(baseline: Build, candidate: Build) -> dict[str, int]:
    """The place in graph order of each layer of either build, counted from 0.

    The order is that of whichever build recorded its ops. A layer that only the other has follows its predecessor.
    """
    leader, other = baseline, candidate
    if candidate.notes.ops and not baseline.notes.ops:
        leader, other = candidate, baseline
    # A sort key is the place of a layer in the leader, and how many layers later this one comes in the other.
    sort_keys = {name: (place, 0) for place, name in enumerate(leader.layer_order())}
    place, offset = -1, 0
    for name in other.layer_order():
        place, offset = sort_keys.setdefault(name, (place, offset + 1))
    return {name: place for place, name in enumerate(sorted(sort_keys, key=sort_keys.__getitem__))}


def _twin_pairs(baseline: Build, candidate: Build) -> list[tuple[Program, Program]]:
    """Pair each twin of the baseline with the candidate's that shares the most layers with it."""
    if len(baseline.twins) != len(candidate.twins):
        raise UsageError(
            f"{baseline.shipped.label} has {counted(len(baseline.twins), 'twin')} and {candidate.shipped.label} has "
            f"{len(candidate.twins)}. Exposing layers changes the program, so both need twins of the same layers."
        )
    unpaired, pairs = list(candidate.twins), []
    for twin in baseline.twins:
        counts = [_count_shared_outputs(twin, other) for other in unpaired]
        partner = unpaired.pop(counts.index(max(counts)))
        pairs.append((twin, partner))
    return pairs


def _count_shared_outputs(first: Program, second: Program) -> int:
    names = {spec.name for spec in first.graph.outputs}
    return len(names.intersection(spec.name for spec in second.graph.outputs))


def require_same_inputs(baseline: Program, candidate: Program) -> None:
    """Fail the check if the two programs' inputs differ in name, type, shape or encoding."""
    problems = spec_differences(baseline.graph.inputs, candidate.graph.inputs)
    if problems:
        name, problem = next(iter(problems.items()))
        raise CheckFailed(f"{candidate.label} takes other inputs than {baseline.label}: the input {name!r} {problem}.")


def compare_builds(
    context: Context,
    baseline: Side,
    candidate: Side,
    input_sets: Sequence[InputSet],
    *,
    repeats: int = 1,
    every_difference: bool = False,
    workers: int | None = None,
) -> Compared:
    """Run two builds on the same inputs, and compare their tensors byte for byte.

    The verdict is by bytes alone, and the result's words are left to the caller. The candidate runs up to `repeats`
    times. With `every_difference`, all tensors that differ are pulled, and not only those of the earliest input.
    """
    old, new = baseline.build, candidate.build
    order = _layer_order(old, new)

    def paired(kind: Pair, expected: Program, observed: Program) -> ProgramPair:
        _require_comparable(baseline, candidate, expected, observed)
        return ProgramPair(
            pair=kind,
            baseline=Placement(baseline.executor, expected),
            candidate=Placement(candidate.executor, observed),
            input_sets=input_sets,
            order=order,
            finals=new.shipped.graph.outputs,
        )

    def run(pair: ProgramPair) -> None:
        with held_against(old):
            pair.run_baseline(context.folders.scratch)
        with held_against(new):
            pair.run_candidate(repeats, every_difference, context.keep_golden)
        with held_against(old):
            pair.confirm_mismatch()

    twins = [paired("layers", expected, observed) for expected, observed in _twin_pairs(old, new)]
    shipped = paired("outputs", old.shipped, new.shipped)
    pairs = [*twins, shipped]
    context.progress(f"running {new.shipped.label} against {old.shipped.label}, {counted(len(input_sets), 'input')}")
    in_parallel(run, pairs, workers or candidate.executor.parallel_runs)

    ops = old.notes.ops or new.notes.ops
    findings = Findings(pairs, ops)
    compared: set[str] = set()
    for pair in twins:
        compared.update(pair.comparable)
    result = Comparison(
        verdict=Verdict.FAIL if findings.divergences else Verdict.PASS,
        summary="",
        binary=facts_of(new),
        baseline=facts_of(old),
        setup=setup_of(candidate.executor, input_sets),
        layers_compared=len(compared),
        layers_total=old.layer_count or new.layer_count,
        order="recorded" if ops else "inferred",
        divergences=findings.divergences,
        ignores_inputs=ignores_inputs(input_sets, shipped.observed),
    )
    for pair in pairs:  # the hashes go into the record, for `--qnn-against` in a later run
        program = pair.candidate.program
        plain = plain_outputs(context, new, program, candidate.executor, input_sets, pair.observed)
        leave_hashes(context, result, pair.pair, program, pair.observed, order, plain)
    _mark_if_hollow(result, new, shipped, compared)
    warn_of_gaps(result, new, input_sets)
    return Compared(result, findings, pairs)


def _require_comparable(baseline: Side, candidate: Side, expected: Program, observed: Program) -> None:
    """Refuse two programs that cannot run here, or whose comparison would prove nothing."""
    baseline.executor.check(expected)
    candidate.executor.check(observed)
    with held_against(candidate.build):
        require_same_inputs(expected, observed)
    if expected.identity == observed.identity and baseline.executor is candidate.executor:
        raise UsageError(
            f"{observed.label} has the same bytes as {expected.label}, so comparing them would prove nothing. "
            "Check that these are the intended files and that P took effect."
        )
    if not observed.graph.outputs:
        raise UsageError(f"{observed.label} has no outputs, so there is nothing to compare.")


def _mark_if_hollow(result: Comparison, candidate: Build, shipped: ProgramPair, compared: set[str]) -> None:
    """Note each reason why a pass would show less than it seems to. `compared` are the twins' common layers."""
    for reason in hollow_reasons(candidate.shipped, shipped.input_sets, shipped.observed):
        result.mark_hollow(reason)
    finals = shipped.specs.keys()
    may_have_inner_layers = not result.layers_total or result.layers_total > len(finals)
    if candidate.twins and compared <= finals and may_have_inner_layers:
        result.mark_hollow("No inner layer was compared: the twins have only the final outputs in common.")


def measure_twin_gaps(pairs: Sequence[ProgramPair], may_run_again: bool) -> dict[str, TwinGap]:
    """How far the final outputs of the candidate's twins are from those of its shipped binary.

    If the outputs that differ were not pulled, and `may_run_again`, one input is run again for them.
    """
    *twins, shipped = pairs
    gaps: dict[str, TwinGap] = {}
    for twin in twins:
        keys = _keys_to_size_gaps(_candidate_run(shipped), _candidate_run(twin))
        if keys and may_run_again:
            shipped.pull_again(keys)
            twin.pull_again(keys)
        for name, gap in twin_gaps(_candidate_run(shipped), _candidate_run(twin)).items():
            if name not in gaps or not gap.equal:
                gaps[name] = gap
    return gaps


def _candidate_run(pair: ProgramPair) -> Run:
    return Run(pair.candidate.program, pair.observed)


def _keys_to_size_gaps(shipped: Run, twin: Run) -> list[Key]:
    """The tensors of one input that would give a size to gaps that have none yet."""
    gaps = twin_gaps(shipped, twin)
    keys = []
    for name, unequal in unequal_outputs(shipped, twin).items():
        if gaps[name].sqnr_db is None:
            keys += unequal
    if not keys:
        return []
    first_input, _ = keys[0]
    return [(number, name) for number, name in keys if number == first_input]


def discard_pulled(pairs: Sequence[ProgramPair]) -> None:
    """Delete the host's copies of the pairs' tensors."""
    for pair in pairs:
        for path in (*pair.observed.files.values(), *pair.baseline_files.values()):
            path.unlink(missing_ok=True)
