"""What does a new SDK change, where does it start, and was it the runtime or the compiler?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..accuracy.difference import Difference
from ..artifacts.builds import Build
from ..artifacts.declarations import Binary, Recipe
from ..artifacts.inputs import Sample
from ..config.sdk import Sdk, release_of, short_version
from ..errors import UsageError, Verdict
from ..records.results import Comparison, Divergence, Upgrade
from ..records.waivers import apply_waivers, read_waivers
from ..wording import counted, some
from .bit_accuracy import require_twins, wants_layers
from .comparison import Side, compare_builds, coverage, discard_pulled
from .context import Context, facts_of
from .findings import explain, name_of, overview
from .hollow import graph_coverage


def old_build(context: Context, old_sdk: Sdk, recipe: Recipe, shipped: Binary | None) -> Build:
    """The shipped binary if there is one, which may borrow the twin of a rebuild that gives the very same bytes."""
    with_twins = bool(recipe.layers)
    given = context.load(shipped, with_twins) if shipped else None
    if given and (given.twins or not with_twins):
        return given
    rebuilt = context.load(context.builder(old_sdk).build(recipe), with_twins)
    if given and given.shipped.sha256 != rebuilt.shipped.sha256:
        require_twins(given)
    return rebuilt


def revalidate(context: Context, old_sdk: Sdk, binary: Any, inputs: Any, layers: bool) -> Upgrade:
    """For a binary that a test uses. One that was built elsewhere can only show the runtime's share."""
    layers = wants_layers(layers)
    new = context.load(binary, layers)
    recipe = new.binary._recipe
    old = new
    if recipe:
        same = replace(recipe, layers=layers and recipe.layers, graph=new.binary.graph)
        old = context.load(context.builder(old_sdk).build(same), layers)
    return check_upgrade(context, old_sdk, old, new, context.samples(inputs, new, default="random"))


def _changed(comparison: Comparison) -> list[Divergence]:
    """A compiler is free to add or drop an intermediate tensor, so those are listed and not judged."""
    return [d for d in comparison.divergences if not _is_one_sided(d)]


def _is_one_sided(divergence: Divergence) -> bool:
    return divergence.pair == "layers" and (divergence.problem or "").startswith(("is missing", "exists only"))


def check_upgrade(context: Context, old_sdk: Sdk, old: Build, new: Build, samples: Sequence[Sample]) -> Upgrade:
    before, after = context.executor(old_sdk), context.executor(context.settings.build_sdk())
    from_sdk, to_sdk = before.runtime.build_id, after.runtime.build_id
    if from_sdk == to_sdk:
        raise UsageError(f"The old and the new SDK are both {to_sdk}, so there is no upgrade to check.")
    result = Upgrade(verdict=Verdict.PASS, summary="", from_sdk=from_sdk, to_sdk=to_sdk, binary=facts_of(new))
    title = f"{new.shipped.label} from SDK {short_version(from_sdk)} to {short_version(to_sdk)} {context.place}"
    if old is new and (release_of(old.shipped.info.sdk_build) or ()) > (release_of(from_sdk) or ()):
        result.verdict = Verdict.NOT_JUDGED
        result.summary = f"{title}: it was built elsewhere with the new SDK, so there is no old result to compare with"
        return result
    waivers = read_waivers(context.settings.waivers)
    measured: dict[int, Sequence[Difference]] = {}

    def compare(baseline: Side, candidate: Side) -> Comparison:
        comparison, findings, matches = compare_builds(
            context, baseline, candidate, samples, every_difference=bool(waivers)
        )
        measured.update({id(d): findings.measured.get((d.pair, d.layer), ()) for d in comparison.divergences})
        changed = _changed(comparison)
        comparison.verdict = Verdict.FAIL if changed else Verdict.PASS
        comparison.files = findings.save(changed[0], context.evidence) if changed else []
        comparison.summary = _share(changed)
        discard_pulled(matches)
        return comparison

    result.runtime = result.total = compare(Side(before, old), Side(after, old))
    if old is not new:
        result.compiler = result.total = compare(Side(after, old), Side(after, new))
        if not result.runtime:
            result.total = compare(Side(before, old), Side(after, new))
    # Binaries in the field meet the new runtime too, so its share counts even where the new compiler undoes it.
    judged = [*_changed(result.total), *(_changed(result.runtime) if result.runtime is not result.total else [])]
    result.waivers = apply_waivers(waivers, new.model_name, to_sdk, judged, lambda d: measured[id(d)])
    result.setup = result.total.setup
    shares = [share for share in (result.total, result.runtime, result.compiler) if share is not None]
    result.hollow = list(dict.fromkeys(reason for share in shares for reason in share.hollow))
    result.warnings += dict.fromkeys(warning for share in shares for warning in share.warnings)
    _describe(result, title, coverage(result.total) + graph_coverage(context, new), judged)
    return result


def _share(changed: Sequence[Divergence]) -> str:
    if not changed:
        return "no change"
    layers, outputs = (sum(d.pair == pair for d in changed) for pair in ("layers", "outputs"))
    size = f", by up to {counted(found.largest, found.unit)} there" if (found := changed[0].difference) else ""
    return f"changes {counted(layers, 'layer')} and {counted(outputs, 'output')}, from {changed[0].layer!r} on{size}"


def _describe(result: Upgrade, title: str, covered: str, judged: Sequence[Divergence]) -> None:
    total, runtime, compiler = result.total, result.runtime, result.compiler
    assert total is not None
    assert runtime is not None
    shares = {"runtime": runtime, "compiler": compiler}
    result.details = [
        f"runtime (old binary, old against new runtime): {runtime.summary}",
        "compiler (old against new binary, new runtime): " + ("not rebuilt" if compiler is None else compiler.summary),
    ]
    for side, problem in (("old", "is missing"), ("new", "exists only")):
        if names := [d.layer for d in total.divergences if _is_one_sided(d) and str(d.problem).startswith(problem)]:
            result.details.append(f"layers only in the {side} build: {some(names, 10)}")
    if not judged:
        result.summary = f"{title}: unchanged, {covered}"
        return
    culprits = " and the ".join(name for name, share in shares.items() if share is not None and not share)
    result.summary = f"{title}: changed by the {culprits}, starting at {name_of(judged[0])}"
    if unwaived := [d for d in judged if not d.waiver]:
        result.verdict = Verdict.FAIL
        first = [] if unwaived[0] is judged[0] else [f"the first that no waiver accepts is {name_of(unwaived[0])}"]
        result.details += [*first, *explain(unwaived[0]), *overview(_changed(total))]
        result.details += [f"tensor: {path}" for path in total.files]
        result.details.append(
            "next: if the model's accuracy still holds, accept this with a waiver (docs/sdk-upgrade.md)"
        )
    else:
        result.summary += "; all of it is waived"
    result.details.insert(2, f"covered: {covered}")
