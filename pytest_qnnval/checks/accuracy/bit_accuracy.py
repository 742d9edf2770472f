"""The bit-accuracy check: does a candidate give the same bytes as its baseline?

`check_bit_accuracy` loads the two builds, and `judge_pair` compares them: `comparison.py` pairs their programs, and
`pairs.py` runs each pair on the device. `old` is the baseline and `new` the candidate.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...artifacts.inputs import InputSet
from ...artifacts.manifest import Manifest
from ...backends.protocol import Build
from ...config.socs import describe_soc_model
from ...errors import QnnvalError, UsageError, Verdict
from ...records.results import Comparison
from ...scalars import plain
from ...wording import some
from ..context import Context
from ..graphs import unpicked_graphs, with_graph
from ..inputs import read_inputs
from ..loops.replay import GraphNotReached, Replay, as_replay
from ..provenance import caption_of, facts_of
from ..reduction.case import Case, first_input, save_case, side_of
from .comparison import Side, compare_builds, discard_pulled, measure_twin_gaps
from .twin_edges import may_start_earlier


def require_twins(build: Build) -> None:
    """Refuse a build that has no twin, and so no layers to compare."""
    if not build.twins:
        raise UsageError(
            f"{build.shipped.label} has no twin that outputs its layers, so they cannot be compared. Leave "
            "layers=False out of qnn.build, or build a twin (qnnval build --layers) and name it with layers=. To "
            "compare final outputs alone, give the check layers=False (--outputs-only)."
        )


def require_baseline(context: Context, candidate: Build, baseline: Any, with_twins: bool) -> Build | None:
    """Load the baseline that the user named, or else build the candidate's recipe without P.

    None if the candidate is pinned to P=0, and so is the baseline itself.
    """
    label, backend = candidate.shipped.label, candidate.backend
    if baseline is not None:
        named = context.load(baseline, with_twins)
        if type(named.backend) is not type(backend):
            raise UsageError(f"{label} runs on {backend.title} and its baseline on {named.backend.title}: no pair.")
        return named
    if candidate.recipe is None:
        why = "was not built by qnn.build" if backend.compiles else f"runs on {backend.title}, which has no P points"
        raise UsageError(f"{label} {why}, so name its baseline with baseline=.")
    return candidate.baseline(with_twins)


def _pairing_notes(baseline: Build, candidate: Build) -> list[str]:
    """Refuse builds that are no pair, and return a warning if more than P sets them apart."""
    old, new = baseline.shipped, candidate.shipped
    if None not in (old.info.soc_model, new.info.soc_model) and old.info.soc_model != new.info.soc_model:
        raise UsageError(
            f"{old.label} is for {describe_soc_model(old.info.soc_model)} and {new.label} for "
            f"{describe_soc_model(new.info.soc_model)}. Bit accuracy is only promised on one SoC."
        )
    difference = old.stated_difference(new)
    if baseline.manifest and candidate.manifest:
        if baseline.manifest.model_sha256 != candidate.manifest.model_sha256:
            return ["These binaries were built from different model files."]
        has_same_graphs = old.info.graphs == new.info.graphs
        is_same_graph = old.graph == new.graph
        are_two_graphs_of_like_files = has_same_graphs and not is_same_graph
        is_one_graph_among_different_others = is_same_graph and not has_same_graphs
        is_still_a_pair = are_two_graphs_of_like_files or is_one_graph_among_different_others
        if _is_built_alike(baseline.manifest, candidate.manifest) and not is_still_a_pair:
            raise UsageError(
                f"{new.label} is the same build as {old.label} (one model, SDK and set of options, "
                f"P={baseline.manifest.options.p}), so comparing them would prove nothing."
            )
    elif difference and candidate.twins:
        raise UsageError(f"These binaries differ in more than P: {difference}. For two SDKs, use qnnval upgrade.")
    return [f"These binaries differ in more than P: {difference}."] if difference else []


def _is_built_alike(ours: Manifest, theirs: Manifest) -> bool:
    return (
        ours.options == theirs.options
        and ours.sdk_build == theirs.sdk_build
        and ours.compiler == theirs.compiler
        and ours.extras_digest == theirs.extras_digest
    )


def wants_layers(written: Any) -> bool:
    """The user's `layers=`, which must be a bool here."""
    layers = plain(written)
    if not isinstance(layers, bool):
        raise UsageError("layers is True or False here. Patterns go to qnn.build, which makes the twin.")
    return layers


