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
        """Those that its processes have used on the target."""

    def step(self, input_set: InputSet, job: Job) -> Answer:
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
        self._process = None
        self._stack.close()

    def _watching(self, job: Job, call: Callable[[], T]) -> T:
        started = time.monotonic()
        try:
            return call()
        except BaseException as error:
            self.abandon()
            if isinstance(error, LaunchError):
                job.target.require_awake_since(started)
            raise


def as_outputs(answer: Answer, algorithm: str, scratch: Path) -> Outputs:
    """An answer as if it had been hashed on the device and pulled."""
    scratch.mkdir(parents=True, exist_ok=True)
    outputs = Outputs(algorithm, [{}])
    for name, data in answer.tensors.items():
        outputs.hashes[0][name] = hashlib.new(algorithm, data).hexdigest()
        outputs.files[0, name] = scratch / secrets.token_hex(8)
        outputs.files[0, name].write_bytes(data)
    return outputs
