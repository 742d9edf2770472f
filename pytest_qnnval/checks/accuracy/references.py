"""Where reference values come from: ONNX Runtime's CPU provider, or another device."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...accuracy.locate import spec_differences
from ...artifacts.inputs import InputSet
from ...artifacts.manifest import SourceTensor
from ...artifacts.onnx_files import load_onnx
from ...artifacts.quantize import real_values
from ...artifacts.tensors import Array, TensorSpec, converter_name, to_array, unpack
from ...backends.protocol import Build
from ...compile.conversion import WORKER, converter_versions
from ...errors import BuildError, UsageError
from ...host import child
from ...runners.executor import pull_everything
from ..blame import as_yardstick
from ..context import Context


@dataclass(frozen=True)
class Reference:
    label: str
    origins: dict[str, str]
    """For each layer that the reference has, what it is called there."""
    values: Callable[[int, str, bool], Array]
    """Real values in the layer's own layout, by input number, layer, and whether it is the shipped binary's."""
    ends: set[str]
    """What it calls its inputs and final outputs. A layer that maps to one is a copy in another layout or type."""


def real_tensor(spec: TensorSpec, file: Path) -> Array:
    return real_values(spec, unpack(spec, file.read_bytes())).reshape(spec.shape)


def from_onnx(context: Context, path: Path, build: Build, input_sets: Sequence[InputSet]) -> Reference:
    converter_versions()
    graph = load_onnx(path).graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = {converter_name(value.name): value.name for value in graph.input if value.name not in constants}
    if inputs.keys() != {spec.name for spec in build.shipped.graph.inputs}:
        raise UsageError(
            f"{path.name} has the inputs {sorted(inputs.values())}, which are not those of {build.shipped.label}."
        )
    # Without a trace, only the final outputs are known, by their names.
    sources = build.notes.sources or {converter_name(value.name): SourceTensor((value.name,)) for value in graph.output}
    present = {*inputs.values(), *(name for node in graph.node for name in node.output)}
    layers = {spec.name for program in (build.shipped, *build.twins) for spec in program.graph.outputs}
    origins = {
        layer: name
        for layer in layers & sources.keys()
        if (name := next((name for name in sources[layer].names if name in present), None))
    }
    wanted = {name: number for number, name in enumerate(dict.fromkeys(origins.values()))}
    folder = context.folders.scratch / secrets.token_hex(8)
    folder.mkdir(parents=True)
    for number, input_set in enumerate(input_sets):
        for place, spec in enumerate(build.shipped.graph.inputs):
            file = input_set.files[spec.name]
            np.savez(
                folder / f"in-{number}-{place}.npz",
                stored=to_array(spec, file.read_bytes()),
                real=real_tensor(spec, file),
            )
    request = {
        "action": "reference",
        "model": str(path),
        "folder": str(folder),
        "inputs": [inputs[spec.name] for spec in build.shipped.graph.inputs],
        "outputs": list(wanted),
        "count": len(input_sets),
    }
    try:
        child.call(request, context.settings.build_timeout, WORKER)
    except child.ChildError as error:
        raise UsageError(f"ONNX Runtime cannot run the reference {path}: {error.with_log()}.") from None

    def values(number: int, layer: str, is_shipped: bool) -> Array:
        tensor: Array = np.load(folder / f"out-{number}-{wanted[origins[layer]]}.npy").astype(np.float64)
        order = sources[layer].perm
        return tensor.transpose(order) if order and len(order) == tensor.ndim else tensor

    ends = {value.name for value in (*graph.input, *graph.output)}
    return Reference(f"{path.name} on ONNX Runtime's CPU provider", origins, values, ends)


def from_device(context: Context, name: str, build: Build, input_sets: Sequence[InputSet]) -> Reference:
    """The same model, built for the other device without P. Both come from one DLC, so names and layouts agree."""
    if name == context.device.name:
        raise UsageError(f"The reference is device {name!r} itself, which would prove nothing.")
    with context.on_other_device(name) as other:
        with_twins = bool(build.twins)
        try:
            if build.recipe:
                theirs = build.rebuilt(other.backend(build.recipe.model), with_twins, p=0)
            else:
                theirs = other.load(build.binary, with_twins)
        except BuildError as error:
            raise UsageError(f"Device {name!r} cannot be the reference, which does not build for it. {error}") from None
        executor = other.executor(theirs)
        if spec_differences(build.shipped.graph.inputs, theirs.shipped.graph.inputs):
            raise UsageError(f"On device {name!r} the model takes other inputs, so it cannot be the reference.")
        tensors: dict[tuple[int, str, bool], tuple[TensorSpec, Path]] = {}
        for program in (theirs.shipped, *theirs.twins):
            specs = {spec.name: spec for spec in program.graph.outputs}
            with as_yardstick(executor, "reference"):
                outputs = executor.outputs(program, input_sets, pull_everything)
            for (number, layer), file in outputs.files.items():
                tensors[number, layer, program is theirs.shipped] = (specs[layer], file)
        label = f"{theirs.shipped.label} {other.place}"

    def values(number: int, layer: str, is_shipped: bool) -> Array:
        return real_tensor(*(tensors.get((number, layer, is_shipped)) or tensors[number, layer, not is_shipped]))

    ends = {spec.name for spec in (*build.shipped.graph.inputs, *build.shipped.graph.outputs)}
    return Reference(label, {layer: layer for _, layer, _ in tensors}, values, ends)
