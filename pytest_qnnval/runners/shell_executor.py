"""The executor for a target with a shell: it launches programs through a runner, and checks what comes back.

The way down is `_launch`, `_attempt` and `_call_runner`. The runner, by default `net_run.py` on a board, deploys the
files and starts its tool through `process.py` and `Target.start`, whose `Shell` sends the script over the transport.
"""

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
from .executor import Chooser, Hashes, Key, Outputs, Queue, Step, pull_nothing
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
    """The free bytes that a launch of the job needs on the target."""
    if not job.keep_outputs:
        return _SPARE_BYTES
    return _SPARE_BYTES + len(job.inputs) * sum(spec.nbytes for spec in job.program.graph.outputs)


def _parallel_runs(target: Target) -> int:
    """How many untimed launches may go on at once."""
    if not target.facts.emulated:
        return 1
    if target.config.transport == "local":
        return cores()
    return _REMOTE_EMULATOR_RUNS


def _hashes_of(outputs: dict[str, RemoteFile]) -> Hashes:
    return {name: file.digest for name, file in outputs.items()}


def _flaw_in_timings(launch: Launch, count: int) -> str | None:
    """What a launch gave in place of `count` usable timings, or None if it gave those."""
    if len(launch.execute_us) != count or len(launch.accelerator_us) not in (0, count):
        return f"{counted(len(launch.execute_us), 'timing')} for {counted(count, 'inference')}"
    if not all(launch.execute_us):
        return "durations of zero, which no real inference takes"
    return None


def _abandon(running: Guarded) -> None:
    """End a process whose fate no longer matters."""
    if not running.has_ended:
        with suppress(QnnvalError):
            running.wait(0)


