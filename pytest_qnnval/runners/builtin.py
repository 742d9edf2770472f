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
    sdk_build: str
    load_us: float
    completed: int
    call_us: list[float]
    accelerator_us: list[float]
    op_cycles: dict[str, int]


def _native_archive(cache: Cache) -> Path:
    sources = {f"native/{path.name}": path.read_bytes() for path in sorted((PACKAGE_PARENT / "native").glob("*.py"))}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in sources.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # with a fixed date, so that the hash is stable

    def store(folder: Path) -> bool:
        (folder / _ARCHIVE).write_bytes(packed.getvalue())
        return True

    def is_intact(folder: Path, _: bool) -> bool:
        return (folder / _ARCHIVE).read_bytes() == packed.getvalue()

    return cache.entry("native", key_of(sources), bool, store, is_intact)[0] / _ARCHIVE


def _read_reply(job: Job, data: bytes | None) -> _Reply:
    ran = f"The runner on {job.target.config.name!r} exited with 0 but left"
    if not data:
        raise InfrastructureError(f"{ran} no reply. Check whether the device's work folder is full.")
    try:
        return msgspec.json.decode(data, type=_Reply)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise InfrastructureError(f"{ran} a reply that is cut short or damaged ({error}).") from None


def _outputs(job: Job, names: list[str], listing: list[RemoteFile]) -> list[dict[str, RemoteFile]]:
    """The worker numbers its files by input and by tensor."""
    outputs: list[dict[str, RemoteFile]] = [{} for _ in job.inputs]
    places = {f"{i}/{t}": (found, name) for i, found in enumerate(outputs) for t, name in enumerate(names)}
    for file in listing:
        if file.path not in places:
            raise InfrastructureError(
                f"The runner on {job.target.config.name!r} left {file.path[:100]!r} among its outputs, which is none "
                "of them. Does something else write there?"
            )
        found, name = places[file.path]
        found[name] = file
    return outputs


@dataclass(frozen=True)
class _Worker:
    """The worker on a target, ready to be started."""

    there: Deployment
    command: list[str]
    request: dict[str, object]
    """What every request for this binary begins with."""


def _request_to_execute(job: Job, worker: _Worker) -> dict[str, object]:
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


class BuiltinRunner:
    name = "builtin"

    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    @contextmanager
    def _deployed(self, job: Job) -> Iterator[_Worker]:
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
            request: dict[str, object] = {
                "backend": there.named[program.library],
                "system": there.named["libQnnSystem.so"],
                "binary" if program.is_context else "dlc": there.files[program.path],
                "perf_profile": target.config.perf_profile,
                "emulated": target.facts.emulated,
            }
            python, package = ("python3", there.files[archive]) if archive else (sys.executable, str(PACKAGE_PARENT))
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
            there, request = worker.there, _request_to_execute(job, worker)
            texts, listed = {"request.json": json.dumps(request)}, "out" if job.keep_outputs else None
            left = run_and_collect(job, there, worker.command, texts, read=["reply.json"], listed=listed)
        reply = _read_reply(job, left.contents.get("reply.json"))
        return Launch(
            completed=reply.completed,
            outputs=_outputs(job, names, left.listing) if job.keep_outputs else [],
            execute_us=reply.call_us,
            accelerator_us=reply.accelerator_us,
            load_us=reply.load_us,
            op_cycles=reply.op_cycles,
            runtime_build=reply.sdk_build,
            log=left.log,
        )

    @staticmethod
    def _check(job: Job) -> None:
        device = job.target.config
        if device.transport != "local" and "python3" not in job.target.facts.tools:
            raise UsageError(
                f"The builtin runner needs python3 on device {device.name!r}. Add its folder to PATH in the device's "
                'env, or set runner = "net-run".'
            )
        asked = {key: getattr(device, key) for key in ("device_id", "pd_session")}
        asked["use_qmx"] = device.use_qmx or any(device.graph_use_qmx.values()) or None
        asked["a model library"] = job.program.path.suffix == ".so" or None
        asked["op_packages"] = job.program.op_packages or None
        if ignored := [key for key, value in asked.items() if value not in (None, 0, "unsigned")]:
            raise UsageError(
                f'The builtin runner cannot honour {ignored[0]}. Set runner = "net-run" for {device.name!r}.'
            )
