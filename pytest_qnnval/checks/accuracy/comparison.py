"""Two builds, compared as two pairs: shipped against shipped, and twin against twin."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...accuracy.locate import spec_differences
from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...backends.protocol import Build
from ...errors import CheckFailed, UsageError, Verdict
from ...host.parallel import in_parallel
from ...records.results import Comparison, Pair, TwinGap
from ...runners.executor import Executor
from ...wording import counted
from ..blame import held_against
from ..context import Context
from ..hashes import leave_hashes, plain_outputs
from ..hollow import hollow_reasons, ignores_inputs, warn_of_gaps
from ..provenance import facts_of, setup_of
from .findings import Findings
from .pairs import Placement, ProgramPair
from .twin_gap import twin_gaps, unequal_outputs


@dataclass(frozen=True)
class Side:
    """A build, and the executor that runs it."""

    executor: Executor
    build: Build


def _layer_order(baseline: Build, candidate: Build) -> dict[str, int]:
    """By whichever build recorded its ops. A layer that only the other has goes after its predecessor there."""
    first, second = (candidate, baseline) if candidate.notes.ops and not baseline.notes.ops else (baseline, candidate)
    places = {name: (place, 0) for place, name in enumerate(first.layer_order())}
    previous = (-1, 0)
    for name in second.layer_order():
        previous = places.setdefault(name, (previous[0], previous[1] + 1))
    return {name: place for place, name in enumerate(sorted(places, key=places.__getitem__))}


def _twin_pairs(baseline: Build, candidate: Build) -> list[tuple[Program, Program]]:
    if len(baseline.twins) != len(candidate.twins):
        raise UsageError(
            f"{baseline.shipped.label} has {counted(len(baseline.twins), 'twin')} and {candidate.shipped.label} has "
            f"{len(candidate.twins)}. Exposing layers changes the program, so both need twins of the same layers."
        )
    unpaired, pairs = list(candidate.twins), []
    for twin in baseline.twins:
        names = {spec.name for spec in twin.graph.outputs}
        shared = [len(names & {spec.name for spec in other.graph.outputs}) for other in unpaired]
        pairs.append((twin, unpaired.pop(shared.index(max(shared)))))
    return pairs


def require_same_inputs(baseline: Program, candidate: Program) -> None:
    for name, problem in spec_differences(baseline.graph.inputs, candidate.graph.inputs).items():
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
) -> tuple[Comparison, Findings, list[ProgramPair]]:
    """The comparison's verdict is by bytes alone, and its words are left to the caller."""
    old, new = baseline.build, candidate.build
    order = _layer_order(old, new)
    programs: list[tuple[Pair, Program, Program]] = [("layers", *twins) for twins in _twin_pairs(old, new)]
    programs.append(("outputs", old.shipped, new.shipped))
    pairs = []
    for kind, expected, observed in programs:
        baseline.executor.check(expected)
        candidate.executor.check(observed)
        with held_against(new):
            require_same_inputs(expected, observed)
        if expected.identity == observed.identity and baseline.executor is candidate.executor:
            raise UsageError(
                f"{observed.label} has the same bytes as {expected.label}, so comparing them would prove nothing. "
                "Check that these are the intended files and that P took effect."
            )
        if not observed.graph.outputs:
            raise UsageError(f"{observed.label} has no outputs, so there is nothing to compare.")
        pairs.append(
            ProgramPair(
                kind,
                Placement(baseline.executor, expected),
                Placement(candidate.executor, observed),
                input_sets,
                order,
                new.shipped.graph.outputs,
            )
        )

    def run(pair: ProgramPair) -> None:
        with held_against(old):
            pair.run_baseline(context.folders.scratch)
        with held_against(new):
            pair.run_candidate(repeats, every_difference, context.keep_golden)
        with held_against(old):
            pair.confirm_mismatch()

    context.progress(f"running {new.shipped.label} against {old.shipped.label}, {counted(len(input_sets), 'input')}")
    in_parallel(run, pairs, workers or candidate.executor.parallel_runs)
    findings = Findings(pairs, old.notes.ops or new.notes.ops)
    final, compared = pairs[-1].observed, {name for pair in pairs[:-1] for name in pair.comparable}
    result = Comparison(
        verdict=Verdict.FAIL if findings.divergences else Verdict.PASS,
        summary="",
        binary=facts_of(new),
        baseline=facts_of(old),
        setup=setup_of(candidate.executor, input_sets),
        layers_compared=len(compared),
        layers_total=old.layer_count or new.layer_count,
        order="recorded" if old.notes.ops or new.notes.ops else "inferred",
        divergences=findings.divergences,
        ignores_inputs=ignores_inputs(input_sets, final),
    )
    for pair in pairs:
        program = pair.candidate.program
        plain = plain_outputs(context, new, program, candidate.executor, input_sets, pair.observed)
        leave_hashes(context, result, pair.pair, program, pair.observed, order, plain)
    for reason in hollow_reasons(new.shipped, input_sets, final):
        result.mark_hollow(reason)
    shipped = pairs[-1].specs.keys()
    if new.twins and compared <= shipped and (result.layers_total or math.inf) > len(shipped):
        result.mark_hollow("No inner layer was compared: the twins have only the final outputs in common.")
    warn_of_gaps(result, new, input_sets)
    return result, findings, pairs


def measure_twin_gaps(pairs: Sequence[ProgramPair], may_run_again: bool) -> dict[str, TwinGap]:
    """The candidate's. If the outputs that differ were not at hand, one input is run again for them."""
    shipped = pairs[-1]
    gaps: dict[str, TwinGap] = {}
    for twin in pairs[:-1]:
        runs = (shipped.candidate.program, shipped.observed, twin.candidate.program, twin.observed)
        unsized = {name for name, gap in twin_gaps(*runs).items() if not gap.equal and gap.sqnr_db is None}
        keys = [key for name, where in unequal_outputs(*runs).items() if name in unsized for key in where]
        for pair in (shipped, twin) if keys and may_run_again else ():
            pair.pull_again([key for key in keys if key[0] == keys[0][0]])
        gaps |= {name: gap for name, gap in twin_gaps(*runs).items() if name not in gaps or not gap.equal}
    return gaps


def discard_pulled(pairs: Sequence[ProgramPair]) -> None:
    for pair in pairs:
        for path in (*pair.observed.files.values(), *pair.baseline_files.values()):
            path.unlink(missing_ok=True)
