"""Is a candidate bit-accurate with its baseline?"""

from collections.abc import Sequence
from typing import Any

from ..artifacts.builds import Build
from ..artifacts.inputs import Sample
from ..config.socs import describe_soc_model
from ..errors import UsageError, Verdict
from ..records.results import Comparison
from ..scalars import plain
from ..wording import counted
from .comparison import Side, compare_builds, coverage, discard_pulled
from .context import Context, facts_of, is_tflite
from .findings import Findings, explain, name_of, overview
from .hollow import graph_coverage
from .pairs import Match


def require_twins(build: Build) -> None:
    if not build.twins:
        raise UsageError(
            f"{build.shipped.label} has no twin that outputs its layers, so they cannot be compared. Build one "
            "(qnnval build --layers) and name it with layers=, or compare final outputs alone with layers=False "
            "(--outputs-only)."
        )


def require_baseline(context: Context, candidate: Build, baseline: Any, with_twins: bool) -> Build | None:
    """None if the candidate is pinned to P=0, and so is the baseline itself."""
    if baseline is not None:
        return context.load(baseline, with_twins)
    if candidate.binary._recipe is None:
        raise UsageError(f"{candidate.shipped.label} was not built by qnn.build, so name its baseline with baseline=.")
    return context.baseline_of(candidate, with_twins)


def _pairing_notes(baseline: Build, candidate: Build) -> list[str]:
    """Refuses builds that are no pair, and says what else sets them apart than P."""
    old, new = baseline.shipped, candidate.shipped
    if None not in (old.info.soc_model, new.info.soc_model) and old.info.soc_model != new.info.soc_model:
        raise UsageError(
            f"{old.label} is for {describe_soc_model(old.info.soc_model)} and {new.label} for "
            f"{describe_soc_model(new.info.soc_model)}. Bit accuracy is only promised on one SoC."
        )
    difference = old.stated_difference(new)
    if not (baseline.manifest and candidate.manifest):
        if difference and candidate.twins:
            raise UsageError(f"These binaries differ in more than P: {difference}. For two SDKs, use qnnval upgrade.")
        return [f"These binaries differ in more than P: {difference}."] if difference else []
    ours, theirs = baseline.manifest, candidate.manifest
    if ours.model_sha256 != theirs.model_sha256:
        return ["These binaries were built from different model files."]
    recipes = [(m.options, m.sdk_build, m.compiler, m.extras_digest) for m in (ours, theirs)]
    if recipes[0] == recipes[1] and (old.info.graphs == new.info.graphs) == (old.graph == new.graph):
        raise UsageError(
            f"{new.label} is the same build as {old.label} (one model, SDK and set of options, P={ours.options.p}), "
            "so comparing them would prove nothing."
        )
    return [f"These binaries differ in more than P: {difference}."] if difference else []


def wants_layers(written: Any) -> bool:
    if not isinstance(layers := plain(written), bool):
        raise UsageError("layers is True or False here. Patterns go to qnn.build, which makes the twin.")
    return layers


def check_bit_accuracy(
    context: Context, candidate: Any, baseline: Any, inputs: Any, layers: bool, repeats: int
) -> Comparison:
    layers, repeats = wants_layers(layers), plain(repeats)
    if isinstance(repeats, bool) or not isinstance(repeats, int) or repeats < 1:
        raise UsageError(f"repeats must be 1 or more, not {repeats!r}.")
    if is_tflite(candidate):
        raise UsageError("The delegate has no P points, so a TFLite model has no baseline to be bit-accurate with.")
    new = context.load(candidate, layers)
    old = require_baseline(context, new, baseline, layers)
    if old is None:
        summary = f"{new.model_name} is pinned to P=0, which is the baseline itself"
        return Comparison(verdict=Verdict.NOT_JUDGED, summary=summary, binary=facts_of(new))
    if layers:
        require_twins(old)
        require_twins(new)
    return judge_pair(context, old, new, context.samples(inputs, new, old), repeats)


def judge_pair(
    context: Context, old: Build, new: Build, samples: Sequence[Sample], repeats: int = 1, workers: int | None = None
) -> Comparison:
    notes = _pairing_notes(old, new)
    executor = context.executor()
    sides = Side(executor, old), Side(executor, new)
    result, findings, matches = compare_builds(context, *sides, samples, repeats=repeats, workers=workers)
    result.warnings += notes
    covered = coverage(result) + graph_coverage(context, new) + (f", {repeats} runs" if repeats > 1 else "")
    if new.twins and not (old.manifest and new.manifest):
        covered += ", twins as declared"
    if result:
        result.summary = f"{new.shipped.label} is bit-accurate with {old.shipped.label}: {covered}, {context.place}"
    else:
        _describe_failure(context, result, findings, matches)
        result.details.insert(-1, f"covered: {covered}")
    discard_pulled(matches)
    return result


def _describe_failure(context: Context, result: Comparison, findings: Findings, matches: Sequence[Match]) -> None:
    lead, shipped = result.divergences[0], matches[-1]
    layers = [d for d in result.divergences if d.pair == "layers"]
    outputs = [d for d in result.divergences if d.pair == "outputs"]
    where = f"first at layer {lead.position}" if lead.pair == "layers" else "in the output"
    result.summary = (
        f"{shipped.candidate.program.label} differs from {shipped.baseline.program.label} {where}, {name_of(lead)}, "
        f"{context.place}"
    )
    details = [*explain(lead), *overview(result.divergences)]
    if equal_runs := max((match.equal_runs for match in matches if match.differing), default=0):
        details.append(f"the candidate disagrees with itself: it matched in {counted(equal_runs, 'earlier run')}")
    if layers and result.order == "inferred":
        details.append("without a manifest, the order is inferred from tensor ids, and ops and edges are not known")
    if not outputs:
        details.append(
            "the shipped binaries' final outputs are equal: a later layer masks the difference for these inputs"
        )
    elif layers:
        details.append(
            f"{counted(len(outputs), 'final output')} of the shipped binary differ{'s' * (len(outputs) == 1)} too"
        )
    elif len(matches) > 1:
        details.append("not reproduced when instrumented: the twins are equal in every layer that they expose")
    result.files = findings.save(lead, context.evidence)
    details += [f"{side} tensor: {path}" for side, path in zip(("baseline", "candidate"), result.files, strict=False)]
    if layers:
        advice = (
            "check that only P differs between the builds; if so, pick another P (qnnval sweep) and report this layer"
        )
    elif len(matches) > 1:
        advice = "expose fewer layers with qnn.build(layers=PATTERN), which changes the program less"
    else:
        advice = "compare with twins to find the layer"
    result.details = [*details, f"next: {advice}"]
