"""An ONNX model on ONNX Runtime's CPU provider, as the reference for a binary."""

import importlib.util
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...accuracy.layouts import Layout, Shape
from ...artifacts.inputs import InputSet
from ...artifacts.programs import output_specs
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
from .interface import Interface, declared_shape, feeding, inner_tensors, nodes_by_result
from .references import Reference, real_tensor

INSTALL_RUNTIME = "pip install onnx onnxruntime"


def has_onnx_runtime() -> bool:
    """Whether ONNX Runtime is installed. Its CPU provider is enough, which hosts without the emulator can have."""
    return all(importlib.util.find_spec(package) for package in ("onnx", "onnxruntime"))


def _layers(build: Build) -> dict[str, TensorSpec]:
    return output_specs([*build.twins, build.shipped])


def _traced_origins(graph: Any, build: Build) -> dict[str, str]:
    """The reference's tensor for each layer that the converter traced to one."""
    present = {value.name for value in graph.input} | set(nodes_by_result(graph))
    traced = {}
    for program in (build.shipped, *build.twins):
        for spec in program.graph.outputs:
            source = build.notes.sources.get(spec.name)
            if not source:
                continue
            tensor = next((name for name in source.names if name in present), None)
            if tensor:
                traced[spec.name] = tensor
    integers = kept_as_integers(graph)
    for spec in _layers(build).values():
        if spec.quantization and traced.get(spec.name) in integers:
            traced[spec.name] = integers[traced[spec.name]]  # which is rounded and clipped, as the layer is
    return traced


def _origins(graph: Any, build: Build, interface: Interface) -> dict[str, str]:
    """The reference's tensor for each layer. Without a trace, only the final outputs are known."""
    traced = _traced_origins(graph, build)
    taken = {traced.get(spec.name) for spec in build.shipped.graph.outputs}
    outputs = {value.name: declared_shape(value) for value in graph.output if value.name not in taken}
    untraced = [spec for spec in build.shipped.graph.outputs if spec.name not in traced]
    inner = () if interface.is_traced else inner_tensors(graph)
    return traced | interface.names(untraced, outputs, inner)


def _stand_in_shape(value: Any, sizes: Mapping[str, int]) -> list[int]:
    """A shape for an ONNX input that the binary lacks. An open axis has the size of its name in `sizes`, or 1."""
    axes = value.type.tensor_type.shape.dim
    return [axis.dim_value if axis.dim_value > 0 else sizes.get(axis.dim_param, 1) for axis in axes]


def _save_input(
    spec: TensorSpec, input_set: InputSet, layout: Layout, shape: Shape | None, target: Path
) -> tuple[int, ...]:
    """Save one input in the reference's layout, both as stored and as real values. Returns its shape there."""
    file = input_set.files[spec.name]
    given = as_reference_takes(spec, input_set, real_tensor(spec, file))
    stored = layout.to_reference(to_array(spec, file.read_bytes()), shape)
    real = layout.to_reference(given, shape)
    np.savez(target, stored=stored, real=real)
    return real.shape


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
    theirs = {value.name: value for value in open_inputs(graph)}
    specs = build.shipped.graph.inputs
    # ONNX Runtime's own builds take the weights that are listed as inputs, and its partitions take inner tensors.
    shapes = {value.name: declared_shape(value) for value in graph.input} | inner_tensors(graph)
    others = () if interface.is_traced else shapes
    names = interface.names(specs, {name: shapes[name] for name in theirs}, others)
    absent = [name for name in theirs if name not in names.values()]
    empty = empty_inputs(graph) | build.notes.empty_inputs
    used = feeding(graph, wanted, given=names.values()) - empty.keys()
    needs_an_absent_one = any(name in used and name not in build.notes.source_inputs for name in absent)
    if len(names) < len(specs) or needs_an_absent_one:
        raise UsageError(
            f"{path.name} has the inputs {sorted(theirs)}, which are not those of {build.shipped.label}: "
            f"{sorted(spec.name for spec in specs)}. Give the reference's inputs the binary's names."
        )
    layouts = interface.layouts([(spec, shapes[names[spec.name]]) for spec in specs])
    sizes = dict(build.recipe.model.dims or {}) if build.recipe else {}
    for place, spec in enumerate(specs):
        name = names[spec.name]
        if spec.name not in layouts:
            declared = [size or "?" for size in shapes[name] or ()]
            raise UsageError(
                f"The input {name!r} of {path.name} has the shape {declared}, "
                f"which does not fit the {list(spec.shape)} of {build.shipped.label}, with channels first or last."
            )
        for number, input_set in enumerate(input_sets):
            target = folder / f"in-{number}-{place}.npz"
            saved_shape = _save_input(spec, input_set, layouts[spec.name], shapes[name], target)
        if name in theirs:
            axes = theirs[name].type.tensor_type.shape.dim
            sizes |= {axis.dim_param: size for axis, size in zip(axes, saved_shape, strict=False) if axis.dim_param}
    unused = {name: _stand_in_shape(theirs[name], sizes) for name in absent}
    unused |= {name: empty[name] for name in absent if name in empty}
    return {"inputs": [names[spec.name] for spec in specs], "unused": unused, "count": len(input_sets)}


@dataclass(frozen=True, kw_only=True)
class OnnxReference(Reference):
    """A reference that ONNX Runtime computed on this host, and so can compute again with other values."""

    request: dict[str, Any]
    """What the worker was asked."""
    own_tensor: Callable[[str], Array]
    """A layer's tensor for the first input, in the model's own shape and type."""
    encodings: dict[str, Encoding]
    """For each layer whose tensor is one of quantized integers."""


