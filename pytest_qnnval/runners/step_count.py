"""How far a launch has come that replays the steps of a loop."""

from ..errors import LinkError
from ..transports.shell import quote
from .protocol import Job

# Each runner makes a numbered folder for each inference, as soon as that has ended.
_COUNT_RESULTS = r"find . -type d \( -name 'Result_*' -o -name '[0-9]*' \) -prune | wc -l"


class StepCount:
    """Counts a launch's results in `folder` on the target, and shows the count as progress."""

    def __init__(self, job: Job, folder: str) -> None:
        self._job = job
        self._folder = folder
        self._done = 0

    def has_advanced(self) -> bool:
        """Whether more steps have finished than at the last call. If so, show the progress."""
        job = self._job
        done = min(self._count(), len(job.inputs))
        if done <= self._done:
            return False
        self._done = done
        last = job.inputs[done - 1]
        assert last.loop
        assert last.step is not None
        job.target.progress(f"running {job.program.label}: {last.step + 1:,} of {len(last.loop.steps):,} steps")
        return True

    def _count(self) -> int:
        try:
            answer = self._job.target.shell.run(f"cd {quote(self._folder)} && {_COUNT_RESULTS}").text.strip()
        except LinkError:  # the launch's own command shows whether the link is lost
            return 0
        return int(answer) if answer.isdecimal() else 0
