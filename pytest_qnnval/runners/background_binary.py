"""A binary that loads a device during a measurement, and the count of inferences that shows that it really did."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..errors import InfrastructureError, LinkError, QnnvalError
from ..host import interrupts
from ..targets.guard import Guarded
from ..transports.shell import quote
from .process import require_good_end
from .protocol import Job

TALLY = "tally"
"""A file in the job's folder, whose lines add up to the inferences that have been made."""
_POLL_SECONDS = 0.05
_MOST_IDLE = 0.25  # of the timed launches

Tally = list[int]
"""The lines of that file at one moment."""
Span = tuple[Tally, Tally]
"""The tally just before a timed launch, and just after it."""


def made_in_whole_rounds(spans: Sequence[Span]) -> int:
    """The inferences of the rounds that lay wholly between the first timed launch's start and the last one's end.

    Each round adds a line to the tally as it ends. The round that was under way at first began too early to count.
    """
    before_first, _ = spans[0]
    _, after_last = spans[-1]
    return sum(after_last[len(before_first) + 1 :])


class BinaryLoad:
    """One background run of a program. It is looked at between launches, where that cannot disturb a sample.

    If the job has `seconds`, its runner is started again and again, for a round of that length each time.
    """

    def __init__(self, job: Job, running: Guarded) -> None:
        self._job = job
        self._running = running
        self._spans: list[Span] = []
        self._name = f"The background binary {job.program.label}"
        self.inferences = 0

    def _read(self) -> Tally:
        """Read the tally from the target. Raise if the program has ended."""
        target = self._job.target
        tally_file = f"{self._job.folder}/{TALLY}"
        script = f"cat {quote(tally_file)}"
        said = target.retrying(lambda: target.shell.run(script, target.shell.timeout)).text
        if self._running.has_ended:
            self.stop()
        whole_lines = said.split("\n")[:-1]
        return [int(line) for line in whole_lines if line.strip().isdecimal()]

    def await_inference(self) -> None:
        """Wait for one more inference, and raise if none comes. A program that hangs is there, but is no load."""
        timeout = self._job.target.config.timeout + self._job.seconds
        deadline = time.monotonic() + timeout
        made = sum(self._read())
        while sum(self._read()) <= made:
            if time.monotonic() > deadline:
                raise self._no_load(f"made no inference for {timeout:.3g} s")
            interrupts.sleep(_POLL_SECONDS)

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Note the tally before and after the block, which holds one timed launch."""
        before = self._read()
        yield
        self._spans.append((before, self._read()))

    def stop(self) -> None:
        """End it, and raise if it had ended already."""
        try:
            ended = self._running.wait(0)
            if not ended.stopped:
                require_good_end(self._job, ended, self._job.target.config.timeout)
        except LinkError as error:
            raise self._no_load("was lost", f": {error}") from None
        except QnnvalError as error:
            raise self._no_load("ended early", f". {str(error).rstrip('.')}") from None
        if not ended.stopped:
            raise self._no_load("ended early")

    def judge(self) -> list[str]:
        """Count its inferences, and raise if there were none. Gives the reasons to doubt that it was a steady load."""
        if self._job.seconds:
            return self._judge_rounds()
        made = [sum(after) - sum(before) for before, after in self._spans]
        self.inferences = sum(made)
        if self.inferences <= 0:
            raise self._no_load("finished no inference beside the timed launches", ". If it is slow, plan more samples")
        idle_launches = made.count(0)
        if idle_launches < _MOST_IDLE * len(made):
            return []
        return [
            f"{self._name} finished no inference beside {idle_launches} of {len(made)} launches. Unless one takes "
            "longer than a launch, those timings were not under load."
        ]

    def _judge_rounds(self) -> list[str]:
        rounds = f"runs of {self._job.seconds:.3g} s"
        self.inferences = made_in_whole_rounds(self._spans)
        if not self.inferences:
            advice = '. Plan more launches or samples, or set runner = "builtin"'
            raise self._no_load(f"finished none of its {rounds} within the measurement", advice)
        return [
            f"{self._name} was started again and again, for {rounds}, and made no inference while it was being "
            "loaded. Only whole runs from the first timed launch to the last are counted."
        ]

    def _no_load(self, what: str, more: str = "") -> InfrastructureError:
        device = self._job.target.config.name
        return InfrastructureError(f"{self._name} {what} on {device!r}, so nothing is known of timings under it{more}.")
