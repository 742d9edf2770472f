"""Running programs on one target with one runtime, and believing only complete results."""

import math
import secrets
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from ..artifacts.builds import Program
from ..artifacts.inputs import Sample
from ..compile.parallel import cores
from ..config.sdk import release_of
from ..errors import InfrastructureError, counted, some
from ..native.child import error_lines
from ..targets.deployment import Runtime
from ..targets.files import RemoteFile, pull
from ..targets.preflight import check_program
from ..targets.target import Target
from .protocol import Job, Launch, Runner

BATCH_BYTES = 256 << 20
BATCH_INPUTS = 32
_REMOTE_EMULATOR_RUNS = 4  # OpenSSH allows ten channels on a connection

Hashes = dict[str, str]
Key = tuple[int, str]
Chooser = Callable[[dict[int, Hashes]], Iterable[Key]]
"""Given a batch's hashes by input number, the tensors to pull before the batch is deleted."""


def pull_nothing(batch: dict[int, Hashes]) -> Iterable[Key]:
    return ()


def pull_everything(batch: dict[int, Hashes]) -> Iterable[Key]:
    return [(number, name) for number, hashes in batch.items() for name in hashes]


@dataclass
class Outputs:
    hashes: list[Hashes] = field(default_factory=list)
    files: dict[Key, Path] = field(default_factory=dict)


class Executor:
    def __init__(self, target: Target, runner: Runner, runtime: Runtime, scratch: Path, logs: Path) -> None:
        self.target = target
        self.runner = runner
        self.runtime = runtime
        self.runtime_build = runtime.build_id
        self.warnings: list[str] = []
        self._scratch = scratch
        self._logs = logs
        is_local = target.config.transport == "local"
        self.parallel_runs = 1 if not target.facts.emulated else cores() if is_local else _REMOTE_EMULATOR_RUNS
        self._slots = threading.BoundedSemaphore(self.parallel_runs)

    def check(self, program: Program) -> None:
        self.warnings += check_program(program, self.target.config, self.target.facts, self.runtime)

    def outputs(self, program: Program, inputs: Sequence[Sample], choose: Chooser = pull_nothing) -> Outputs:
        """Inputs run in batches that are deleted in turn, so the target's disk use does not grow with their number."""
        per_input = sum(spec.nbytes for spec in (*program.graph.inputs, *program.graph.outputs))
        step = max(1, min(BATCH_INPUTS, BATCH_BYTES // max(1, per_input)))
        collected = Outputs()
        for start in range(0, len(inputs), step):
            batch = inputs[start : start + step]
            folders: list[str] = []
            with self._slots, self.target.cleaning(folders):
                launch = self._launch(replace(self._job(program, batch, len(batch)), keep_outputs=True), folders)
                _verify_outputs(program, launch, batch, self.target.config.name)
                files = dict(enumerate(launch.outputs, start))
                hashes = {number: {name: f.digest for name, f in found.items()} for number, found in files.items()}
                collected.hashes += hashes.values()
                collected.files.update(self._pull({key: files[key[0]][key[1]] for key in choose(hashes)}))
        return collected

    def timings(
        self, program: Program, inputs: Sequence[Sample], count: int, profile: Literal["basic", "detailed"] = "basic"
    ) -> Launch:
        folders: list[str] = []
        with self.target.cleaning(folders):
            launch = self._launch(replace(self._job(program, inputs[:count], count), profile=profile), folders)
        problem = None
        if len(launch.execute_us) != count or len(launch.accelerator_us) not in (0, count):
            problem = f"{counted(len(launch.execute_us), 'timing')} for {counted(count, 'inference')}"
        elif not all(0 < sample < math.inf for sample in launch.execute_us):
            problem = "durations of zero, which no real inference takes"
        if problem:
            errors = f" The backend logged: {some(found, 3)}." if (found := error_lines(launch.log)) else ""
            raise InfrastructureError(f"Timing {program.label} on {self.target.config.name!r} gave {problem}.{errors}")
        return launch

    def launch(self, program: Program, inputs: Sequence[Sample], count: int, seconds: float = 0) -> Launch:
        """For its effect or its log, with neither outputs nor timings."""
        folders: list[str] = []
        with self.target.cleaning(folders):
            return self._launch(replace(self._job(program, inputs[:BATCH_INPUTS], count), seconds=seconds), folders)

    def _job(self, program: Program, inputs: Sequence[Sample], count: int) -> Job:
        return Job(self.target, self.runtime, program, inputs, "", self._logs, count)

    def _launch(self, job: Job, folders: list[str]) -> Launch:
        def attempt() -> Launch:
            folders.append(folder := self.target.new_folder())
            launch = self.runner.launch(replace(job, folder=folder))
            self.target.confirm_lease()
            return launch

        self.check(job.program)
        launch = self.target.retrying(attempt)
        where = f"{job.program.label} on {self.target.config.name!r}"
        if launch.completed < job.count or (launch.completed > job.count and not job.seconds):
            raise InfrastructureError(
                f"The runner of {where} exited with 0 after {launch.completed} of {job.count} inferences."
            )
        if launch.runtime_build:
            if self.runtime.sdk and release_of(launch.runtime_build) != release_of(self.runtime.build_id):
                raise InfrastructureError(
                    f"{where} ran on runtime {launch.runtime_build}, not {self.runtime.build_id}."
                )
            self.runtime_build = launch.runtime_build
        self.warnings += [f"The backend logged an error for {where}: {line}" for line in error_lines(launch.log)[:3]]
        return launch

    def _pull(self, wanted: dict[Key, RemoteFile]) -> dict[Key, Path]:
        """Retried by itself: running the program again could make a mismatch go away."""
        if not wanted:
            return {}
        folder = self._scratch / secrets.token_hex(8)
        folder.mkdir(parents=True)
        paths = {key: folder / str(number) for number, key in enumerate(wanted)}
        target = self.target
        target.retrying(partial(pull, target.shell, target.facts, list(wanted.values()), list(paths.values())))
        return paths


def _verify_outputs(program: Program, launch: Launch, batch: Sequence[Sample], device: str) -> None:
    sizes = {spec.name: spec.nbytes for spec in program.graph.outputs}
    ran = f"The runner of {program.label} on {device!r} exited with 0, but"
    if len(launch.outputs) != len(batch):
        raise InfrastructureError(f"{ran} left results for {len(launch.outputs)} of {counted(len(batch), 'input')}.")
    for sample, files in zip(batch, launch.outputs, strict=True):
        if missing := [name for name in sizes if name not in files]:
            raise InfrastructureError(f"{ran} the output {some(missing)} is missing for {sample.label}.")
        for name, file in files.items():
            if file.size != sizes.get(name):
                raise InfrastructureError(
                    f"{ran} the output {name!r} for {sample.label} has {file.size:,} bytes, not {sizes.get(name, 0):,}."
                )
