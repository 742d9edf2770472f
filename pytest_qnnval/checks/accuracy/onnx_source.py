"""An ONNX model on ONNX Runtime's CPU provider, as the reference for a binary."""

import importlib.util
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...artifacts.inputs import InputSet
from ...artifacts.tensors import Array, TensorSpec, to_array
from ...backends.protocol import Build
from ...compile.conversion import WORKER
from ...compile.model_parts import ModelPart
from ...compile.onnx_functions import load_exposing
from ...compile.source_graph import empty_inputs, open_inputs
from ...errors import UsageError
from ...host import child
from ...wording import some
from ..clipping import as_reference_takes, stale_encodings
from ..context import Context
from .integer_tensors import Encoding, encoding_of, encoding_tensors, kept_as_integers
from .interface import Interface, declared_shape, feeding, inner_tensors
from .references import Reference, real_tensor

INSTALL_RUNTIME = "pip install onnx onnxruntime"


def has_onnx_runtime() -> bool:
    """A reference needs only the CPU provider, which hosts without the emulator can have too."""
    return all(importlib.util.find_spec(package) for package in ("onnx", "onnxruntime"))


def _layers(build: Build) -> dict[str, TensorSpec]:
    return {spec.name: spec for program in (*build.twins, build.shipped) for spec in program.graph.outputs}


def _origins(graph: Any, build: Build, interface: Interface) -> dict[str, str]:
    """The reference's tensor for each layer. Without a trace, only the final outputs are known."""
    present = {*(value.name for value in graph.input), *(name for node in graph.node for name in node.output)}
    traced = {
        spec.name: name
        for program in (build.shipped, *build.twins)
        for spec in program.graph.outputs
        if (source := build.notes.sources.get(spec.name))
        if (name := next((name for name in source.names if name in present), None))
    }
    integers = kept_as_integers(graph)
    for spec in _layers(build).values():
        if spec.quantization and traced.get(spec.name) in integers:
            traced[spec.name] = integers[traced[spec.name]]  # which is rounded and clipped, as the layer is
    taken = {traced.get(spec.name) for spec in build.shipped.graph.outputs}
    outputs = {value.name: declared_shape(value) for value in graph.output if value.name not in taken}
    untraced = [spec for spec in build.shipped.graph.outputs if spec.name not in traced]
    inner = () if interface.is_traced else inner_tensors(graph)
    return traced | interface.names(untraced, outputs, inner)


def _stand_ins(values: Sequence[Any], sizes: Mapping[str, int]) -> dict[str, list[int]]:
    """A shape for each input that the binary lacks."""
    return {
        value.name: [
            axis.dim_value if axis.dim_value > 0 else sizes.get(axis.dim_param, 1)
            for axis in value.type.tensor_type.shape.dim
        ]
        for value in values
    }


def _write_inputs(
    path: Path,
    graph: Any,
    build: Build,
    input_sets: Sequence[InputSet],
    interface: Interface,
    wanted: Collection[str],
    folder: Path,
) -> dict[str, Any]:
    """Save the binary's inputs as the reference takes them, and return the worker's account of them."""
    theirs, specs = {value.name: value for value in open_inputs(graph)}, build.shipped.graph.inputs
    # ONNX Runtime's own builds take the weights that are listed as inputs, and its partitions take inner tensors.
    shapes = {value.name: declared_shape(value) for value in graph.input} | inner_tensors(graph)
    names = interface.names(specs, {name: shapes[name] for name in theirs}, () if interface.is_traced else shapes)
    absent = [name for name in theirs if name not in names.values()]
    empty = empty_inputs(graph) | build.notes.empty_inputs
    used = feeding(graph, wanted, given=names.values()) - empty.keys()
    if len(names) < len(specs) or any(name in used and name not in build.notes.source_inputs for name in absent):
        raise UsageError(
            f"{path.name} has the inputs {sorted(theirs)}, which are not those of {build.shipped.label}: "
            f"{sorted(spec.name for spec in specs)}. Give the reference's inputs the binary's names."
        )
    layouts = interface.layouts([(spec, shapes[names[spec.name]]) for spec in specs])
    sizes = dict(build.recipe.model.dims or {}) if build.recipe else {}
    for place, spec in enumerate(specs):
        name = names[spec.name]
        if spec.name not in layouts:
            raise UsageError(
                f"The input {name!r} of {path.name} has the shape {[size or '?' for size in shapes[name] or ()]}, "
                f"which does not fit the {list(spec.shape)} of {build.shipped.label}, with channels first or last."
            )
        for number, input_set in enumerate(input_sets):
            file = input_set.files[spec.name]
            given = as_reference_takes(spec, input_set, real_tensor(spec, file))
            stored, real = (
                layouts[spec.name].to_reference(values, shapes[name])
                for values in (to_array(spec, file.read_bytes()), given)
            )
            np.savez(folder / f"in-{number}-{place}.npz", stored=stored, real=real)
        axes = theirs[name].type.tensor_type.shape.dim if name in theirs else ()
        sizes |= {axis.dim_param: size for axis, size in zip(axes, real.shape, strict=False) if axis.dim_param}
    unused = _stand_ins([theirs[name] for name in absent], sizes)
    unused |= {name: empty[name] for name in absent if name in empty}
    return {"inputs": [names[spec.name] for spec in specs], "unused": unused, "count": len(input_sets)}


