"""The inputs and outputs of a build's graph, as the user's model names them and as arrays."""

from pathlib import Path

import msgspec
import numpy as np

from ..accuracy.locate import copies_of
from ..artifacts.clipping import bounds_of
from ..artifacts.interface import Ends
from ..artifacts.manifest import InputUse, manifest_of_twin
from ..artifacts.quantize import real_values
from ..artifacts.tensors import Array, TensorSpec, to_array
from ..backends.protocol import Build


def inputs_of(*builds: Build) -> Ends:
    """Those of the first build. Without a manifest, it has the interface of one that it is paired with."""
    known = next((build for build in builds if build.notes.source_inputs), builds[0])
    notes = known.notes
    return Ends(builds[0].shipped.graph.inputs, notes.source_inputs, notes.sources, _uses(known), notes.empty_inputs)


def outputs_of(build: Build) -> Ends:
    return Ends(build.shipped.graph.outputs, build.notes.source_outputs, build.notes.sources)


def _uses(build: Build) -> dict[str, InputUse]:
    """What the manifest says or, for a model that was not ONNX, what a twin shows of the Quantize ops at its head."""
    if build.notes.input_uses:
        return build.notes.input_uses
    layers = {spec.name: spec for twin in build.twins for spec in twin.graph.outputs if spec.quantization}
    uses = {}
    for spec in build.shipped.graph.inputs if layers else ():
        copies = copies_of(build.notes.ops, spec.name)
        users = [op for op in build.notes.ops if copies.intersection(op.inputs) and not copies.issuperset(op.outputs)]
        if len(users) == 1 and users[0].type == "Quantize" and users[0].outputs[0] in layers:
            low, high = bounds_of(layers[users[0].outputs[0]])
            uses[spec.name] = InputUse(quantized_to=(float(np.min(low)), float(np.max(high))))
    return uses


def in_graph_order(build: Build) -> list[TensorSpec]:
    """Tensor ids are in graph order, except that newer SDKs number final outputs first. A manifest puts that right."""
    program = build.shipped
    manifest = build.manifest or manifest_of_twin(program.path, program.sha256)
    ops = manifest.graphs[program.graph.name].ops if manifest and program.graph.name in manifest.graphs else ()
    places = {name: place for place, name in enumerate(name for op in ops for name in op.outputs)}
    specs = (msgspec.structs.replace(spec, id=places.get(spec.name, spec.id)) for spec in program.graph.outputs)
    return sorted(specs, key=lambda spec: spec.id)


def take_array(spec: TensorSpec, path: Path, dequantize: bool = False) -> Array:
    """An output that was pulled to a file, which is then deleted."""
    array = to_array(spec, bytearray(path.read_bytes()))
    path.unlink()
    if dequantize and (spec.quantization or spec.kind == "bfloat"):
        return real_values(spec, array.ravel()).astype(np.float32).reshape(spec.shape)
    return array.view(bool) if spec.kind == "bool" else array
