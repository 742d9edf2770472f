"""What a reference gives to a closeness check, and another device as one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...accuracy.locate import spec_differences
from ...artifacts.inputs import InputSet
from ...artifacts.quantize import real_values
from ...artifacts.tensors import Array, TensorSpec, to_array, unpack
from ...backends.protocol import Build
from ...errors import BuildError, UsageError
from ...runners.executor import Key, pull_everything
from ..blame import as_yardstick
from ..context import Context


@dataclass(frozen=True)
class Reference:
    """The tensors that a binary is held to, computed from an ONNX model or on another device."""

    label: str
    origins: dict[str, str]
    """For each layer that the reference has, what it is called there."""
    values: Callable[[int, str, bool], Array]
    """Real values in the layer's own layout, by input number, layer, and whether it is the shipped binary's."""
    ends: set[str]
    """What it calls its inputs and final outputs. A layer that maps to one is a copy in another layout or type."""
    assumed: list[str] = field(default_factory=list)
    """What was taken for granted to match the binary's inputs and outputs to its own."""
    unsettled: list[str] = field(default_factory=list)
    """The inputs and outputs whose layout their shapes leave open."""
    warnings: list[str] = field(default_factory=list)


def real_tensor(spec: TensorSpec, file: Path) -> Array:
    """The real values of a raw tensor file, in the tensor's shape."""
    elements = unpack(spec, file.read_bytes())
    if spec.kind == "bool":
        elements = elements != 0  # an integer that the HTP casts to bool keeps its value, and any but 0 is true
    return real_values(spec, elements).reshape(spec.shape)


def as_source_tensor(spec: TensorSpec, file: Path, dtype: np.dtype[Any]) -> Array:
    """A device's tensor in the type of its ONNX tensor, which holds real values unless it is an integer one."""
    values = real_tensor(spec, file) if dtype.kind in "fb" else to_array(spec, file.read_bytes())
    with np.errstate(over="ignore"):
        return values.astype(dtype)


@contextmanager
def build_for_reference(context: Context, name: str, build: Build) -> Iterator[tuple[Context, Build]]:
    """Hold another device, with the same model built for it without P. One DLC gives both their names and layouts."""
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
        if spec_differences(build.shipped.graph.inputs, theirs.shipped.graph.inputs):
            raise UsageError(f"On device {name!r} the model takes other inputs, so it cannot be the reference.")
        yield other, theirs


def from_device(context: Context, name: str, build: Build, input_sets: Sequence[InputSet]) -> Reference:
    """Run the same model on the device of this name, and make its tensors the reference."""
    with build_for_reference(context, name, build) as (other, theirs):
        executor = other.executor(theirs)
        in_shipped: dict[Key, tuple[TensorSpec, Path]] = {}
        in_twins: dict[Key, tuple[TensorSpec, Path]] = {}
        for program in (theirs.shipped, *theirs.twins):
            specs = {spec.name: spec for spec in program.graph.outputs}
            with as_yardstick(executor, "reference"):
                outputs = executor.outputs(program, input_sets, pull_everything)
            tensors = in_shipped if program is theirs.shipped else in_twins
            for (number, layer), file in outputs.files.items():
                tensors[number, layer] = (specs[layer], file)
        executor.require_intact_files()  # now, since the other device is no longer held when the verdict is known
        label = f"{theirs.shipped.label} {other.place}"

    def values(number: int, layer: str, is_shipped: bool) -> Array:
        preferred, fallback = (in_shipped, in_twins) if is_shipped else (in_twins, in_shipped)
        spec, file = preferred.get((number, layer)) or fallback[number, layer]
        return real_tensor(spec, file)

    ends = {spec.name for spec in (*build.shipped.graph.inputs, *build.shipped.graph.outputs)}
    origins = {layer: layer for _, layer in (*in_shipped, *in_twins)}
    return Reference(label, origins, values, ends)