@dataclass(frozen=True, kw_only=True)
class OnnxReference(Reference):
    request: dict[str, Any]
    """What the worker was asked."""
    own_tensor: Callable[[str], Array]
    """A layer's tensor for the first input, in the model's own shape and type."""
    encodings: dict[str, Encoding]
    """For each layer whose tensor is one of quantized integers."""


def ask_worker(context: Context, request: dict[str, Any]) -> dict[str, Any]:
    try:
        if context.kept_reference:
            return context.kept_reference.call(request, context.settings.build_timeout)
        return child.call(request, context.settings.build_timeout, WORKER)
    except child.ChildError as error:
        raise UsageError(f"ONNX Runtime cannot run the reference {request['model']}: {error.with_log()}.") from None


def _graph(context: Context, path: Path, tensors: Collection[str]) -> Any:
    if context.kept_reference:
        return context.kept_reference.graph(path, tensors)
    return load_exposing(path, tensors).graph


def from_part(context: Context, part: ModelPart, build: Build, input_sets: Sequence[InputSet]) -> OnnxReference:
    """A model with its encodings applied, if it has some."""
    path = part.as_built(context.settings) if has_onnx_runtime() else part.path  # from_onnx says what is missing
    found = from_onnx(context, path, build, input_sets)
    warnings, clipped = list(found.warnings), part.clipped_weights(context.settings)
    if clipped != build.notes.clipped_weights:  # every check tells of the build's own
        warnings += stale_encodings(f"the reference {part.path.name}", clipped)
    return replace(found, label=part.name + found.label.removeprefix(path.name), warnings=warnings)


def from_onnx(context: Context, path: Path, build: Build, input_sets: Sequence[InputSet]) -> OnnxReference:
    if not has_onnx_runtime():
        raise UsageError(f"The reference {path.name} runs on ONNX Runtime, which is missing. Run: {INSTALL_RUNTIME}")
    sources, interface = build.notes.sources, Interface(bool(build.notes.sources))
    graph = _graph(context, path, [name for source in sources.values() for name in source.names])
    origins, finals = _origins(graph, build, interface), build.shipped.graph.outputs
    specs, stated = _layers(build), encoding_tensors(graph)
    stated = {origins[layer]: stated.get(origins[layer], []) for layer in origins if specs[layer].quantization}
    parameters = [name for tensor in stated.values() for name in tensor]
    wanted = {name: number for number, name in enumerate(dict.fromkeys([*origins.values(), *parameters]))}
    folder = context.folders.scratch / secrets.token_hex(8)
    folder.mkdir(parents=True)
    request = {"action": "reference", "model": str(path), "folder": str(folder), "outputs": list(wanted)}
    request |= _write_inputs(path, graph, build, input_sets, interface, wanted, folder)
    place = "ONNX's own evaluator" if ask_worker(context, request)["is_evaluated"] else "ONNX Runtime's CPU provider"
    shapes = {name: spec.shape for name, spec in specs.items()}

    def computed(tensor: str, number: int = 0) -> Array:
        return np.asarray(np.load(folder / f"out-{number}-{wanted[tensor]}.npy", mmap_mode="r"))

    encodings = {}
    for layer, tensor in origins.items():
        encoding = encoding_of(specs[layer], computed(tensor), [computed(name) for name in stated.get(tensor, ())])
        if encoding:
            encodings[layer] = encoding

    def as_traced(number: int, layer: str) -> Array:
        tensor = computed(origins[layer], number).astype(np.float64)
        if layer in encodings:
            tensor = encodings[layer].real(tensor)
        return sources[layer].arrange(tensor, shapes[layer]) if layer in sources else tensor

    layouts = interface.layouts([(s, as_traced(0, s.name).shape) for s in finals if s.name in origins])

    def values(number: int, layer: str, is_shipped: bool) -> Array:
        tensor = as_traced(number, layer)
        fits = layer in layouts and tensor.size == np.prod(shapes[layer])
        return layouts[layer].to_binary(tensor, shapes[layer]) if fits else tensor

    compared = {origins.get(spec.name) for spec in finals}
    compared |= {name for spec in finals if spec.name in sources for name in sources[spec.name].names}
    absent = [repr(value.name) for value in graph.output if value.name not in compared]
    warning = f"The output {some(absent)} of {path.name} is not in {build.shipped.label}, so it was not compared."
    warnings = [warning] if absent else []
    if inner := inner_tensors(graph).keys() & request["inputs"]:
        warnings.append(
            f"{build.shipped.label} begins at the inner tensor {some(map(repr, sorted(inner)))} of {path.name}, so "
            "what comes before was not compared."
        )
    return OnnxReference(
        f"{path.name} on {place}",
        origins,
        values,
        ends={value.name for value in (*graph.input, *graph.output)},
        assumed=interface.assumed,
        unsettled=interface.unsettled,
        warnings=warnings,
        request=request,
        own_tensor=lambda layer: computed(origins[layer]),
        encodings=encodings,
    )
