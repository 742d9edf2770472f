"""Running programs on a target with a shell, and believing only complete results."""

import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from ..artifacts.inputs import InputSet
from ..artifacts.programs import Program
from ..config.sdk import Runtime, release_of
from ..errors import CheckFailed, DamagedFile, InfrastructureError, LaunchError, LinkError, QnnvalError, UsageError
from ..host.cache import key_of
from ..host.child import error_lines
from ..host.digests import file_digest
from ..host.parallel import cores
from ..targets.deployment import extra_bundle, sdk_bundles
from ..targets.files import RemoteFile, hash_algorithm, pull
from ..targets.guard import Guarded
from ..targets.preflight import check_program
from ..targets.room import free_bytes
from ..targets.target import Target
from ..targets.thermal import read_thermal
from ..transports.shell import quote
from ..version import VERSION
from ..wording import counted, some
from .background import BackgroundLoad
from .background_binary import BinaryLoad
from .builtin import BuiltinRunner
from .executor import Chooser, Key, Outputs, Queue, Step, pull_nothing
from .net_run import NetRunRunner
from .protocol import Job, Launch, Runner
from .stepping import ResidentSteps, as_outputs
from .verification import BadReturn, text, verified

T = TypeVar("T")
BATCH_BYTES = 256 << 20
BATCH_INPUTS = 32
_BATCH_STEPS = 1024
_SPARE_BYTES = 1 << 20  # for a launch's scripts, log and profile
_SMALL_BYTES = 1 << 20  # results that may stay on the target until the next launch
_SECRET = re.compile(r"password|passphrase|secret|token", re.IGNORECASE)
_SHORTEST_ROUND_SECONDS = 0.5
_ROUND_PER_START = 2  # a longer round has fewer gaps, but may not fit into a short measurement
_REMOTE_EMULATOR_RUNS = 4  # OpenSSH allows ten channels on a connection


def _room_for(job: Job) -> int:
    """The bytes that a launch may write."""
    if not job.keep_outputs:
        return _SPARE_BYTES
    return _SPARE_BYTES + len(job.inputs) * sum(spec.nbytes for spec in job.program.graph.outputs)


def _abandon(running: Guarded) -> None:
    """End a process whose fate no longer matters."""
    if not running.has_ended:
        with suppress(QnnvalError):
            running.wait(0)


