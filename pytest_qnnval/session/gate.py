"""The release gate, which `require_hardware` turns on: everything that it refuses.

A refusal says that a release cannot rest on something. It is never a failure of a binary's bytes.
"""

from collections.abc import Iterator, Sequence

from ..config.settings import Settings
from ..errors import CheckFailed, Verdict
from ..records.evidence import Evidence, Mention, unchecked_graphs
from ..records.record import COMMAND_PREFIX, Record
from ..records.results import Comparison, Problem, Result, Run
from ..records.standing import Standing
from ..wording import some

_PREFIX = "require_hardware is set, and "
UNMADE_CHECKS = (Verdict.ERROR, Verdict.INCONCLUSIVE)
"""The verdicts of checks that gave no answer. Under the gate they fail a test even if it catches them."""


def is_on(settings: Settings) -> bool:
    return settings.require_hardware


def refusal(reason: str) -> Problem:
    """A failed result that says why the gate refuses something."""
    return Problem(verdict=Verdict.FAIL, summary=_PREFIX + reason, is_refusal=True)


def admit_device(settings: Settings, name: str, is_emulated: bool) -> None:
    """Under the gate, refuse a device that is emulated."""
    if is_on(settings) and is_emulated:
        raise CheckFailed(f"Hardware is required, and device {name!r} is emulated.")


def admit_result_folders(settings: Settings) -> None:
    """Under the gate, refuse to compare folders of outputs."""
    if is_on(settings):
        raise CheckFailed("Hardware is required, and result folders cannot show where they were run.")


def refuse_weak_result(result: Result) -> bool:
    """Fail a result that a release cannot rest on, and say whether it was one."""
    reason = _weakness_of(result)
    if reason is None:
        return False
    result.verdict = Verdict.FAIL
    result.is_refusal = True
    result.summary = f"{_PREFIX}{reason}: {result.summary}"
    return True


def _weakness_of(result: Result) -> str | None:
    """Why a release cannot rest on a result, or None if it can or the result has failed anyway."""
    if result.asserted and result.verdict is Verdict.NOT_JUDGED:
        return "this was not judged"
    if result.verdict is not Verdict.PASS or isinstance(result, Run):
        return None
    if isinstance(result, Comparison) and result.ignores_inputs:
        return "the outputs ignore their inputs"
    if result.hollow:
        return f"this pass is hollow ({' '.join(result.hollow).rstrip('.')})"
    return None


def refuse_what_never_ran(record: Record) -> Iterator[Problem]:
    """Refusals for a run that has passed so far, if it passed a binary without running it, or ran none at all."""
    evidence = Evidence(record)
    has_run_any = False
    for every_mention in evidence.mentions.values():
        mentions = [mention for mention in every_mention if mention.was_asked_for]
        if any(mention.result.ran_binary for mention in mentions):
            has_run_any = True
            continue
        for mention in mentions:
            if mention.judgement.is_chosen and mention.result.verdict is Verdict.PASS:
                label, title = mention.judgement.binary.label, mention.result.title
                yield refusal(f"{label} never ran: it passed only {title}. Add a check that runs it")
                break
    # This command is about a source model, so no one expects it to run a binary.
    is_about_binaries = any(not entry.test.startswith(f"{COMMAND_PREFIX}partitions ") for entry in record.tests)
    if is_about_binaries and not has_run_any:
        yield refusal("no binary ran on a device")


def objections_to_sign_off(record: Record, standing: Standing) -> Iterator[str]:
    """What `qnnval verify --require-hardware` holds against a file that has passed otherwise."""
    if record.other_failures:
        yield f"hardware is required, and pytest also failed {some(record.other_failures)}"
    for context in standing.contexts:
        if context.passes:
            objection = _objection_to_passes(context.passes, context.graphs)
            if objection:
                yield context.lead + objection


def _objection_to_passes(passes: Sequence[Mention], graphs: Sequence[str]) -> str | None:
    """Why a context's passes do not show that each of its graphs works on hardware, or None if they do."""
    on_hardware = [mention for mention in passes if mention.is_on_hardware]
    if not on_hardware:
        return "hardware is required, and it passed only in emulation"
    solid = [mention for mention in on_hardware if not mention.result.hollow]
    if not solid:
        return "hardware is required, and every pass there is hollow"
    left = unchecked_graphs(solid, graphs)
    if left:
        return f"its graph {some(map(repr, left))} passed no check on hardware"
    return None
