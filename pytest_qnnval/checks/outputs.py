"""Running a binary for its outputs, as arrays or as a folder of raw files."""

import secrets
import shutil
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import msgspec

from ..artifacts.interface import NamedArrays
from ..artifacts.tensors import Array, TensorSpec, file_name
from ..backends.protocol import Build
from ..errors import UsageError
from ..host.files import write_atomically
from ..records.results import Run
from ..runners.executor import pull_everything
from ..scalars import plain
from .blame import run_or_blame
from .context import Context
from .ends import in_graph_order, outputs_of, take_array
from .hashes import plain_outputs
from .inputs import stream_inputs
from .tally import RunTally

DESCRIPTION = "tensors.json"
_BATCH_INPUTS = 256
_BATCH_BYTES = 256 << 20


def _run(context: Context, build: Build, inputs: Any, take: Callable[[int, dict[TensorSpec, Path]], None]) -> Run:
    """Run a build on its inputs, batch by batch, and return the run's result.

    `take` gets each input's number and output files. Only a batch of inputs is ever held, in memory or on disk.
    """
    program, specs = build.shipped, in_graph_order(build)
    folder = context.folders.scratch / secrets.token_hex(8)
    bytes_per_input = sum(spec.nbytes for spec in (*program.graph.inputs, *specs))
    batch_size = max(1, min(_BATCH_INPUTS, _BATCH_BYTES // max(1, bytes_per_input)))
    stream = stream_inputs(context, folder, inputs, build)
    executor = context.executor(build)
    tally = RunTally(context, build)
    while batch := list(islice(stream, batch_size)):
        done = tally.count
        position = f", from input {done + 1:,}" if done else ""
        context.progress(f"running {program.label}{position}")
        job = partial(executor.outputs, inputs=batch, choose=pull_everything)
        outputs = run_or_blame(context, build, program, job)
        on_plain = plain_outputs(context, build, program, executor, batch, outputs)
        tally.add(batch, outputs, on_plain)
        for number in range(len(batch)):
            take(done + number, {spec: outputs.files[number, spec.name] for spec in specs})
        shutil.rmtree(folder, ignore_errors=True)
    return tally.result()


def run_to_arrays(
    context: Context, binary: Any, inputs: Any, dequantize: Any = False
) -> tuple[Run, list[dict[str, Array]]]:
    """Run a binary, and return the run's result and, for each input, the output tensors by name."""
    dequantize = plain(dequantize)
    if not isinstance(dequantize, bool):
        raise UsageError(f"dequantize is True or False, not {dequantize!r}.")
    build = context.load(binary)
    aliases = outputs_of(build).by_source_name()
    arrays: list[dict[str, Array]] = []

    def take(number: int, files: dict[TensorSpec, Path]) -> None:
        outputs = {spec.name: take_array(spec, path, dequantize) for spec, path in files.items()}
        arrays.append(NamedArrays(outputs, aliases))

    result = _run(context, build, inputs, take)
    context.given_outputs.keep(arrays)
    return result, arrays


def run_a_sample(context: Context, binary: Any, inputs: Any, dequantize: bool, size: int) -> list[dict[str, Array]]:
    """Run only the first `size` inputs, and repeat their outputs until there are as many as there are inputs."""
    build = context.load(binary)
    folder = context.folders.scratch / secrets.token_hex(8)
    stream = stream_inputs(context, folder, inputs, build)
    aliases = outputs_of(build).by_source_name()
    sample = list(islice(stream, size))
    files = context.executor(build).outputs(build.shipped, sample, pull_everything).files
    specs = in_graph_order(build)
    real: list[dict[str, Array]] = []
    for number in range(len(sample)):
        outputs = {spec.name: take_array(spec, files[number, spec.name], dequantize) for spec in specs}
        real.append(NamedArrays(outputs, aliases))

    count = len(sample)
    for _ in stream:  # the other inputs are only counted
        count += 1
        shutil.rmtree(folder, ignore_errors=True)
    return list(islice(cycle(real), count))


def run_to_folder(context: Context, binary: Any, inputs: Any, folder: Path) -> Run:
    """Write the outputs as Result_N/NAME.raw, with a description of them. A run that fails writes nothing."""
    if any(folder.glob("Result_*")):
        raise UsageError(f"{folder} already holds results, which could be taken for this run's. Use a new folder.")
    build = context.load(binary)
    pulled: dict[int, dict[TensorSpec, Path]] = {}
    result = _run(context, build, inputs, take=pulled.__setitem__)
    write_atomically(folder / DESCRIPTION, msgspec.json.format(msgspec.json.encode(in_graph_order(build))))
    for number, files in pulled.items():
        subfolder = folder / f"Result_{number}"
        subfolder.mkdir(exist_ok=True)
        for spec, path in files.items():
            shutil.move(path, subfolder / f"{file_name(spec.name)}.raw")
    return result
