"""Rolling a loop out on the reference of a closeness check, so that the binary's own error steers no step."""

import secrets
import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np

from ...artifacts.encoding import encode_array
from ...artifacts.inputs import InputSet
from ...artifacts.loops import Loop
from ...artifacts.tensors import Array, TensorSpec, to_array
from ...backends.protocol import Build
from ...compile.kept_reference import KeptReference
from ...compile.model_parts import ModelPart
from ...errors import UsageError
from ..blame import as_yardstick
from ..context import Context
from ..ends import in_graph_order
from ..loops.on_device import roll_on
from ..loops.rollout import Rollout, roll_out
from .references import build_for_reference
from .supplied_reference import supplied_reference


def _as_native(spec: TensorSpec, values: Array, label: str) -> Array:
    """Real values as the binary would give them, since that is what the loop is written for."""
    if spec.is_float and spec.kind != "bfloat":
        with np.errstate(over="ignore"):
            return values.astype(spec.storage)
    array = to_array(spec, bytearray(encode_array(spec, values, f"The output {spec.name!r} of {label}")))
    return array.view(bool) if spec.kind == "bool" else array


def roll_on_onnx(
    context: Context, build: Build, file_of: Callable[[Build], ModelPart], loop: Loop, default_graph: str | None
) -> Rollout:
    """Roll a loop out on ONNX Runtime. `file_of` gives the ONNX model for each graph."""
    kept = KeptReference()

    def answer(graph: Build, input_set: InputSet) -> dict[str, Array]:
        scratch = context.folders.scratch / secrets.token_hex(8)
        for_step = replace(context, folders=replace(context.folders, scratch=scratch), kept_reference=kept)
        reference = supplied_reference(for_step, file_of(graph), graph, [input_set])
        outputs = {}
        for spec in in_graph_order(graph):
            values = reference.values(0, spec.name, True) if spec.name in reference.origins else None
            if values is None or values.size != spec.size:
                raise UsageError(f"{reference.label} has no tensor with the name and shape of the output {spec.name}.")
            outputs[spec.name] = _as_native(spec, values.reshape(spec.shape), reference.label)
        shutil.rmtree(scratch, ignore_errors=True)
        return outputs

    folder = context.folders.scratch / secrets.token_hex(8)
    with closing(kept):
        return roll_out(context, loop, build, default_graph, answer, folder, by_reference=True)


def roll_on_other_device(context: Context, build: Build, name: str, loop: Loop, default_graph: str | None) -> Rollout:
    """Roll a loop out on the device of this name, with the same model built for it."""
    with build_for_reference(context, name, build) as (other, theirs):
        executor = other.executor(theirs)
        with as_yardstick(executor, "reference"):
            return roll_on(other, executor, theirs, loop, default_graph, by_reference=True)