def ask_worker(context: Context, request: dict[str, Any]) -> dict[str, Any]:
    """Have the child process that holds ONNX Runtime answer a request. Its failure is the reference's fault."""
    try:
        if context.kept_reference:
            return context.kept_reference.call(request, context.settings.build_timeout)
        return child.call(request, context.settings.build_timeout, WORKER)
    except child.ChildError as error:
        raise UsageError(f"ONNX Runtime cannot run the reference {request['model']}: {error.with_log()}.") from None


def _graph(context: Context, path: Path, tensors: Collection[str]) -> Any:
    """The graph of an ONNX model, in which these tensors can be made outputs."""
    if context.kept_reference:
        return context.kept_reference.graph(path, tensors)
    return load_exposing(path, tensors).graph


def from_part(context: Context, part: ModelPart, build: Build, input_sets: Sequence[InputSet]) -> OnnxReference:
    """Run a model, with its encodings applied if it has some, as the reference for a build."""
    path = part.as_built(context.settings) if has_onnx_runtime() else part.path  # from_onnx says what is missing
    found = from_onnx(context, path, build, input_sets)
    warnings = list(found.warnings)
    clipped = part.clipped_weights(context.settings)
    if clipped != build.notes.clipped_weights:  # every check tells of the build's own
        warnings += stale_encodings(f"the reference {part.path.name}", clipped)
    return replace(found, label=part.name + found.label.removeprefix(path.name), warnings=warnings)


def from_onnx(context: Context, path: Path, build: Build, input_sets: Sequence[InputSet]) -> OnnxReference:
    """Run an ONNX file on the binary's inputs, and match its tensors to the build's layers."""
    if not has_onnx_runtime():
        raise UsageError(f"The reference {path.name} runs on ONNX Runtime, which is missing. Run: {INSTALL_RUNTIME}")
    sources, specs = build.notes.sources, _layers(build)
    interface = Interface(is_traced=bool(sources))
    source_names: list[str] = []
    for source in sources.values():
        source_names += source.names
    graph = _graph(context, path, source_names)
    origins = _origins(graph, build, interface)
    # The scales and zero points of quantized layers are computed too, to turn their integers into real values.
    stated = encoding_tensors(graph)
    parameters = {tensor: stated.get(tensor, []) for layer, tensor in origins.items() if specs[layer].quantization}
    tensors = list(origins.values())
    for names in parameters.values():
        tensors += names
    wanted = {name: place for place, name in enumerate(dict.fromkeys(tensors))}

    folder = context.folders.scratch / secrets.token_hex(8)
    folder.mkdir(parents=True)
    request = {"action": "reference", "model": str(path), "folder": str(folder), "outputs": list(wanted)}
    request |= _write_inputs(path, graph, build, input_sets, interface, wanted, folder)
    reply = ask_worker(context, request)
    engine = "ONNX's own evaluator" if reply["is_evaluated"] else "ONNX Runtime's CPU provider"

    def computed(tensor: str, number: int = 0) -> Array:
        return np.asarray(np.load(folder / f"out-{number}-{wanted[tensor]}.npy", mmap_mode="r"))

    encodings = {}
    for layer, tensor in origins.items():
        encoding = encoding_of(specs[layer], computed(tensor), [computed(name) for name in parameters.get(tensor, ())])
        if encoding:
            encodings[layer] = encoding

    def as_traced(number: int, layer: str) -> Array:
        """A layer's real values, arranged as far as the converter's trace tells how."""
        tensor = computed(origins[layer], number).astype(np.float64)
        if layer in encodings:
            tensor = encodings[layer].real(tensor)
        return sources[layer].arrange(tensor, specs[layer].shape) if layer in sources else tensor

    finals = [spec for spec in build.shipped.graph.outputs if spec.name in origins]
    layouts = interface.layouts([(spec, as_traced(0, spec.name).shape) for spec in finals])

    def values(number: int, layer: str, is_shipped: bool) -> Array:
        tensor, shape = as_traced(number, layer), specs[layer].shape
        if layer in layouts and tensor.size == np.prod(shape):
            return layouts[layer].to_binary(tensor, shape)
        return tensor

    return OnnxReference(
        label=f"{path.name} on {engine}",
        origins=origins,
        values=values,
        ends={value.name for value in (*graph.input, *graph.output)},
        assumed=interface.assumed,
        unsettled=interface.unsettled,
        warnings=_uncompared_parts(path, graph, build, origins, fed=request["inputs"]),
        request=request,
        own_tensor=lambda layer: computed(origins[layer]),
        encodings=encodings,
    )


def _uncompared_parts(
    path: Path, graph: Any, build: Build, origins: Mapping[str, str], fed: Collection[str]
) -> list[str]:
    """Warnings of the reference's outputs that the binary lacks, and of all before an inner tensor that is `fed`."""
    compared = set()
    for spec in build.shipped.graph.outputs:
        compared.add(origins.get(spec.name))
        if spec.name in build.notes.sources:
            compared.update(build.notes.sources[spec.name].names)
    label = build.shipped.label
    warnings = []
    absent = [repr(value.name) for value in graph.output if value.name not in compared]
    if absent:
        warnings.append(f"The output {some(absent)} of {path.name} is not in {label}, so it was not compared.")
    inner = inner_tensors(graph).keys() & fed
    if inner:
        warnings.append(
            f"{label} begins at the inner tensor {some(map(repr, sorted(inner)))} of {path.name}, so "
            "what comes before was not compared."
        )
    return warnings