def check_bit_accuracy(
    context: Context, candidate: Any, baseline: Any, inputs: Any, layers: bool, repeats: int
) -> Comparison:
    """Compare a candidate with its baseline byte for byte, in each of its graphs unless one is picked.

    The arguments are those of `assert_bit_accurate` as the user wrote them.
    """
    layers, repeats = wants_layers(layers), plain(repeats)
    if isinstance(repeats, bool) or not isinstance(repeats, int) or repeats < 1:
        raise UsageError(f"repeats must be 1 or more, not {repeats!r}.")
    inputs = as_replay(inputs, candidate) or inputs
    graphs = unpicked_graphs(context, candidate)
    if graphs:
        return _check_each_graph(context, graphs, candidate, baseline, inputs=inputs, layers=layers, repeats=repeats)
    new = context.load(candidate, layers)
    old = require_baseline(context, new, baseline, layers)
    return _check_graph(context, old, new, inputs, layers, repeats)


def _require_same_graphs(context: Context, graphs: Sequence[str], baseline: Any) -> None:
    theirs = unpicked_graphs(context, baseline)
    if set(theirs) != set(graphs):
        held = some(theirs, 12) or "only one"
        raise UsageError(
            f"The candidate holds the graphs {some(graphs, 12)}, and the baseline {held}. "
            "Pick a graph in each with graph= or --graph."
        )


def _check_each_graph(
    context: Context, graphs: Sequence[str], candidate: Any, baseline: Any, *, inputs: Any, layers: bool, repeats: int
) -> Comparison:
    """Check the graphs of one binary in turn, and join their results."""
    if baseline is not None:
        _require_same_graphs(context, graphs, baseline)
    builds = {graph: replace(context.load(with_graph(candidate, graph), layers), other_graphs=()) for graph in graphs}
    results = {}
    unreached = []
    for graph, new in builds.items():
        named = None if baseline is None else with_graph(baseline, graph)
        old = require_baseline(context, new, named, layers)
        try:
            results[graph] = _check_graph(context, old, new, inputs, layers, repeats)
        except GraphNotReached:
            unreached.append(graph)
            continue
        except QnnvalError as error:
            if not all(results.values()):  # a failure that has been found is not lost with a later graph
                assert old
                failure = Comparison.of_graphs(results, caption_of(context, new), old.shipped.label)
                failure.warnings.append(f"The check ended at the graph {graph!r}: {error}")
                return failure
            is_from_the_loop = isinstance(inputs, Replay) and inputs.rollout is None
            if isinstance(error, UsageError) and not is_from_the_loop:
                raise UsageError(f"In the graph {graph!r}: {error}") from None
            raise
        if old is None:  # the candidate is its own baseline, so no graph can be judged
            return results[graph]
    assert old
    return Comparison.of_graphs(results, caption_of(context, new), old.shipped.label, unreached)


def _check_graph(
    context: Context, old: Build | None, new: Build, inputs: Any, layers: bool, repeats: int
) -> Comparison:
    """Check one graph of the candidate `new` against the baseline `old`, and save a failure for `qnnval reduce`."""
    if old is None:
        summary = f"{new.model_name} is pinned to P=0, which is the baseline itself"
        return Comparison(verdict=Verdict.NOT_JUDGED, summary=summary, binary=facts_of(new))
    if layers:
        require_twins(old)
        require_twins(new)
    input_sets = read_inputs(context, inputs, new, old)
    result = judge_pair(context, old, new, input_sets, repeats)
    if not result and new.backend.compiles:  # a result is false unless it passed
        case = Case(kind="bit accuracy", sides=[side_of(context, old), side_of(context, new)])
        result.case = save_case(context, case, first_input(result.divergences, input_sets))
    return result


def judge_pair(
    context: Context,
    old: Build,
    new: Build,
    input_sets: Sequence[InputSet],
    repeats: int = 1,
    workers: int | None = None,
    only_p_differs: bool = True,
) -> Comparison:
    """Compare the candidate `new` with the baseline `old` on one device, and put the result into words.

    Without `only_p_differs` they are meant to differ in other options too, and are not checked to be a pair.
    """
    notes = _pairing_notes(old, new) if only_p_differs else []
    executor = context.executor(new)
    result, findings, pairs = compare_builds(
        context, Side(executor, old), Side(executor, new), input_sets, repeats=repeats, workers=workers
    )
    result.warnings += notes
    caption = caption_of(context, new)
    remarks = caption.graphs
    if repeats > 1:
        remarks += f", {repeats} runs"
    if new.twins and not (old.manifest and new.manifest):
        remarks += ", twins as declared"
    if not result:
        lead = result.divergences[0]
        result.files = findings.save(lead, context.folders.evidence)
        if lead.pair == "layers":
            result.warnings += may_start_earlier(new, lead.layer)
    result.twin_gaps = measure_twin_gaps(pairs, may_run_again=bool(result))
    equal_runs = max((pair.equal_runs for pair in pairs if pair.differing), default=0)
    result.describe(caption, old.shipped.label, result.coverage + remarks, equal_runs)
    discard_pulled(pairs)
    return result
