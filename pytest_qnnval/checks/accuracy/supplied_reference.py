"""An ONNX reference whose tensors are computed on the build host, for a lab host that has no ONNX Runtime."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from ...artifacts.inputs import InputSet, digest_of
from ...artifacts.tensors import Array
from ...backends.protocol import Build
from ...compile.model_parts import ModelPart
from ...errors import UsageError
from ...host.cache import key_of
from ...host.handover import REMEDY, Made, Need, NotHandedOver
from ..context import Context
from .onnx_source import INSTALL_RUNTIME, from_part, has_onnx_runtime
from .open_nodes import has_open_ops
from .references import Reference


class _Account(msgspec.Struct):
    """All of a reference but its values."""

    label: str
    origins: dict[str, str]
    ends: set[str]
    assumed: list[str]
    unsettled: list[str]
    warnings: list[str]


def _compact(values: Array) -> Array:
    """The values as float32, if that loses nothing."""
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values


def _need(context: Context, part: ModelPart, build: Build, input_sets: Sequence[InputSet]) -> Need:
    """What identifies a reference's result in the folder of `--qnn-builds`.

    The inputs are in the key: a result for other inputs is another result, and not a stale one.
    """
    site, shipped = context.site, build.shipped
    inputs = digest_of(input_sets)
    originals = []
    for input_set in input_sets:
        originals += [clipping.original.name for clipping in input_set.clipping.values() if clipping.original]
    if originals:
        inputs = key_of(inputs, originals)
    what = f"result of the reference {part.name} for {shipped.label}"
    programs = ("reference", [program.sha256 for program in (shipped, *build.twins)], shipped.graph.name)
    # A manifest says which tensor of the reference each layer is, and the same bytes may come with or without one.
    dims = build.recipe.model.dims if build.recipe else {}
    tracing = (build.notes.sources, build.notes.source_inputs, dims)
    need = site.need_from(part.files, what, key=(programs, tracing, shipped.label, inputs))
    return replace(need, formerly=site.need_from(part.files, what, key=programs, sources=inputs))


def supplied_reference(context: Context, part: ModelPart, build: Build, input_sets: Sequence[InputSet]) -> Reference:
    """An ONNX reference for these very inputs: the build host's result or, if it has left none, this host's own."""
    supply = context.site.supply
    if supply is None:
        return from_part(context, part, build, input_sets)

    def make() -> Made[_Account]:
        found = from_part(context, part, build, input_sets)
        folder = context.folders.scratch / secrets.token_hex(8)
        folder.mkdir(parents=True)
        files = [folder / f"{number}.npz" for number in range(len(input_sets))]
        for number, file in enumerate(files):
            np.savez(file, *(_compact(found.values(number, layer, False)) for layer in found.origins))
        return files, msgspec.convert(found, _Account, from_attributes=True)

    need = _need(context, part, build, input_sets)
    try:
        files, account = supply.provide(need, _Account, make)
    except NotHandedOver:
        if has_onnx_runtime():
            return from_part(context, part, build, input_sets)
        raise UsageError(
            f"The folder of --qnn-builds has no {need.what} on these inputs, and this host has no ONNX Runtime to "
            "compute it. A test gives other inputs on the build host if they come from qnn.run or an unseeded "
            f"generator. Then read them from a file that both hosts have, or run `{INSTALL_RUNTIME}` here. "
            f"Otherwise the check was left out there, or its files have changed since. {REMEDY}."
        ) from None
    if has_open_ops(build.notes.ops) and has_onnx_runtime():
        return from_part(context, part, build, input_sets)  # only this one can follow the device's ties and draws
    places = {layer: place for place, layer in enumerate(account.origins)}

    def values(number: int, layer: str, is_shipped: bool) -> Array:
        with np.load(files[number]) as tensors:
            return np.asarray(tensors[f"arr_{places[layer]}"], np.float64)

    return Reference(values=values, **msgspec.structs.asdict(account))
