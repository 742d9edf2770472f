"""Running programs as jobs on a hosted board, and believing only complete and exact results."""

import hashlib
import math
import re
import secrets
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...config.device import DeviceConfig
from ...config.sdk import Runtime
from ...errors import InfrastructureError, LaunchError, UsageError
from ...host.cache import key_of
from ...latency.plan import FEWEST_SAMPLES
from ...targets.preflight import check_program
from ...wording import counted
from ..executor import Chooser, Outputs, Queue, pull_nothing
from ..protocol import Launch
from .service import Job, Service
from .tensors import Unrecoverable, as_input, is_supported, matched, recovered

BATCH_INPUTS, BATCH_BYTES = 256, 256 << 20
_TIMED_JOB_SHARE = 1.25
"""The profiler may use the whole timeout, so a timed job has some more in which to load and to report."""


@dataclass(frozen=True)
class Release:
    """One of the service's runtimes."""

    option: str
    """What `--qairt_version` calls it."""
    build_id: str


class HubExecutor:
    """The executor for a hosted board. Each launch is a job."""

    runner_name = "ai-hub"
    parallel_runs = 4
    interruptions = 0
    queue: Queue | None = Queue(launches=10, samples=100, at_once=5)

    def __init__(self, device: DeviceConfig, service: Service, board: Any, release: Release, scratch: Path) -> None:
        self.device, self.runtime = device, Runtime(None, release.build_id)
        self.runtime_build: str | None = release.build_id
        self.warnings: list[str] = []
        self._service, self._board, self._release = service, board, release
        self._scratch = scratch

    def environment(self) -> str:
        board = (self._board.name, self._board.os, sorted(self._board.attributes))
        return key_of(self._service.url, board, self._release, self.device.perf_profile)

    def check(self, program: Program) -> None:
        where, graph = f"{program.label} cannot run on AI Hub", program.graph
        if not program.is_context or program.op_packages:
            raise UsageError(f"{where}, which is given only context binaries without op packages.")
        if spec := next((spec for spec in (*graph.inputs, *graph.outputs) if not is_supported(spec)), None):
            raise UsageError(f"{where}, which has no type for {spec.name!r} ({spec.dtype}). Expose fewer layers.")
        if len(program.info.graphs) > 1 and not re.fullmatch(r"[\w.-]+", graph.name, re.ASCII):
            raise UsageError(f"{where}, whose options cannot name the graph {graph.name!r}. Give it a plainer name.")
        self.warnings += check_program(program, self.device, False, self.runtime)

    def _options(self, program: Program) -> list[str]:
        chosen = {
            "context_enable_graphs": program.graph.name if len(program.info.graphs) > 1 else None,
            "context_htp_performance_mode": (self.device.perf_profile or "burst").upper(),
        }
        settings = ";".join(f"{key}={value}" for key, value in chosen.items() if value)
        return ["--qairt_version", self._release.option, "--qnn_options", settings]

    def _job(self, program: Program, inputs: Sequence[InputSet], iterations: int | None) -> Job:
        """A job that has succeeded. A failure may be the service's own, so it counts only if it repeats."""
        self.check(program)
        service, specs, label = self._service, program.graph.inputs, program.label

        def arrays() -> dict[str, list[Any]]:
            return {
                spec.name: [as_input(spec, each.files[spec.name].read_bytes()) for each in inputs] for spec in specs
            }

        key = [(spec.name, spec.dtype, spec.shape, [each.files[spec.name].name for each in inputs]) for spec in specs]
        model = service.model(program.path, program.sha256, label, self._scratch)
        dataset = service.dataset(key, arrays, len(inputs) * sum(spec.nbytes for spec in specs))
        options, seconds = self._options(program), self.device.timeout
        if iterations:
            options += ["--max_profiler_iterations", str(iterations), "--max_profiler_time", str(math.ceil(seconds))]
            seconds *= _TIMED_JOB_SHARE
        failures: list[str] = []
        while len(failures) < 2:
            job = service.submit(label, model, self._board, dataset, " ".join(options), is_timed=bool(iterations))
            if (reason := service.failure_of(job, seconds)) is None:
                break
            failures.append(f"{reason} ({job.url})")
        if len(failures) == 2:
            raise LaunchError(f"Two jobs for {label} failed on {self._board.name}: {'; '.join(failures)}.")
        if failures:
            raise InfrastructureError(
                f"A job for {label} failed, and a second did not, so it may be the service or a rare crash: "
                f"{failures[0]}."
            )
        return job

    def outputs(self, program: Program, inputs: Sequence[InputSet], choose: Chooser = pull_nothing) -> Outputs:
        per_input = 4 * sum(spec.size for spec in (*program.graph.inputs, *program.graph.outputs))
        step, collected = max(1, min(BATCH_INPUTS, BATCH_BYTES // max(1, per_input))), Outputs()
        folder = self._scratch / secrets.token_hex(8)
        for start in range(0, len(inputs), step):
            tensors = dict(enumerate(self._batch(program, inputs[start : start + step], per_input), start))
            hashes = {
                n: {name: hashlib.sha256(raw).hexdigest() for name, raw in each.items()} for n, each in tensors.items()
            }
            collected.hashes += hashes.values()
            for number, name in dict.fromkeys(choose(hashes)):
                folder.mkdir(parents=True, exist_ok=True)
                file = collected.files[number, name] = folder / str(len(collected.files))
                file.write_bytes(tensors[number][name])
        return collected

    def _batch(self, program: Program, inputs: Sequence[InputSet], per_input: int) -> list[dict[str, bytes]]:
        job, specs = self._job(program, inputs, None), program.graph.outputs
        what = f"download the outputs of {program.label}"
        given = self._service.call(what, job.outputs, len(inputs) * per_input) or {}
        try:
            names = matched(specs, given)
            if counts := {len(arrays) for arrays in given.values()} - {len(inputs)}:
                raise Unrecoverable(f"it gave {counted(min(counts), 'result')} for {counted(len(inputs), 'input')}")
            return [
                {spec.name: recovered(spec, given[names[spec.name]][n]) for spec in specs} for n in range(len(inputs))
            ]
        except Unrecoverable as problem:
            raise InfrastructureError(
                f"What AI Hub gave for {program.label} is not judged: {self._service.plain(problem)}. See {job.url}"
            ) from None

    def timings(
        self, program: Program, inputs: Sequence[InputSet], count: int, profile: Literal["basic", "detailed"] = "basic"
    ) -> Launch:
        """On the first input alone, since the service divides its iterations among the inputs."""
        job = self._job(program, inputs[:1], count)
        found = self._service.call(f"download the times of {program.label}", job.profile)
        summary, layers = found.get("execution_summary", {}), found.get("execution_detail", ())
        times = list(map(float, summary.get("all_inference_times", ())))
        if not times or min(times) <= 0:
            raise InfrastructureError(f"The job for {program.label} gave no usable time for each inference: {job.url}")
        if len(times) < min(count, FEWEST_SAMPLES):
            raise InfrastructureError(
                f"The job for {program.label} timed only {counted(len(times), 'inference')} of {count}. If the model "
                f"is too slow for {self.device.timeout:g} s, raise the timeout of device {self.device.name!r}. "
                f"See {job.url}"
            )
        cycles = {each["name"]: each["execution_cycles"] for each in layers if "execution_cycles" in each}
        return Launch(len(times), execute_us=times, load_us=summary.get("first_load_time") or None, op_cycles=cycles)

    def launch(self, program: Program, inputs: Sequence[InputSet], count: int, seconds: float = 0) -> Launch:
        if seconds:
            raise self._cannot("a soak would warm another board than the one that is timed. Leave out soak_s")
        return self.timings(program, inputs, count)

    def sensors(self) -> tuple[dict[str, float], int | None]:
        return {}, None

    def under_load(self, command: str) -> AbstractContextManager[None]:
        raise self._cannot("no command can run beside a job. Leave out background")

    def _cannot(self, reason: str) -> UsageError:
        return UsageError(f"Device {self.device.name!r} is hosted by AI Hub, where {reason} for it.")

    def require_intact_files(self) -> None:
        """The service keeps what was uploaded, and offers no way to hash it."""
