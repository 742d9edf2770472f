"""Running a binary for its outputs, as arrays or as a folder of raw files."""

import shutil
from pathlib import Path
from typing import Any

import msgspec

from ..artifacts.interface import NamedArrays
from ..artifacts.manifest import manifest_of_twin
from ..artifacts.tensors import Array, TensorSpec, file_name, to_array
from ..backends.protocol import Build
from ..errors import UsageError, Verdict
from ..host.files import write_atomically
from ..records.results import Run
from ..runners.executor import Outputs, pull_everything
from .blame import run_or_blame
from .context import Context
from .hashes import leave_hashes
from .hollow import dropped_outputs, hollow_reasons
from .inputs import outputs_of, read_inputs
from .provenance import caption_of, facts_of, setup_of

DESCRIPTION = "tensors.json"


def _in_graph_order(build: Build) -> list[TensorSpec]:
    """Tensor ids are in graph order, except that newer SDKs number final outputs first. A manifest puts that right."""
    program = build.shipped
    manifest = build.manifest or manifest_of_twin(program.path, program.sha256)
    ops = manifest.graphs[program.graph.name].ops if manifest and program.graph.name in manifest.graphs else ()
    places = {name: place for place, name in enumerate(name for op in ops for name in op.outputs)}
    specs = (msgspec.structs.replace(spec, id=places.get(spec.name, spec.id)) for spec in program.graph.outputs)
    return sorted(specs, key=lambda spec: spec.id)


def _run(context: Context, build: Build, inputs: Any) -> tuple[Run, list[TensorSpec], Outputs]:
    input_sets, executor = read_inputs(context, inputs, build), context.executor(build)
    context.progress(f"running {build.shipped.label}")
    outputs = run_or_blame(
        context, build, build.shipped, lambda each: executor.outputs(each, input_sets, pull_everything)
    )
    result = Run(
        verdict=Verdict.PASS,
        summary="",
        warnings=hollow_reasons(build.shipped, input_sets, outputs) + dropped_outputs(build),
        binary=facts_of(build),
        setup=setup_of(executor, input_sets),
    )
    specs = _in_graph_order(build)
    leave_hashes(context, result, "outputs", build.shipped, outputs, {spec.name: spec.id for spec in specs})
    result.describe(caption_of(context, build))
    return result, specs, outputs


def run_to_arrays(context: Context, binary: Any, inputs: Any) -> tuple[Run, list[dict[str, Array]]]:
    """The run's result and, for each input, the output tensors by name."""
    build = context.load(binary)
    result, specs, outputs = _run(context, build, inputs)

    def take(number: int, spec: TensorSpec) -> Array:
        path = outputs.files[number, spec.name]
        array = to_array(spec, bytearray(path.read_bytes()))
        path.unlink()
        return array.view(bool) if spec.kind == "bool" else array

    aliases, numbers = outputs_of(build).by_source_name(), range(len(outputs.hashes))
    return result, [NamedArrays({spec.name: take(number, spec) for spec in specs}, aliases) for number in numbers]


def run_to_folder(context: Context, binary: Any, inputs: Any, folder: Path) -> Run:
    """Write the outputs as Result_N/NAME.raw, with a description of them."""
    if any(folder.glob("Result_*")):
        raise UsageError(f"{folder} already holds results, which could be taken for this run's. Use a new folder.")
    result, specs, outputs = _run(context, context.load(binary), inputs)
    write_atomically(folder / DESCRIPTION, msgspec.json.format(msgspec.json.encode(specs)))
    for (number, name), path in outputs.files.items():
        (folder / f"Result_{number}").mkdir(exist_ok=True)
        shutil.move(path, folder / f"Result_{number}" / f"{file_name(name)}.raw")
    return result