class ShellExecutor:
    """The executor for a target with a shell. It verifies whatever its runner returns."""

    queue: Queue | None = None

    def __init__(self, target: Target, runner: Runner, runtime: Runtime, scratch: Path, logs: Path) -> None:
        self.target = target
        self.device = target.config
        self.runner = runner
        self._algorithm = hash_algorithm(target.facts)
        try:
            self.runner_name = text(getattr(runner, "name", None), "its name")
        except BadReturn as problem:
            raise InfrastructureError(f"The runner of device {target.config.name!r} {problem}.") from None
        self.runtime = runtime
        self.runtime_build = runtime.build_id
        self.warnings: list[str] = []
        self._scratch = scratch
        self._logs = logs
        self._load: BackgroundLoad | None = None
        is_local = target.config.transport == "local"
        self.parallel_runs = 1 if not target.facts.emulated else cores() if is_local else _REMOTE_EMULATOR_RUNS
        self._slots = threading.BoundedSemaphore(self.parallel_runs)

    @property
    def interruptions(self) -> int:
        return self.target.generation

    def environment(self) -> str:
        device, facts, runtime = self.target.config, self.target.facts, self.runtime
        options = {key: value for key, value in device.options.items() if not _SECRET.search(key)}
        bundles = [extra_bundle(device)]
        if runtime.sdk:
            with suppress(QnnvalError):  # a third-party runner may bring libraries of its own
                bundles += sdk_bundles(runtime.sdk, device, facts, ["libQnnHtp.so"])
        return key_of(
            VERSION,
            msgspec.structs.replace(device, password=None, options=options),
            (
                facts.identity,
                facts.os,
                facts.machine,
                facts.release,
                facts.distribution,
                facts.build,
                facts.reported_soc,
            ),
            (self.runner_name, runtime.build_id or self.runtime_build),
            [{name: file_digest(path) for name, path in bundle.items()} for bundle in bundles],
        )

    def sensors(self) -> tuple[dict[str, float], int | None]:
        return read_thermal(self.target)

    @contextmanager
    def under_load(self, command: str) -> Iterator[None]:
        load = BackgroundLoad(self.target, command)
        with self.target.cleaning([load.folder]):
            running = self.target.retrying(load.start)
            self._load = load
            try:
                yield
                load.look()
            finally:
                self._load = None
                ended = running.wait(0)
        self.warnings += load.judge(ended)

    @contextmanager
    def repeating(self, program: Program, inputs: Sequence[InputSet]) -> Iterator[BinaryLoad]:
        runner = self.runner
        if not isinstance(runner, BuiltinRunner | NetRunRunner):
            raise UsageError(
                f"The runner {self.runner_name!r} of device {self.device.name!r} cannot keep {program.label} running "
                "and count its inferences. Give background a command, or use the builtin or the net-run runner."
            )
        job = self._job(program, inputs[:BATCH_INPUTS], 1)
        self._try_alone(job)
        if isinstance(runner, NetRunRunner):
            # The first try has pushed the files, so the second shows how long the gap between two rounds is.
            job = replace(job, seconds=max(_SHORTEST_ROUND_SECONDS, _ROUND_PER_START * self._try_alone(job)))

        def start(placed: Job) -> BinaryLoad:
            running = stack.enter_context(runner.repeating(placed))
            stack.callback(_abandon, running)
            running.wait_for_start()
            return BinaryLoad(placed, running)

        folders: list[str] = []
        with self.target.cleaning(folders), ExitStack() as stack:
            load = self._attempt(job, folders, start)
            load.await_inference()
            try:
                yield load
            except (CheckFailed, InfrastructureError):
                load.await_inference()  # one that fell may have brought the timed binary down, and spared its baseline
                raise
            load.await_inference()
            load.stop()
        self.warnings += load.judge()

    def _try_alone(self, job: Job) -> float:
        """The seconds that one launch of a background binary takes. Its crash blames no binary."""
        started = time.monotonic()
        try:
            self.launch(job.program, job.inputs[:1], 1)
        except LaunchError as error:
            raise InfrastructureError(f"The background binary does not run, so nothing was timed. {error}") from None
        return time.monotonic() - started

    def require_intact_files(self) -> None:
        if damaged := self.target.retrying(self.target.store.remove_damaged):
            raise DamagedFile(
                f"The stored copy of {damaged[0]} on device {self.device.name!r} was damaged, so the result is void. "
                "It will be sent anew: run the test again."
            )

    def check(self, program: Program) -> None:
        self.warnings += check_program(program, self.target.config, self.target.facts.emulated, self.runtime)

    def outputs(self, program: Program, inputs: Sequence[InputSet], choose: Chooser = pull_nothing) -> Outputs:
        """Inputs run in batches that are deleted in turn, so the target's disk use does not grow with their number."""
        per_input = sum(spec.nbytes for spec in (*program.graph.inputs, *program.graph.outputs))
        most = _BATCH_STEPS if inputs and inputs[0].loop else BATCH_INPUTS
        step = max(1, min(most, BATCH_BYTES // max(1, per_input)))
        collected = Outputs(self._algorithm)
        for start in range(0, len(inputs), step):
            batch = inputs[start : start + step]
            if start:
                self.target.progress(f"running {program.label}: {start:,} of {len(inputs):,} inputs")
            folders: list[str] = []
            with self._slots, self.target.cleaning(folders, are_small=len(batch) * per_input <= _SMALL_BYTES):
                launch = self._launch(replace(self._job(program, batch, len(batch)), keep_outputs=True), folders)
                files = dict(enumerate(launch.outputs, start))
                hashes = {number: {name: f.digest for name, f in found.items()} for number, found in files.items()}
                collected.hashes += hashes.values()
                collected.files.update(self._pull({key: files[key[0]][key[1]] for key in choose(hashes)}))
        return collected

    def timings(
        self, program: Program, inputs: Sequence[InputSet], count: int, profile: Literal["basic", "detailed"] = "basic"
    ) -> Launch:
        folders: list[str] = []
        with self.target.cleaning(folders, are_small=True):
            launch = self._launch(replace(self._job(program, inputs[:count], count), profile=profile), folders)
        problem = None
        if len(launch.execute_us) != count or len(launch.accelerator_us) not in (0, count):
            problem = f"{counted(len(launch.execute_us), 'timing')} for {counted(count, 'inference')}"
        elif not all(launch.execute_us):
            problem = "durations of zero, which no real inference takes"
        if problem:
            errors = f" The backend logged: {some(found, 3)}." if (found := error_lines(launch.log)) else ""
            raise InfrastructureError(f"Timing {program.label} on {self.target.config.name!r} gave {problem}.{errors}")
        return launch

    def launch(self, program: Program, inputs: Sequence[InputSet], count: int, seconds: float = 0) -> Launch:
        folders: list[str] = []
        with self.target.cleaning(folders, are_small=True):
            return self._launch(replace(self._job(program, inputs[:BATCH_INPUTS], count), seconds=seconds), folders)

    def _job(self, program: Program, inputs: Sequence[InputSet], count: int) -> Job:
        return Job(self.target, self.runtime, program, inputs, "", self._logs, count)

    def can_stay_loaded(self, program: Program) -> bool:
        return type(self.runner) is BuiltinRunner and program.is_context

    @contextmanager
    def loaded(self, program: Program) -> Iterator[Step]:
        assert isinstance(self.runner, BuiltinRunner)
        steps, job = ResidentSteps(self.runner), self._job(program, [], 1)

        def step(graph: Program, input_set: InputSet) -> Outputs:
            answer = self._attempt(replace(job, program=graph), [], partial(steps.step, input_set))
            self._take_report(graph, answer.runtime_build, log="")
            return as_outputs(answer, self._algorithm, self._scratch)

        self.check(program)
        with self.target.cleaning(steps.folders, are_small=True):
            try:
                yield step
                self._take_report(program, None, self._attempt(job, [], steps.finish))
            finally:
                steps.abandon()

    def _launch(self, job: Job, folders: list[str]) -> Launch:
        self.check(job.program)
        if self._load and not job.seconds:  # a load may take the time of a soak to get going
            self._load.look()
        launch = self._attempt(job, folders, self._call_runner)
        self._take_report(job.program, launch.runtime_build, launch.log)
        return launch

    def _attempt(self, job: Job, folders: list[str], call: Callable[[Job], T]) -> T:
        """Make a call for a job under the lease, in a new folder, and again after a fault that can be mended."""

        def attempt() -> T:
            folders.append(folder := self.target.new_folder())
            try:
                return call(replace(job, folder=folder))
            except LinkError:
                raise
            except InfrastructureError as error:
                full_disk = self._full_disk(job, error)
                if full_disk is None:
                    raise
                if not self.target.store.make_room(_room_for(job)):
                    raise full_disk from error.__cause__
            self.target.note(f"{self.device.name}: the disk was full, so old files were removed from the store")
            self.target.shell.run(f"rm -rf {quote(folder)}", self.device.timeout)
            return attempt()

        try:
            return self.target.retrying(attempt)
        except QnnvalError:
            # A damaged library or binary can cause any error, and would cause it in every later run too.
            if self.target.is_held:
                self.require_intact_files()
            raise

    def _take_report(self, program: Program, runtime_build: str | None, log: str) -> None:
        """Take note of the runtime that a runner has used, and of the errors that it logged."""
        where = self._where(program)
        if runtime_build:
            if self.runtime.sdk and release_of(runtime_build) != release_of(self.runtime.build_id):
                raise InfrastructureError(f"{where} ran on runtime {runtime_build}, not {self.runtime.build_id}.")
            self.runtime_build = runtime_build
        self.warnings += [f"The backend logged an error for {where}: {line}" for line in error_lines(log)[:3]]

    def _where(self, program: Program) -> str:
        return f"{program.label} on {self.target.config.name!r}"

    def _call_runner(self, job: Job) -> Launch:
        started, where = time.monotonic(), self._where(job.program)
        try:
            launch = self.runner.launch(job)
        except LaunchError:
            self.target.confirm_lease()
            self.target.require_awake_since(started)
            raise
        except QnnvalError:
            raise
        except (Exception, SystemExit) as error:
            raise InfrastructureError(f"The runner {self.runner_name!r} of {where} raised {error!r}.") from error
        self.target.confirm_lease()
        if not job.keep_outputs:  # outputs are the same however long they took
            self.target.require_awake_since(started)
        try:
            return verified(launch, job, self._algorithm)
        except BadReturn as problem:
            raise InfrastructureError(f"The runner of {where} {problem}.") from None

    def _full_disk(self, job: Job, error: InfrastructureError) -> InfrastructureError | None:
        """A runner without room may crash, or say nothing. This asks before its files are removed, which frees it."""
        target = self.target
        needed = _room_for(job) - _SPARE_BYTES
        free = free_bytes(target.shell, target.facts.root)
        if free is None or free >= needed + _SPARE_BYTES:
            return None
        outputs = f", and the run's outputs take {needed / 1e6:,.2f} MB" if needed else ""
        return InfrastructureError(
            f"The disk of device {target.config.name!r} is full: {target.facts.root} has {free / 1e6:,.2f} MB "
            f"free{outputs}. Free some space, or set another workdir. What the run reported: {error}"
        )

    def _pull(self, wanted: dict[Key, RemoteFile]) -> dict[Key, Path]:
        """Retried by itself: running the program again could make a mismatch go away."""
        if not wanted:
            return {}
        folder = self._scratch / secrets.token_hex(8)
        folder.mkdir(parents=True)
        paths = {key: folder / str(number) for number, key in enumerate(wanted)}
        target = self.target
        for source in dict.fromkeys(file.folder for file in wanted.values()):
            keys = [key for key, file in wanted.items() if file.folder == source]
            files, destinations = [wanted[key] for key in keys], [paths[key] for key in keys]
            target.retrying(partial(pull, target.shell, target.facts, files, destinations))
        return paths
