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
from ..executor import Chooser, Hashes, Outputs, Queue, pull_nothing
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


def _hashes_of(outputs: dict[str, bytes]) -> Hashes:
    return {name: hashlib.sha256(data).hexdigest() for name, data in outputs.items()}


class HubExecutor:
    """The executor for a hosted board. Each launch is a job."""

    runner_name = "ai-hub"
    parallel_runs = 4
    interruptions = 0
    queue: Queue | None = Queue(launches=10, samples=100, at_once=5)

    def __init__(self, device: DeviceConfig, service: Service, board: Any, release: Release, scratch: Path) -> None:
        self.device = device
        self.runtime = Runtime(None, release.build_id)
        self.runtime_build: str | None = release.build_id
        self.warnings: list[str] = []
        self._service = service
        self._board = board
        self._release = release
        self._scratch = scratch

    def environment(self) -> str:
        board = (self._board.name, self._board.os, sorted(self._board.attributes))
        return key_of(self._service.url, board, self._release, self.device.perf_profile)

    def check(self, program: Program) -> None:
        where = f"{program.label} cannot run on AI Hub"
        graph = program.graph
        if not program.is_context or program.op_packages:
            raise UsageError(f"{where}, which is given only context binaries without op packages.")
        for spec in (*graph.inputs, *graph.outputs):
            if not is_supported(spec):
                raise UsageError(f"{where}, which has no type for {spec.name!r} ({spec.dtype}). Expose fewer layers.")
        if len(program.info.graphs) > 1 and not re.fullmatch(r"[\w.-]+", graph.name, re.ASCII):
            raise UsageError(f"{where}, whose options cannot name the graph {graph.name!r}. Give it a plainer name.")
        self.warnings += check_program(program, self.device, is_emulated=False, runtime=self.runtime)

    def _options(self, program: Program) -> list[str]:
        """The options that every job for a program has: its runtime, its graph and the clocks."""
        settings = []
        if len(program.info.graphs) > 1 and program.graph.name:
            settings.append(f"context_enable_graphs={program.graph.name}")
        perf_profile = self.device.perf_profile or "burst"
        settings.append(f"context_htp_performance_mode={perf_profile.upper()}")
        return ["--qairt_version", self._release.option, "--qnn_options", ";".join(settings)]

    def _dataset(self, program: Program, inputs: Sequence[InputSet]) -> Any:
        """The inputs as a dataset of the service. They are read only if they have to be uploaded."""
        specs = program.graph.inputs
        key = []
        for spec in specs:
            digests = [input_set.files[spec.name].name for input_set in inputs]
            key.append((spec.name, spec.dtype, spec.shape, digests))

        def arrays() -> dict[str, list[Any]]:
            by_name = {}
            for spec in specs:
                by_name[spec.name] = [as_input(spec, input_set.files[spec.name].read_bytes()) for input_set in inputs]
            return by_name

        size = len(inputs) * sum(spec.nbytes for spec in specs)
        return self._service.dataset(key, arrays, size)

    def _job(self, program: Program, inputs: Sequence[InputSet], iterations: int | None) -> Job:
        """Run a job, which is timed if it has `iterations`, and return it once it has succeeded.

        A failure may be the service's own, so it counts against the binary only if a second job fails too.
        """
        self.check(program)
        service, label = self._service, program.label
        model = service.model(program.path, program.sha256, label, self._scratch)
        dataset = self._dataset(program, inputs)
        options = self._options(program)
        seconds = self.device.timeout
        if iterations:
            options += ["--max_profiler_iterations", str(iterations), "--max_profiler_time", str(math.ceil(seconds))]
            seconds *= _TIMED_JOB_SHARE
        failures: list[str] = []
        while len(failures) < 2:
            job = service.submit(label, model, self._board, dataset, " ".join(options), is_timed=bool(iterations))
            reason = service.failure_of(job, seconds)
            if reason is None:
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
        elements = sum(spec.size for spec in (*program.graph.inputs, *program.graph.outputs))
        bytes_per_input = 4 * elements  # as float32
        inputs_that_fit = BATCH_BYTES // max(1, bytes_per_input)
        batch_size = max(1, min(BATCH_INPUTS, inputs_that_fit))
        collected = Outputs()
        folder = self._scratch / secrets.token_hex(8)
        for start in range(0, len(inputs), batch_size):
            results = self._batch(program, inputs[start : start + batch_size], bytes_per_input)
            tensors = dict(enumerate(results, start))
            hashes = {number: _hashes_of(outputs) for number, outputs in tensors.items()}
            collected.hashes += hashes.values()
            for number, name in dict.fromkeys(choose(hashes)):
                folder.mkdir(parents=True, exist_ok=True)
                file = folder / str(len(collected.files))
                file.write_bytes(tensors[number][name])
                collected.files[number, name] = file
        return collected

    def _batch(self, program: Program, inputs: Sequence[InputSet], bytes_per_input: int) -> list[dict[str, bytes]]:
        """Run inputs in one job, and return the bytes that the device wrote for each input and output."""
        job = self._job(program, inputs, iterations=None)
        specs = program.graph.outputs
        what = f"download the outputs of {program.label}"
        given = self._service.call(what, job.outputs, len(inputs) * bytes_per_input) or {}
        try:
            names = matched(specs, given)
            counts = [len(arrays) for arrays in given.values() if len(arrays) != len(inputs)]
            if counts:
                raise Unrecoverable(f"it gave {counted(min(counts), 'result')} for {counted(len(inputs), 'input')}")
            results = []
            for number in range(len(inputs)):
                results.append({spec.name: recovered(spec, given[names[spec.name]][number]) for spec in specs})
            return results
        except Unrecoverable as problem:
            raise InfrastructureError(
                f"What AI Hub gave for {program.label} is not judged: {self._service.plain(problem)}. See {job.url}"
            ) from None

    def timings(
        self, program: Program, inputs: Sequence[InputSet], count: int, profile: Literal["basic", "detailed"] = "basic"
    ) -> Launch:
        """Time the first input alone, since the service would divide its iterations among several."""
        job = self._job(program, inputs[:1], count)
        found = self._service.call(f"download the times of {program.label}", job.profile)
        summary = found.get("execution_summary", {})
        layers = found.get("execution_detail", ())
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
