"""The inputs and outputs of a build's graph, as the user's model names them and as arrays."""

from pathlib import Path

import msgspec
import numpy as np

from ..accuracy.locate import copies_of
from ..artifacts.clipping import bounds_of
from ..artifacts.interface import Ends
from ..artifacts.manifest import InputUse, layers_of, manifest_of_twin
from ..artifacts.quantize import real_values
from ..artifacts.tensors import Array, TensorSpec, to_array
from ..backends.protocol import Build


def inputs_of(*builds: Build) -> Ends:
    """The inputs of the first build. Without a manifest, it has the interface of a build that it is paired with."""
    known = next((build for build in builds if build.notes.source_inputs), builds[0])
    notes = known.notes
    return Ends(
        specs=builds[0].shipped.graph.inputs,
        source_names=notes.source_inputs,
        traced=notes.sources,
        uses=_uses(known),
        empty=notes.empty_inputs,
    )


def outputs_of(build: Build) -> Ends:
    """The outputs of a build, with the source model's names for them."""
    return Ends(build.shipped.graph.outputs, build.notes.source_outputs, build.notes.sources)


def _uses(build: Build) -> dict[str, InputUse]:
    """What the model does with its inputs.

    The manifest says so or, for a model that was not ONNX, a twin shows the Quantize ops at its head.
    """
    if build.notes.input_uses:
        return build.notes.input_uses
    quantized_layers: dict[str, TensorSpec] = {}
    for twin in build.twins:
        quantized_layers |= {spec.name: spec for spec in twin.graph.outputs if spec.quantization}
    if not quantized_layers:
        return {}
    uses = {}
    for spec in build.shipped.graph.inputs:
        copies = copies_of(build.notes.ops, spec.name)
        users = [op for op in build.notes.ops if copies.intersection(op.inputs) and not copies.issuperset(op.outputs)]
        if len(users) == 1 and users[0].type == "Quantize" and users[0].outputs[0] in quantized_layers:
            low, high = bounds_of(quantized_layers[users[0].outputs[0]])
            uses[spec.name] = InputUse(quantized_to=(float(np.min(low)), float(np.max(high))))
    return uses


def in_graph_order(build: Build) -> list[TensorSpec]:
    """A build's outputs in the order in which the graph computes them, with ids to match.

    Tensor ids are in graph order, except that newer SDKs number final outputs first. A manifest puts that right.
    """
    program = build.shipped
    manifest = build.manifest or manifest_of_twin(program.path, program.sha256)
    places: dict[str, int] = {}
    if manifest and program.graph.name in manifest.graphs:
        computed = layers_of(manifest.graphs[program.graph.name].ops)
        places = {name: place for place, name in enumerate(computed)}
    specs = (msgspec.structs.replace(spec, id=places.get(spec.name, spec.id)) for spec in program.graph.outputs)
    return sorted(specs, key=lambda spec: spec.id)


def take_array(spec: TensorSpec, path: Path, dequantize: bool = False) -> Array:
    """Read an output that was pulled to a file, and delete the file."""
    array = to_array(spec, bytearray(path.read_bytes()))
    path.unlink()
    if dequantize and (spec.quantization or spec.kind == "bfloat"):
        return real_values(spec, array.ravel()).astype(np.float32).reshape(spec.shape)
    return array.view(bool) if spec.kind == "bool" else array
