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
from ..records.results import Comparison, Divergence, Upgrade
from ..records.sdk_change import RunFacts, SdkChange, sdk_change
from ..records.waivers import read_waivers, waive
from .accuracy.bit_accuracy import require_twins, wants_layers
from .accuracy.comparison import Side, compare_builds, discard_pulled
from .context import Context
from .hollow import distinct_hollow_reasons, distinct_warnings
from .inputs import read_inputs
from .loops.free_run import run_freely, steps_on_old_sdk
from .loops.replay import Replay, as_replay
from .provenance import caption_of, facts_of
from .reduction.case import Case, first_input, save_case, side_of


def _old_build(old_sdk: Sdk, new: Build, shipped: Build | None, with_twins: bool) -> Build:
    """The build that stands for the old SDK.

    That is the shipped binary if there is one, which may borrow the twin of a rebuild that gives the very same bytes.
    Otherwise it is a rebuild or, without a recipe, the new build itself.
    """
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
        shipped_build = context.load(shipped, layers) if shipped else None
        old = _old_build(old_sdk, new, shipped_build, with_twins=layers)
    except BuildError as error:
        raise UsageError(f"The old SDK cannot build the model, so there is nothing to compare with. {error}") from None
    if shipped and _sizes_of_inputs(old) != _sizes_of_inputs(new):
        raise UsageError(
            f"{old.shipped.label} takes other inputs than {new.shipped.label}, so it is not a build of this model."
        )
    replay = as_replay(inputs, binary)
    given = replay if replay else read_inputs(context, inputs, new, default=default_inputs)
    return _compare_sdks(context, old_sdk, old, new, given)


def _change(old: Build, from_sdk: str | None, new: Build, to_sdk: str | None) -> SdkChange:
    """The change of SDK between two builds, as waivers are matched against it."""
    before, after = facts_of(old), facts_of(new)
    if old.recipe:
        # A rebuild has the new build's model and options. What else the two binaries state is their SDKs' doing.
        before = replace(after, sdk_build=before.sdk_build)
    return sdk_change(RunFacts(before, from_sdk), RunFacts(after, to_sdk))


class _Comparer:
    """Compares sides of an upgrade on the same inputs, and remembers the size of each difference for the waivers."""

    def __init__(self, context: Context, input_sets: Sequence[InputSet]) -> None:
        self._context = context
        self._inputs = input_sets
        self._measured: dict[int, Sequence[Difference]] = {}
        """By the `id` of a divergence, since several comparisons may have one for the same layer."""

    def compare(self, baseline: Side, candidate: Side) -> Comparison:
        """A comparison that fails if anything changed, with the tensors of the first change saved."""
        comparison, findings, pairs = compare_builds(
            self._context, baseline, candidate, self._inputs, every_difference=True
        )
        for divergence in comparison.divergences:
            self._measured[id(divergence)] = findings.measured.get((divergence.pair, divergence.layer), ())
        changed = changes_in(comparison)
        comparison.verdict = Verdict.FAIL if changed else Verdict.PASS
        comparison.files = findings.save(changed[0], self._context.folders.evidence) if changed else []
        comparison.summary = share_of(changed)
        discard_pulled(pairs)
        return comparison

    def differences_of(self, divergence: Divergence) -> Sequence[Difference]:
        """What was measured of a divergence that one of the comparisons found."""
        return self._measured[id(divergence)]


def _take_caveats(result: Upgrade) -> None:
    """Give an upgrade the hollow reasons and the warnings of its comparisons, each once."""
    shares = [share for share in (result.total, result.runtime, result.compiler) if share is not None]
    result.hollow = distinct_hollow_reasons(shares)
    result.warnings += distinct_warnings(shares)


def _is_newer(build_id: str | None, than: str | None) -> bool:
    """Whether one SDK's release is later than another's. One that is not known counts as the oldest."""
    return (release_of(build_id) or ()) > (release_of(than) or ())


def _compare_sdks(
    context: Context, old_sdk: Sdk, old: Build, new: Build, given: Replay | Sequence[InputSet]
) -> Upgrade:
    """Find the runtime's share of a change, the compiler's share and the total, and judge them with the waivers."""
    old_runtime = context.executor(old, old_sdk)
    new_runtime = context.executor(new, context.site.sdk)
    from_sdk, to_sdk = old_runtime.runtime.build_id, new_runtime.runtime.build_id
    if from_sdk == to_sdk:
        raise UsageError(f"The old and the new SDK are both {to_sdk}, so there is no upgrade to check.")
    result = Upgrade(verdict=Verdict.PASS, summary="", from_sdk=from_sdk, to_sdk=to_sdk, binary=facts_of(new))
    title = f"{new.shipped.label} from SDK {short_version(from_sdk)} to {short_version(to_sdk)} {context.place}"
    if old is new and _is_newer(old.shipped.info.sdk_build, than=from_sdk):
        result.verdict = Verdict.NOT_JUDGED
        result.summary = f"{title}: it was built elsewhere with the new SDK, so there is no old result to compare with"
        return result

    waivers = read_waivers(context.settings.waivers)
    all_old = Side(old_runtime, old)
    old_on_new_runtime = Side(new_runtime, old)
    all_new = Side(new_runtime, new)
    input_sets = steps_on_old_sdk(context, given, all_old, new) if isinstance(given, Replay) else given
    comparer = _Comparer(context, input_sets)
    result.runtime = comparer.compare(all_old, old_on_new_runtime)
    if old is new:
        result.total = result.runtime
    else:
        result.compiler = comparer.compare(old_on_new_runtime, all_new)
        if result.runtime:  # it passed, so the compiler's share is the whole change
            result.total = result.compiler
        else:
            result.total = comparer.compare(all_old, all_new)

    judged = list(changes_in(result.total))
    if result.runtime is not result.total:
        # Binaries in the field meet the new runtime too, so its share counts even where the new compiler undoes it.
        judged += changes_in(result.runtime)
    change = _change(old, from_sdk, new, to_sdk)
    advice = waive(result, waivers, new.model_name, change, judged, comparer.differences_of)
    unwaived = [divergence for divergence in judged if not divergence.waiver]
    result.verdict = Verdict.FAIL if unwaived else Verdict.PASS
    result.setup = result.total.setup
    _take_caveats(result)

    # If the new compiler undoes the runtime's share, that share is all there is to show.
    later = old if judged and not changes_in(result.total) else new
    if unwaived:
        sides = [side_of(context, old, old_sdk), side_of(context, later, context.site.sdk)]
        result.case = save_case(context, Case(kind="upgrade", sides=sides), first_input(unwaived, input_sets))
    result.describe(title, result.total.coverage + caption_of(context, new).graphs, judged, advice)
    if isinstance(given, Replay):
        assert given.rollout
        free_trace = run_freely(context, given, all_old, Side(new_runtime, later))
        result.parting_step = given.rollout.trace.first_other_output(free_trace)
        judge_drift(result, given.rollout.trace, free_trace, waivers, new.model_name, change)
    return result