class ShellExecutor:
    """The `Executor` for a target with a shell. It verifies whatever its runner returns.

    It is also a `RunsBeside` and a `KeepsLoaded`. Those three protocols describe its public methods.
    """

    queue: Queue | None = None

    def __init__(self, target: Target, runner: Runner, runtime: Runtime, scratch: Path, logs: Path) -> None:
        """Pulled tensors go into the host's folder `scratch`, and the logs of failed launches into `logs`."""
        self.target = target
        self.device = target.config
        self.runner = runner
        self._algorithm = hash_algorithm(target.facts)
        try:
            self.runner_name = text(getattr(runner, "name", None), "its name")
        except BadReturn as problem:
            raise InfrastructureError(f"The runner of device {self.device.name!r} {problem}.") from None
        self.runtime = runtime
        self.runtime_build = runtime.build_id
        self.warnings: list[str] = []
        self._scratch = scratch
        self._logs = logs
        self._load: BackgroundLoad | None = None
        self.parallel_runs = _parallel_runs(target)
        self._slots = threading.BoundedSemaphore(self.parallel_runs)

    @property
    def interruptions(self) -> int:
        return self.target.generation

    def environment(self) -> str:
        device, facts, runtime = self.device, self.target.facts, self.runtime
        options = {key: value for key, value in device.options.items() if not _SECRET.search(key)}
        without_secrets = msgspec.structs.replace(device, password=None, options=options)
        system = (
            facts.identity,
            facts.os,
            facts.machine,
            facts.release,
            facts.distribution,
            facts.build,
            facts.reported_soc,
        )
        software = (self.runner_name, runtime.build_id or self.runtime_build)
        return key_of(VERSION, without_secrets, system, software, self._library_digests())

    def _library_digests(self) -> list[dict[str, str]]:
        """The hashes of the device's extra files and of the runtime's HTP libraries, by bundle and name."""
        bundles = [extra_bundle(self.device)]
        if self.runtime.sdk:
            with suppress(QnnvalError):  # a third-party runner may bring libraries of its own
                bundles += sdk_bundles(self.runtime.sdk, self.device, self.target.facts, ["libQnnHtp.so"])
        digests = []
        for bundle in bundles:
            digests.append({name: file_digest(path) for name, path in bundle.items()})
        return digests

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
            gap_seconds = self._try_alone(job)
            job = replace(job, seconds=max(_SHORTEST_ROUND_SECONDS, _ROUND_PER_START * gap_seconds))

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
                # A load that crashed may have brought the timed binary down, and spared its baseline.
                load.await_inference()
                raise
            load.await_inference()
            load.stop()
        self.warnings += load.judge()

    def _try_alone(self, job: Job) -> float:
        """Launch a background binary once, and return the seconds that took. Its crash blames no binary."""
        started = time.monotonic()
        try:
            self.launch(job.program, job.inputs[:1], 1)
        except LaunchError as error:
            raise InfrastructureError(f"The background binary does not run, so nothing was timed. {error}") from None
        return time.monotonic() - started

    def require_intact_files(self) -> None:
        damaged = self.target.retrying(self.target.store.remove_damaged)
        if damaged:
            raise DamagedFile(
                f"The stored copy of {damaged[0]} on device {self.device.name!r} was damaged, so the result is void. "
                "It will be sent anew: run the test again."
            )

    def check(self, program: Program) -> None:
        self.warnings += check_program(program, self.device, self.target.facts.emulated, self.runtime)

    def outputs(self, program: Program, inputs: Sequence[InputSet], choose: Chooser = pull_nothing) -> Outputs:
        """Run each input once, and bring to the host the tensors that `choose` names.

        Inputs run in batches that are deleted in turn, so the target's disk use does not grow with their number.
        """
        bytes_per_input = sum(spec.nbytes for spec in (*program.graph.inputs, *program.graph.outputs))
        most_inputs = _BATCH_STEPS if inputs and inputs[0].loop else BATCH_INPUTS
        inputs_that_fit = BATCH_BYTES // max(1, bytes_per_input)
        batch_size = max(1, min(most_inputs, inputs_that_fit))
        collected = Outputs(self._algorithm)
        for start in range(0, len(inputs), batch_size):
            batch = inputs[start : start + batch_size]
            if start:
                self.target.progress(f"running {program.label}: {start:,} of {len(inputs):,} inputs")
            job = replace(self._job(program, batch, len(batch)), keep_outputs=True)
            is_small = len(batch) * bytes_per_input <= _SMALL_BYTES
            folders: list[str] = []
            with self._slots, self.target.cleaning(folders, are_small=is_small):
                launch = self._launch(job, folders)
                files = dict(enumerate(launch.outputs, start))
                hashes = {number: _hashes_of(outputs) for number, outputs in files.items()}
                collected.hashes += hashes.values()
                wanted = {(number, name): files[number][name] for number, name in choose(hashes)}
                collected.files.update(self._pull(wanted))
        return collected

    def timings(
        self, program: Program, inputs: Sequence[InputSet], count: int, profile: Literal["basic", "detailed"] = "basic"
    ) -> Launch:
        job = replace(self._job(program, inputs[:count], count), profile=profile)
        launch = self._launch_and_clean_up(job)
        flaw = _flaw_in_timings(launch, count)
        if flaw:
            message = f"Timing {self._where(program)} gave {flaw}."
            errors = error_lines(launch.log)
            if errors:
                message += f" The backend logged: {some(errors, 3)}."
            raise InfrastructureError(message)
        return launch

    def launch(self, program: Program, inputs: Sequence[InputSet], count: int, seconds: float = 0) -> Launch:
        job = replace(self._job(program, inputs[:BATCH_INPUTS], count), seconds=seconds)
        return self._launch_and_clean_up(job)

    def _job(self, program: Program, inputs: Sequence[InputSet], count: int) -> Job:
        """A job without a folder. `_attempt` gives it a new one for each try."""
        return Job(self.target, self.runtime, program, inputs, folder="", logs=self._logs, count=count)

    def can_stay_loaded(self, program: Program) -> bool:
        return type(self.runner) is BuiltinRunner and program.is_context

    @contextmanager
    def loaded(self, program: Program) -> Iterator[Step]:
        assert isinstance(self.runner, BuiltinRunner)
        steps = ResidentSteps(self.runner)
        job = self._job(program, inputs=[], count=1)

        def step(graph: Program, input_set: InputSet) -> Outputs:
            answer = self._attempt(replace(job, program=graph), [], partial(steps.step, input_set))
            self._take_report(graph, answer.runtime_build, log="")
            return as_outputs(answer, self._algorithm, self._scratch)

        self.check(program)
        with self.target.cleaning(steps.folders, are_small=True):
            try:
                yield step
                log = self._attempt(job, [], steps.finish)
                self._take_report(program, runtime_build=None, log=log)
            finally:
                steps.abandon()

    def _launch_and_clean_up(self, job: Job) -> Launch:
        """Launch a job that leaves nothing to pull."""
        folders: list[str] = []
        with self.target.cleaning(folders, are_small=True):
            return self._launch(job, folders)

    def _launch(self, job: Job, folders: list[str]) -> Launch:
        """Check a job's program and run it. The folders that it uses are added to `folders`."""
        self.check(job.program)
        if self._load and not job.seconds:  # a load may take the time of a soak to get going
            self._load.look()
        launch = self._attempt(job, folders, self._call_runner)
        self._take_report(job.program, launch.runtime_build, launch.log)
        return launch

    def _attempt(self, job: Job, folders: list[str], call: Callable[[Job], T]) -> T:
        """Call `call` with the job under the lease, and again after a lost link or once a full disk has room.

        Each try gets a new folder on the target, which is added to `folders` for the caller to remove.
        """

        def attempt() -> T:
            folder = self.target.new_folder()
            folders.append(folder)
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
            # Only a full disk on which room has been made gets here.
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
        return f"{program.label} on {self.device.name!r}"

    def _call_runner(self, job: Job) -> Launch:
        """Have the runner launch a job. A result or a crash counts only if the lease was held throughout."""
        started = time.monotonic()
        where = self._where(job.program)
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
        """The error to raise in place of `error` if the target lacks room for the job, or else None.

        A runner without room may crash, or say nothing. Call this before its files are removed, which frees room.
        """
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
        """Copy output files to the host, and return where each one is.

        After a lost link only the copying is repeated: running the program again could make a mismatch go away.
        """
        if not wanted:
            return {}
        folder = self._scratch / secrets.token_hex(8)
        folder.mkdir(parents=True)
        paths = {key: folder / str(number) for number, key in enumerate(wanted)}
        keys_by_folder: dict[str, list[Key]] = {}
        for key, file in wanted.items():
            keys_by_folder.setdefault(file.folder, []).append(key)
        target = self.target
        for keys in keys_by_folder.values():
            files = [wanted[key] for key in keys]
            destinations = [paths[key] for key in keys]
            target.retrying(partial(pull, target.shell, target.facts, files, destinations))
        return paths
