"""An ONNX reference whose tensors are computed on the build host, for a lab host that has no ONNX Runtime."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from ...artifacts.inputs import InputSet, digest_of
from ...artifacts.tensors import Array
from ...backends.protocol import Build
from ...host.handover import Made
from ..context import Context
from .onnx_source import from_onnx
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
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values


def supplied_reference(context: Context, path: Path, build: Build, input_sets: Sequence[InputSet]) -> Reference:
    if (supply := context.site.supply) is None:
        return from_onnx(context, path, build, input_sets)

    def make() -> Made[_Account]:
        found, folder = from_onnx(context, path, build, input_sets), context.folders.scratch / secrets.token_hex(8)
        folder.mkdir(parents=True)
        files = [folder / f"{number}.npz" for number in range(len(input_sets))]
        for number, file in enumerate(files):
            np.savez(file, *(_compact(found.values(number, layer, False)) for layer in found.origins))
        return files, msgspec.convert(found, _Account, from_attributes=True)

    key = ("reference", [program.sha256 for program in (build.shipped, *build.twins)], build.shipped.graph.name)
    what = f"result of the reference {path.name} for {build.shipped.label}"
    files, account = supply.provide(context.site.need_from([path], what, key, digest_of(input_sets)), _Account, make)
    places = {layer: place for place, layer in enumerate(account.origins)}

    def values(number: int, layer: str, is_shipped: bool) -> Array:
        with np.load(files[number]) as tensors:
            return np.asarray(tensors[f"arr_{places[layer]}"], np.float64)

    return Reference(values=values, **msgspec.structs.asdict(account))
