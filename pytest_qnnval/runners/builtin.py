"""The plugin's own runner: the `native` package under the target's Python."""

import io
import json
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ..errors import InfrastructureError, UsageError
from ..host.cache import Cache, key_of
from ..host.child import BOOTSTRAP, PACKAGE_PARENT
from ..targets.deployment import Deployment, deployed
from ..targets.files import RemoteFile
from ..targets.guard import Guarded
from .background_binary import TALLY
from .process import run_and_collect, start_process
from .protocol import Job, Launch
from .resident import ResidentProcess

_ARCHIVE = "native.zip"


class _Reply(msgspec.Struct):
    """What the worker writes into reply.json after it has run a graph."""

    sdk_build: str
    load_us: float
    completed: int
    call_us: list[float]
    accelerator_us: list[float]
    op_cycles: dict[str, int]


def _native_archive(cache: Cache) -> Path:
    """The `native` package as a zip file in the cache, from which a target's Python can import it."""
    modules = sorted((PACKAGE_PARENT / "native").glob("*.py"))
    sources = {f"native/{path.name}": path.read_bytes() for path in modules}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in sources.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # with a fixed date, so that the hash is stable

    def store(folder: Path) -> bool:
        (folder / _ARCHIVE).write_bytes(packed.getvalue())
        return True

    def is_intact(folder: Path, _: bool) -> bool:
        return (folder / _ARCHIVE).read_bytes() == packed.getvalue()

    return cache.entry("native", key_of(sources), bool, store, is_intact).folder / _ARCHIVE


def _read_reply(job: Job, data: bytes | None) -> _Reply:
    ran = f"The runner on {job.target.config.name!r} exited with 0 but left"
    if not data:
        raise InfrastructureError(f"{ran} no reply. Check whether the device's work folder is full.")
    try:
        return msgspec.json.decode(data, type=_Reply)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InfrastructureError(f"{ran} a reply that is cut short or damaged ({error}).") from None


def _outputs(job: Job, names: list[str], listing: list[RemoteFile]) -> list[dict[str, RemoteFile]]:
    """Sort the listed files by input and tensor name. The worker calls each INPUT/TENSOR, both by number."""
    outputs: list[dict[str, RemoteFile]] = [{} for _ in job.inputs]
    places = {}
    for input_number in range(len(job.inputs)):
        for tensor_number, name in enumerate(names):
            places[f"{input_number}/{tensor_number}"] = (input_number, name)
    for file in listing:
        if file.path not in places:
            raise InfrastructureError(
                f"The runner on {job.target.config.name!r} left {file.path[:100]!r} among its outputs, which is none "
                "of them. Does something else write there?"
            )
        input_number, name = places[file.path]
        outputs[input_number][name] = file
    return outputs


@dataclass(frozen=True)
class _Worker:
    """The worker on a target, ready to be started."""

    there: Deployment
    command: list[str]
    request: dict[str, object]
    """What every request for this binary begins with."""


def _request_to_execute(job: Job, worker: _Worker) -> dict[str, object]:
    """The content of request.json that has the worker run a job."""
    names = [spec.name for spec in job.program.graph.outputs]
    inputs = []
    for input_set in job.inputs:
        inputs.append({name: worker.there.files[path] for name, path in input_set.files.items()})
    return {
        **worker.request,
        "action": "execute",
        "expose": names,
        "graph": job.program.graph.name,
        "inputs": inputs,
        "outputs": names if job.keep_outputs else [],
        "count": job.count,
        "seconds": job.seconds,
        "profile": job.profile,
    }


def _unsupported_setting(job: Job) -> str | None:
    """The first thing that a job asks for and only qnn-net-run can do, if there is any."""
    device = job.target.config
    if device.device_id not in (None, 0):
        return "device_id"
    if device.pd_session not in (None, "unsigned"):
        return "pd_session"
    if device.use_qmx or any(device.graph_use_qmx.values()):
        return "use_qmx"
    if job.program.path.suffix == ".so":
        return "a model library"
    if job.program.op_packages:
        return "op_packages"
    return None


class BuiltinRunner:
    """The `Runner` that calls the QNN libraries from the plugin's own worker, under the target's Python."""

    name = "builtin"

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    @contextmanager
    def _deployed(self, job: Job) -> Iterator[_Worker]:
        """Put the worker, the runtime and the job's files on the target, and keep them there for the block."""
        target, program = job.target, job.program
        self._check(job)
        assert program.library
        files = {program.path: "context.bin"}
        for input_set in job.inputs:
            files.update(dict.fromkeys(input_set.files.values(), "input.raw"))
        archive = None
        if target.config.transport != "local":
            archive = _native_archive(self._cache)
            files[archive] = _ARCHIVE
        with deployed(target, job.runtime, [program.library], files) as there:
            kind_of_file = "binary" if program.is_context else "dlc"
            request: dict[str, object] = {
                "backend": there.named[program.library],
                "system": there.named["libQnnSystem.so"],
                kind_of_file: there.files[program.path],
                "perf_profile": target.config.perf_profile,
                "emulated": target.facts.emulated,
            }
            if archive:
                python, package = "python3", there.files[archive]
            else:
                python, package = sys.executable, str(PACKAGE_PARENT)
            command = [python, "-I", "-S", "-c", BOOTSTRAP, package, "request.json", "reply.json"]
            yield _Worker(there, command, request)

    @contextmanager
    def resident(self, job: Job) -> Iterator[ResidentProcess]:
        """A process that keeps the job's binary loaded until the block ends."""
        with self._deployed(job) as worker:
            process = ResidentProcess(job, worker.there, worker.command, worker.request)
            try:
                yield process
            finally:
                process.stop()

    @contextmanager
    def repeating(self, job: Job) -> Iterator[Guarded]:
        """A process that makes inferences until it is stopped, and keeps their number in its tally."""
        with self._deployed(job) as worker:
            request = {**_request_to_execute(job, worker), "tally": TALLY}
            yield start_process(job, worker.there, worker.command, {"request.json": json.dumps(request)})

    def launch(self, job: Job) -> Launch:
        names = [spec.name for spec in job.program.graph.outputs]
        with self._deployed(job) as worker:
            texts = {"request.json": json.dumps(_request_to_execute(job, worker))}
            listed = "out" if job.keep_outputs else None
            collected = run_and_collect(job, worker.there, worker.command, texts, read=["reply.json"], listed=listed)
        reply = _read_reply(job, collected.contents.get("reply.json"))
        return Launch(
            completed=reply.completed,
            outputs=_outputs(job, names, collected.listing) if job.keep_outputs else [],
            execute_us=reply.call_us,
            accelerator_us=reply.accelerator_us,
            load_us=reply.load_us,
            op_cycles=reply.op_cycles,
            runtime_build=reply.sdk_build,
            log=collected.log,
        )

    @staticmethod
    def _check(job: Job) -> None:
        """Raise `UsageError` if this runner cannot run the job on its device."""
        device = job.target.config
        if device.transport != "local" and "python3" not in job.target.facts.tools:
            raise UsageError(
                f"The builtin runner needs python3 on device {device.name!r}. Add its folder to PATH in the device's "
                'env, or set runner = "net-run".'
            )
        setting = _unsupported_setting(job)
        if setting:
            raise UsageError(f'The builtin runner cannot honour {setting}. Set runner = "net-run" for {device.name!r}.')
