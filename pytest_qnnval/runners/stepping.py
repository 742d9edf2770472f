"""The steps of a loop on a target with a shell, through a process that is started again after a fault of the link."""

import hashlib
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

from ..artifacts.inputs import InputSet
from ..errors import LaunchError, LinkError
from .builtin import BuiltinRunner
from .executor import Outputs
from .protocol import Job
from .resident import Answer, ResidentProcess

T = TypeVar("T")


class ResidentSteps:
    """Runs the graphs of one context binary. A graph keeps no state, so a step that was cut off can be made again."""

    def __init__(self, runner: BuiltinRunner) -> None:
        self._runner = runner
        self._stack = ExitStack()
        self._process: ResidentProcess | None = None
        self._generation = 0
        self.folders: list[str] = []
        """The folders that its processes have used on the target."""

    def step(self, input_set: InputSet, job: Job) -> Answer:
        """Run the job's graph on one input. Start a process first if there is none, or if a fault has ended it."""
        if self._generation != job.target.generation:
            self.abandon()
        if self._process is None:
            self._generation = job.target.generation
            self.folders.append(job.folder)
            self._process = self._stack.enter_context(self._runner.resident(job))
        process = self._process
        return self._watching(job, lambda: process.step(job.program, input_set))

    def finish(self, job: Job) -> str:
        """End the process, and give its log. Its answers stand even if the link is lost now."""
        with suppress(LinkError):
            if self._process:
                return self._watching(job, self._process.finish)
        return ""

    def abandon(self) -> None:
        """Stop the process, if there is one, without waiting for it."""
        self._process = None
        self._stack.close()

    def _watching(self, job: Job, call: Callable[[], T]) -> T:
        """Make a call to the process, and abandon the process after any error.

        A crash or hang while the device stood still becomes a `LinkError`, so that the step is made again.
        """
        started = time.monotonic()
        try:
            return call()
        except BaseException as error:
            self.abandon()
            if isinstance(error, LaunchError):
                job.target.require_awake_since(started)
            raise


def as_outputs(answer: Answer, algorithm: str, scratch: Path) -> Outputs:
    """Turn a step's answer into `Outputs`, as if it had been hashed on the device and pulled into `scratch`."""
    scratch.mkdir(parents=True, exist_ok=True)
    hashes, files = {}, {}
    for name, data in answer.tensors.items():
        hashes[name] = hashlib.new(algorithm, data).hexdigest()
        file = scratch / secrets.token_hex(8)
        file.write_bytes(data)
        files[0, name] = file
    return Outputs(algorithm, [hashes], files)
