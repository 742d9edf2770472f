"""Single jobs of a timing check: how long they may take, whose fault their failure is, and the hashes at the end."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...errors import LaunchError, UsageError
from ...records.results import Hashed
from ...runners.executor import Executor, pull_everything, pull_nothing
from ...wording import counted
from ..blame import blame
from ..context import Context
from ..hashes import leave_hashes

T = TypeVar("T")
_PLANNED_SHARE = 1 / 3
"""How much of the device's timeout a launch is sized to."""
_SUSPECT_SHARE = 1 / 2
"""A launch that needs more of the timeout than this may run out of time by mere throttling."""


@dataclass(frozen=True)
class Pace:
    """How long a program's launches take on the device."""

    start_s: float
    """What a launch costs once: the load, and the extra time of its cold inferences."""
    inference_s: float

    def seconds(self, count: int) -> float:
        """How long a launch of `count` inferences takes."""
        return self.start_s + count * self.inference_s


class TimedJobs:
    """Does jobs on one device, and blames a failure on a build only if neither the plan nor the device explains it."""

    def __init__(self, executor: Executor, baseline: Callable[[], Program | None]) -> None:
        self._executor = executor
        self._baseline = baseline
        self._device = executor.device
        self.paces: dict[Program, Pace] = {}
        """The pace of each program, from its latest launch."""

    def most_samples(self, wanted: int) -> int:
        """How many of the wanted inferences every program with a known pace does with ample time to spare."""
        allowed_s = self._device.timeout * _PLANNED_SHARE
        affordable = [max(0, allowed_s - pace.start_s) / pace.inference_s for pace in self.paces.values()]
        return int(min([wanted, *affordable]))

    def require_time_for(self, program: Program, count: int, share: float = 1) -> None:
        """Refuse a launch that, at the program's known pace, needs more than `share` of the device's timeout."""
        pace, timeout = self.paces.get(program), self._device.timeout
        if pace and pace.seconds(count) > share * timeout:
            raise UsageError(
                f"The plan does not fit the timeout of device {self._device.name!r}, {timeout:g} s: "
                f"{counted(count, 'inference')} of {program.label} at {pace.inference_s * 1e3:.4g} ms each take about "
                f"{pace.seconds(count):.3g} s. Plan fewer samples in each launch, or raise the timeout to "
                f"{pace.seconds(count) / _PLANNED_SHARE:.3g}."
            ) from None

    def run(
        self, program: Program, count: int, job: Callable[[Program], T], pilot: Callable[[Program], object] | None
    ) -> T:
        """Do a job with a program, and work out whose fault it is if it crashes or hangs.

        `job` runs `count` inferences. `pilot` finds a program's pace, should the job time out before it is known.
        """

        def attempt(each: Program) -> T:
            started = time.monotonic()
            try:
                return job(each)
            except LaunchError:
                has_timed_out = time.monotonic() - started >= self._device.timeout
                if has_timed_out:
                    if pilot and each not in self.paces:
                        pilot(each)
                    self.require_time_for(each, count, _SUSPECT_SHARE)
                raise

        def other_baseline() -> Program | None:
            baseline = self._baseline()
            return None if baseline == program else baseline

        try:
            return attempt(program)
        except LaunchError as error:
            raise blame(error, self._executor, other_baseline, attempt) from None


def hash_outputs(
    context: Context, executor: Executor, program: Program, input_sets: Sequence[InputSet], result: Hashed
) -> None:
    """Run a timed program once more, for the hashes of its outputs. The verdict stands whatever comes of it."""
    try:
        outputs = executor.outputs(program, input_sets, pull_everything if context.keep_golden else pull_nothing)
    except Exception as error:  # a third-party runner that only gives timings may refuse in any way
        cause = str(error) or type(error).__name__
        result.warnings.append(f"{program.label} gave no outputs after its timing, so no hashes are kept: {cause}")
        return
    try:
        leave_hashes(context, result, "outputs", program, outputs)
    finally:
        for path in outputs.files.values():
            path.unlink(missing_ok=True)
