"""A reference for each layer alone: what the model computes there from the device's own inputs to that layer."""

import secrets
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ...accuracy.locate import nearest_ancestors
from ...artifacts.programs import Program
from ...artifacts.tensors import Array
from ...backends.protocol import Build
from ...compile.conversion import converter_versions
from ...errors import UsageError
from ...runners.executor import Outputs
from ..context import Context
from .onnx_source import OnnxReference, ask_worker
from .references import Reference, as_source_tensor, real_tensor


def require_pieces(build: Build) -> None:
    """Refuse to judge layers alone without a twin that is traced to ONNX, or without ONNX Runtime here."""
    if not (build.twins and build.notes.sources):
        lacks = "no manifest that ties its layers to an ONNX model" if build.twins else "no twin here"
        raise UsageError(
            f"Layers are judged alone on a twin that was built from ONNX, and {build.shipped.label} has {lacks}."
        )
    try:
        converter_versions()
    except UsageError as error:
        raise UsageError(
            f"To judge layers alone, this host runs ONNX Runtime on the device's values. {error}"
        ) from None


def each_alone(
    context: Context, whole: OnnxReference, build: Build, twin: Program, outputs: Outputs, mapped: Collection[str]
) -> Reference:
    """The reference in which each layer of a twin is computed from what the device gave the layers before it.

    `whole` is the reference that was run whole. `mapped` are the layers that have the shape of their tensor in it.
    """
    specs = {spec.name: spec for spec in twin.graph.outputs}
    sources = build.notes.sources
    layers = [name for name in build.layer_order() if name in mapped and name in sources]
    places = {name: place for place, name in enumerate(layers)}
    feeding = nearest_ancestors(build.notes.ops, places)
    folder = context.folders.scratch / secrets.token_hex(8)
    folder.mkdir(parents=True)
    described = []
    for name, place in places.items():
        like = whole.own_tensor(name)
        for number in range(len(outputs.hashes)):
            file = outputs.files[number, name]
            if name in whole.encodings:
                held = whole.encodings[name].integers(real_tensor(specs[name], file), like.dtype)
            else:
                held = as_source_tensor(specs[name], file, like.dtype)
            np.save(folder / f"device-{number}-{place}.npy", sources[name].restore(held, like.shape).copy())
        names = [whole.origins[name]] if name in whole.encodings else sources[name].names
        described.append({"names": names, "fed_by": [places[each] for each in feeding[name]]})
    if described:
        ask_worker(context, {**whole.request, "action": "alone", "pieces": str(folder), "layers": described})

    def values(number: int, layer: str, is_shipped: bool) -> Array:
        tensor = np.load(folder / f"alone-{number}-{places[layer]}.npy").astype(np.float64)
        if layer in whole.encodings:
            tensor = whole.encodings[layer].real(tensor)
        return sources[layer].arrange(tensor, specs[layer].shape)

    return replace(whole, origins={name: whole.origins[name] for name in places}, values=values)
