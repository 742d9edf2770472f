"""Running a binary for its outputs, as arrays or as a folder of raw files."""

import secrets
import shutil
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ..artifacts.interface import NamedArrays
from ..artifacts.manifest import manifest_of_twin
from ..artifacts.quantize import real_values
from ..artifacts.tensors import Array, TensorSpec, file_name, to_array
from ..backends.protocol import Build
from ..errors import UsageError, Verdict
from ..host.cache import RunningKey
from ..host.files import write_atomically
from ..records.results import Run
from ..runners.executor import pull_everything
from ..scalars import plain
from .blame import run_or_blame
from .context import Context
from .hashes import TensorHashes, plain_outputs
from .hollow import HollowWatch, dropped_outputs
from .inputs import outputs_of, stream_inputs
from .provenance import caption_of, facts_of, setup_of

DESCRIPTION = "tensors.json"
_BATCH_INPUTS, _BATCH_BYTES = 256, 256 << 20


def _in_graph_order(build: Build) -> list[TensorSpec]:
    """Tensor ids are in graph order, except that newer SDKs number final outputs first. A manifest puts that right."""
    program = build.shipped
    manifest = build.manifest or manifest_of_twin(program.path, program.sha256)
    ops = manifest.graphs[program.graph.name].ops if manifest and program.graph.name in manifest.graphs else ()
    places = {name: place for place, name in enumerate(name for op in ops for name in op.outputs)}
    specs = (msgspec.structs.replace(spec, id=places.get(spec.name, spec.id)) for spec in program.graph.outputs)
    return sorted(specs, key=lambda spec: spec.id)


def _run(context: Context, build: Build, inputs: Any, take: Callable[[int, dict[TensorSpec, Path]], None]) -> Run:
    """`take` gets each input's number and output files. Only a batch of inputs is ever held, in memory or on disk."""
    program, specs, folder = build.shipped, _in_graph_order(build), context.folders.scratch / secrets.token_hex(8)
    size = max(1, min(_BATCH_INPUTS, _BATCH_BYTES // max(1, sum(s.nbytes for s in (*program.graph.inputs, *specs)))))
    stream, executor = stream_inputs(context, folder, inputs, build), context.executor(build)
    hashes, watch, digest, count = TensorHashes(context, program), HollowWatch(program), RunningKey(), 0
    plain_hashes, plain_digest = TensorHashes(context, program), RunningKey()
    while batch := list(islice(stream, size)):
        context.progress(f"running {program.label}" + (f", from input {count + 1:,}" if count else ""))
        job = partial(executor.outputs, inputs=batch, choose=pull_everything)
        outputs = run_or_blame(context, build, program, job)
        hashes.add(outputs)
        plain_hashes.add(plain_outputs(context, build, program, executor, batch, outputs) or outputs)
        plain_digest.extend((input_set.plain or input_set).digest for input_set in batch)
        watch.add(batch, outputs)
        digest.extend(input_set.digest for input_set in batch)
        for number in range(len(batch)):
            take(count + number, {spec: outputs.files[number, spec.name] for spec in specs})
        count += len(batch)
        shutil.rmtree(folder, ignore_errors=True)
    setup = msgspec.structs.replace(setup_of(executor, []), inputs_digest=str(digest), input_count=count)
    result = Run(verdict=Verdict.PASS, summary="", binary=facts_of(build), setup=setup)
    for reason in watch.reasons():
        result.mark_hollow(reason)
    result.warnings += dropped_outputs(build) + watch.clipped.warnings()
    order = {spec.name: spec.id for spec in specs}
    hashes.leave_in(result, "outputs", order)
    if str(plain_digest) != str(digest):
        result.setup = msgspec.structs.replace(setup, plain_digest=str(plain_digest))
        plain_hashes.leave_in(result, "outputs", order, is_plain=True)
    result.describe(caption_of(context, build))
    return result


def _as_array(spec: TensorSpec, path: Path, dequantize: bool) -> Array:
    array = to_array(spec, bytearray(path.read_bytes()))
    path.unlink()
    if dequantize and (spec.quantization or spec.kind == "bfloat"):
        return real_values(spec, array.ravel()).astype(np.float32).reshape(spec.shape)
    return array.view(bool) if spec.kind == "bool" else array


def run_to_arrays(
    context: Context, binary: Any, inputs: Any, dequantize: Any = False
) -> tuple[Run, list[dict[str, Array]]]:
    """The run's result and, for each input, the output tensors by name."""
    if not isinstance(dequantize := plain(dequantize), bool):
        raise UsageError(f"dequantize is True or False, not {dequantize!r}.")
    build = context.load(binary)
    aliases = outputs_of(build).by_source_name()
    arrays: list[dict[str, Array]] = []

    def take(number: int, files: dict[TensorSpec, Path]) -> None:
        arrays.append(NamedArrays({s.name: _as_array(s, path, dequantize) for s, path in files.items()}, aliases))

    return _run(context, build, inputs, take), arrays


def run_a_sample(context: Context, binary: Any, inputs: Any, dequantize: bool, size: int) -> list[dict[str, Array]]:
    """As many results as there are inputs, of which only the first few are real, and the rest repeat those."""
    build, folder = context.load(binary), context.folders.scratch / secrets.token_hex(8)
    stream, aliases = stream_inputs(context, folder, inputs, build), outputs_of(build).by_source_name()
    count = len(sample := list(islice(stream, size)))
    files, specs = context.executor(build).outputs(build.shipped, sample, pull_everything).files, _in_graph_order(build)
    real: list[dict[str, Array]] = [
        NamedArrays({spec.name: _as_array(spec, files[number, spec.name], dequantize) for spec in specs}, aliases)
        for number in range(count)
    ]
    for _ in stream:
        count += 1
        shutil.rmtree(folder, ignore_errors=True)
    return list(islice(cycle(real), count))


def run_to_folder(context: Context, binary: Any, inputs: Any, folder: Path) -> Run:
    """Write the outputs as Result_N/NAME.raw, with a description of them. A run that fails writes nothing."""
    if any(folder.glob("Result_*")):
        raise UsageError(f"{folder} already holds results, which could be taken for this run's. Use a new folder.")
    build = context.load(binary)
    pulled: dict[int, dict[TensorSpec, Path]] = {}
    result = _run(context, build, inputs, pulled.__setitem__)
    write_atomically(folder / DESCRIPTION, msgspec.json.format(msgspec.json.encode(_in_graph_order(build))))
    for number, files in pulled.items():
        (folder / f"Result_{number}").mkdir(exist_ok=True)
        for spec, path in files.items():
            shutil.move(path, folder / f"Result_{number}" / f"{file_name(spec.name)}.raw")
    return result
