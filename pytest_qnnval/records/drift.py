"""Where two free runs of a loop part, and whether a waiver accepts what that does to the loop's result."""

from collections.abc import Sequence

from ..artifacts.loops import LoopTrace
from ..errors import Verdict, worst
from .results import Result, Waiver, WaiverUse
from .sdk_change import SdkChange
from .waivers import in_force


def why_unrepeatable(old: LoopTrace, new: LoopTrace) -> str | None:
    """How two runs of a loop differ although no output does, so that the model cannot be the cause."""
    if old.first_other_output(new) is not None:
        return None
    step = old.first_other_input(new)
    if step is not None:
        return f"it gave other inputs at step {step}, although no earlier output had changed"
    if old.result != new.result:
        return f"it returned {new.result_text} and not {old.result_text}, although no output had changed"
    return None


def _parting_step(old: LoopTrace, new: LoopTrace) -> int | None:
    """The step at which two runs of a loop part, or None if they never do."""
    step = old.first_other_output(new)
    if step is None:
        step = old.first_other_input(new)  # which an earlier run of the test has changed
    if step is None and old.result != new.result:
        step = len(new.steps) - 1
    return step


def judge_drift(
    result: Result, old: LoopTrace, new: LoopTrace, waivers: Sequence[Waiver], model: str, change: SdkChange
) -> None:
    """Add to a result what came of the two runs, and fail it if the loop's result is not known to be the same."""
    parting = _parting_step(old, new)
    if parting is None:
        result.details.append(f"run freely, both sides are equal in all {len(new.steps):,} steps")
        return
    result.summary += f"; run freely, they part at step {parting}"
    if old.result is not None and old.result == new.result:
        result.summary += ", and the loop's result is the same"
        return
    if old.result is None or new.result is None:
        result.summary += ", and the loop returns nothing that can be compared"
        result.details.append("return the loop's tokens or other final result, as numbers, text, lists or arrays")
    else:
        result.summary += ", and the loop's result changes"
        result.details += [f"result before: {old.result_text}", f"result now: {new.result_text}"]
    accepting = [waiver for waiver in in_force(waivers, model, change) if waiver.allow_result_change]
    for waiver in accepting:
        result.waivers.append(WaiverUse(waiver, "applied", "it accepts a change of the loop's result"))
    if not accepting:
        result.verdict = worst([result.verdict, Verdict.FAIL])
        result.summary += ", which is not waived"
        if not change.obstacle:
            result.details.append("only a waiver with allow_result_change = true accepts that")
