"""Finding the tensor whose underflow in fp16 explains a failing one."""

from collections.abc import Collection, Sequence

import numpy as np

from ...accuracy.locate import nearest_ancestors
from ...accuracy.underflow import explains, is_ruined, underflowed
from ...artifacts.inputs import InputSet
from ...artifacts.manifest import layers_of
from ...artifacts.programs import Program
from ...artifacts.tensors import Array
from ...backends.protocol import Build
from ...records.kinds.closeness import Underflow
from ...runners.executor import Outputs
from .references import Reference, real_tensor

_DEPTH = 5  # a normalization written out is as many layers from its squares


def _lineage(build: Build, failing: str, known: Collection[str]) -> list[str]:
    """A tensor and its near ancestors, the earliest first."""
    feeding = nearest_ancestors(build.notes.ops, known)
    if not build.notes.ops:
        feeding = {failing: [spec.name for spec in build.shipped.graph.inputs]}
    found = [failing]
    for _ in range(_DEPTH):
        parents: list[str] = []
        for name in found:
            parents += feeding.get(name, ())
        found = list(dict.fromkeys(found + parents))
    return found[::-1]


def find_underflow(
    build: Build,
    program: Program,
    outputs: Outputs,
    reference: Reference,
    input_sets: Sequence[InputSet],
    *,
    scored: Collection[str],
    failing: str,
    number: int,
) -> Underflow | None:
    """The tensor at or just before `failing` whose values too small for fp16 explain its error, if there is one.

    `failing` is out of bounds for the input with this `number`. `scored` are the layers that the reference has.
    """
    layers = {spec.name: spec for spec in program.graph.outputs if spec.name in scored}
    inputs = {spec.name: spec for spec in program.graph.inputs}
    specs = inputs | layers
    # What is quantized loses its small values to its steps.
    stepped = set(layers_of(op for op in build.notes.ops if op.type == "Dequantize"))
    stepped |= input_sets[number].clipping.keys()

    def both_sides(name: str) -> tuple[Array, Array]:
        """The expected and the observed values of a layer, or of an input as the device holds it."""
        if name in layers:
            observed = real_tensor(layers[name], outputs.files[number, name])
            return reference.values(number, name, program is build.shipped).reshape(observed.shape), observed
        given = real_tensor(inputs[name], input_sets[number].files[name])
        if build.backend.compiles:
            return given, given.astype(np.float16).astype(np.float64)
        return given, given

    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.subtract(*both_sides(failing))
        for name in _lineage(build, failing, specs):
            if name in stepped or not specs[name].is_float:
                continue
            expected, observed = both_sides(name)
            lost = underflowed(expected, observed)
            if lost.any() and (explains(lost, errors) or is_ruined(expected, observed, lost)):
                return Underflow(name, float(np.abs(expected[lost]).max()))
    return None
