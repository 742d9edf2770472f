"""A loop in an upgrade: the old SDK's rollout gives the steps, and the new SDK then runs the loop by itself."""

from collections.abc import Sequence

from ...artifacts.inputs import InputSet
from ...artifacts.loops import Loop, LoopTrace
from ...backends.protocol import Build
from ...errors import CheckFailed, LaunchError, UsageError
from ...records.drift import why_unrepeatable
from ..accuracy.comparison import Side
from ..blame import as_yardstick, blame, held_against
from ..context import Context
from .on_device import roll_on
from .replay import Replay
from .rollout import LoopFailed, Rollout


def steps_on_old_sdk(context: Context, replay: Replay, old: Side, new: Build) -> Sequence[InputSet]:
    """The loop's steps for the graph of `new`, from a rollout on the old SDK."""

    def roll(loop: Loop, default_graph: str | None) -> Rollout:
        try:
            with as_yardstick(old.executor, "old SDK's build"):
                return roll_on(context, old.executor, old.build, loop, default_graph)
        except LoopFailed as error:
            raise LoopFailed(f"On the old SDK, {error}") from error.__cause__

    return replay.steps_of(new, roll)


def run_freely(context: Context, replay: Replay, old: Side, new: Side) -> LoopTrace:
    """Run the loop on the new side, fed with that side's own outputs, and return its trace. A binary is run once."""
    assert replay.rollout
    key = new.build.shipped.sha256

    def roll(side: Side) -> Rollout:
        return roll_on(context, side.executor, side.build, replay.loop, replay.default_graph, keep_inputs=False)

    if key not in replay.free_runs:
        with held_against(new.build):
            try:
                replay.free_runs[key] = roll(new)
            except LaunchError as error:
                raise blame(
                    error,
                    old.executor,
                    baseline=lambda: old.build.shipped,
                    job=lambda _: roll(old),
                    candidates_executor=new.executor,
                ) from None
            except LoopFailed as error:
                _require_repeatable(replay, roll(old).trace)
                raise CheckFailed(
                    f"The loop runs to its end on the old SDK, but not on the new one. {error}"
                ) from error
    trace = replay.free_runs[key].trace
    _require_repeatable(replay, trace)
    return trace


def _require_repeatable(replay: Replay, trace: LoopTrace) -> None:
    """Refuse a loop whose second run departs from its first by its own doing."""
    assert replay.rollout
    unrepeatable = why_unrepeatable(replay.rollout.trace, trace)
    if unrepeatable:
        raise UsageError(
            f"When {replay.loop} was run again, {unrepeatable}. Seed its random numbers inside it, and keep no state "
            "outside it."
        )
