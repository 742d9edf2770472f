"""Two builds, compared as two pairs: shipped against shipped, and twin against twin."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..accuracy.locate import spec_differences
from ..artifacts.builds import Build, Program
from ..artifacts.inputs import Sample
from ..errors import CheckFailed, UsageError, Verdict
from ..host.parallel import in_parallel
from ..records.results import Comparison, Pair
from ..runners.executor import Executor
from ..wording import counted
from .context import Context, facts_of, setup_of
from .findings import Findings
from .hashes import leave_hashes
from .hollow import hollow_reasons, ignores_inputs, warn_of_gaps
from .pairs import Match, Run


@dataclass(frozen=True)
class Side:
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
    samples: Sequence[Sample],
    *,
    repeats: int = 1,
    every_difference: bool = False,
    workers: int | None = None,
) -> tuple[Comparison, Findings, list[Match]]:
    """The comparison's verdict is by bytes alone, and its words are left to the caller."""
    old, new = baseline.build, candidate.build
    order = _layer_order(old, new)
    programs: list[tuple[Pair, Program, Program]] = [("layers", *twins) for twins in _twin_pairs(old, new)]
    programs.append(("outputs", old.shipped, new.shipped))
    matches = []
    for pair, expected, observed in programs:
        baseline.executor.check(expected)
        candidate.executor.check(observed)
        require_same_inputs(expected, observed)
        if (
            expected.sha256 == observed.sha256
            and expected.graph == observed.graph
            and baseline.executor is candidate.executor
        ):
            raise UsageError(
                f"{observed.label} has the same bytes as {expected.label}, so comparing them would prove nothing. "
                "Check that these are the intended files and that P took effect."
            )
        if not observed.graph.outputs:
            raise UsageError(f"{observed.label} has no outputs, so there is nothing to compare.")
        matches.append(Match(pair, Run(baseline.executor, expected), Run(candidate.executor, observed), samples, order))

    def run(match: Match) -> None:
        match.run_baseline(context.scratch)
        match.run_candidate(repeats, every_difference, context.keep_golden)
        match.confirm_mismatch()

    context.progress(f"running {new.shipped.label} against {old.shipped.label}, {counted(len(samples), 'input')}")
    in_parallel(run, matches, workers or candidate.executor.parallel_runs)
    findings = Findings(matches, old.notes.ops or new.notes.ops)
    final, compared = matches[-1].observed, {name for match in matches[:-1] for name in match.comparable}
    result = Comparison(
        verdict=Verdict.FAIL if findings.divergences else Verdict.PASS,
        summary="",
        binary=facts_of(new),
        baseline=facts_of(old),
        setup=setup_of(candidate.executor, samples),
        layers_compared=len(compared),
        layers_total=old.layer_count or new.layer_count,
        order="recorded" if old.notes.ops or new.notes.ops else "inferred",
        divergences=findings.divergences,
        ignores_inputs=ignores_inputs(samples, final),
    )
    for match in matches:
        leave_hashes(context, result, match.pair, match.candidate.program, match.observed, order)
    for reason in hollow_reasons(context, new.shipped, samples, final):
        result.mark_hollow(reason)
    shipped = matches[-1].specs.keys()
    if new.twins and compared <= shipped and (result.layers_total or math.inf) > len(shipped):
        result.mark_hollow("No inner layer was compared: the twins have only the final outputs in common.")
    warn_of_gaps(context, result, new, samples)
    return result, findings, matches


def discard_pulled(matches: Sequence[Match]) -> None:
    for match in matches:
        for path in (*match.observed.files.values(), *match.baseline_files.values()):
            path.unlink(missing_ok=True)


def coverage(result: Comparison) -> str:
    assert result.setup
    outputs = counted(len(result.hashes["outputs"]), "shipped output")
    if "layers" not in result.hashes:
        layers = "no layers"
    elif result.layers_total:
        layers = f"{result.layers_compared:,} of {counted(result.layers_total, 'layer')}"
    else:
        layers = f"{result.layers_compared:,} of {counted(len(result.hashes['layers']), 'exposed layer')}"
    return f"{layers}, {counted(result.setup.input_count, 'input')}, {outputs}"
