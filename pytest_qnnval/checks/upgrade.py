"""What does a new SDK change, where does it start, and was it the runtime or the compiler?"""

from collections.abc import Sequence

from msgspec.structs import replace

from ..accuracy.difference import Difference
from ..artifacts.declarations import Binary, Inputs
from ..artifacts.inputs import InputSet
from ..backends.protocol import Build, Subject
from ..config.sdk import Sdk, release_of, short_version
from ..errors import BuildError, UsageError, Verdict
from ..records.drift import judge_drift
from ..records.kinds.upgrade import changes_in, share_of
from ..records.results import Comparison, Upgrade
from ..records.sdk_change import RunFacts, SdkChange, sdk_change
from ..records.waivers import read_waivers, waive
from .accuracy.bit_accuracy import require_twins, wants_layers
from .accuracy.comparison import Side, compare_builds, discard_pulled
from .context import Context
from .inputs import read_inputs
from .loops.free_run import run_freely, steps_on_old_sdk
from .loops.replay import Replay, as_replay
from .provenance import caption_of, facts_of
from .reduction.case import Case, first_input, save_case, side_of


def _old_build(old_sdk: Sdk, new: Build, shipped: Build | None, with_twins: bool) -> Build:
    """The shipped binary if there is one, which may borrow the twin of a rebuild that gives the very same bytes."""
    if shipped and (shipped.twins or not with_twins):
        return shipped
    if new.recipe is None:
        return new
    rebuilt = new.rebuilt(new.backend.with_sdk(old_sdk), with_twins)
    if shipped and shipped.shipped.sha256 != rebuilt.shipped.sha256:
        require_twins(shipped)
    return rebuilt


def _sizes_of_inputs(build: Build) -> list[int]:
    return sorted(spec.size for spec in build.shipped.graph.inputs)


def check_upgrade(
    context: Context,
    old_sdk: Sdk,
    binary: Subject,
    inputs: Inputs | Replay | None,
    layers: bool,
    shipped: Binary | None = None,
    default_inputs: str | None = None,
) -> Upgrade:
    """Compare a binary with the old SDK's build of its recipe, or with the one that was `shipped`.

    One that was built elsewhere has no recipe, and can only show the runtime's share.
    """
    layers = wants_layers(layers)
    new = context.load(binary, layers)
    if not new.backend.compiles:
        summary = f"{new.shipped.label} is left out of the upgrade: the SDK compiles nothing for {new.backend.title}"
        return Upgrade(verdict=Verdict.NOT_JUDGED, summary=summary, from_sdk=None, to_sdk=None, asserted=False)
    try:
        old = _old_build(old_sdk, new, context.load(shipped, layers) if shipped else None, layers)
    except BuildError as error:
        raise UsageError(f"The old SDK cannot build the model, so there is nothing to compare with. {error}") from None
    if shipped and _sizes_of_inputs(old) != _sizes_of_inputs(new):
        raise UsageError(
            f"{old.shipped.label} takes other inputs than {new.shipped.label}, so it is not a build of this model."
        )
    given = as_replay(inputs, binary) or read_inputs(context, inputs, new, default=default_inputs)
    return _compare_sdks(context, old_sdk, old, new, given)


def _change(old: Build, from_sdk: str | None, new: Build, to_sdk: str | None) -> SdkChange:
    before, after = facts_of(old), facts_of(new)
    if old.recipe:
        # A rebuild has the new build's model and options. What else the two binaries state is their SDKs' doing.
        before = replace(after, sdk_build=before.sdk_build)
    return sdk_change(RunFacts(before, from_sdk), RunFacts(after, to_sdk))


def _compare_sdks(
    context: Context, old_sdk: Sdk, old: Build, new: Build, given: Replay | Sequence[InputSet]
) -> Upgrade:
    before, after = context.executor(old, old_sdk), context.executor(new, context.site.sdk)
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
    input_sets = steps_on_old_sdk(context, given, Side(before, old), new) if isinstance(given, Replay) else given
    measured: dict[int, Sequence[Difference]] = {}

    def compare(baseline: Side, candidate: Side) -> Comparison:
        comparison, findings, pairs = compare_builds(context, baseline, candidate, input_sets, every_difference=True)
        measured.update({id(d): findings.measured.get((d.pair, d.layer), ()) for d in comparison.divergences})
        changed = changes_in(comparison)
        comparison.verdict = Verdict.FAIL if changed else Verdict.PASS
        comparison.files = findings.save(changed[0], context.folders.evidence) if changed else []
        comparison.summary = share_of(changed)
        discard_pulled(pairs)
        return comparison

    result.runtime = result.total = compare(Side(before, old), Side(after, old))
    if old is not new:
        result.compiler = result.total = compare(Side(after, old), Side(after, new))
        if not result.runtime:
            result.total = compare(Side(before, old), Side(after, new))
    # Binaries in the field meet the new runtime too, so its share counts even where the new compiler undoes it.
    judged = [*changes_in(result.total), *(changes_in(result.runtime) if result.runtime is not result.total else [])]
    change = _change(old, from_sdk, new, to_sdk)
    advice = waive(result, waivers, new.model_name, change, judged, lambda d: measured[id(d)])
    result.setup = result.total.setup
    shares = [share for share in (result.total, result.runtime, result.compiler) if share is not None]
    result.hollow = list(dict.fromkeys(reason for share in shares for reason in share.hollow))
    result.warnings += dict.fromkeys(warning for share in shares for warning in share.warnings)
    result.verdict = Verdict.PASS if all(divergence.waiver for divergence in judged) else Verdict.FAIL
    # If the new compiler undoes the runtime's share, that share is all there is to show.
    later = old if judged and not changes_in(result.total) else new
    if unwaived := [divergence for divergence in judged if not divergence.waiver]:
        sides = [side_of(context, old, old_sdk), side_of(context, later, context.site.sdk)]
        result.case = save_case(context, Case(kind="upgrade", sides=sides), first_input(unwaived, input_sets))
    result.describe(title, result.total.coverage + caption_of(context, new).graphs, judged, advice)
    if isinstance(given, Replay):
        assert given.rollout
        freely = run_freely(context, given, Side(before, old), Side(after, later))
        result.parting_step = given.rollout.trace.first_other_output(freely)
        judge_drift(result, given.rollout.trace, freely, waivers, new.model_name, change)
    return result
