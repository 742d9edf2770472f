"""Turning the `reference=` of a closeness check into an ONNX model or another device, and running that."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...artifacts.declarations import Model
from ...artifacts.inputs import InputSet
from ...artifacts.loops import Loop
from ...backends.protocol import Build
from ...compile.model_parts import ModelPart, model_part
from ...errors import UsageError
from ...host.files import locate
from ...wording import some
from ..context import Context
from ..loops.rollout import Rollout
from .alone import require_pieces
from .onnx_source import from_part
from .reference_loop import roll_on_onnx, roll_on_other_device
from .references import Reference, from_device
from .supplied_reference import supplied_reference


def reference_file(context: Context, written: Any, build: Build) -> ModelPart | None:
    """The ONNX file that the user's `reference=` names for a build's graph, or None if it names a device.

    A Model comes with its encodings, and a plain path is the file as it is.
    """
    if isinstance(written, str) and written in context.settings.device_names:
        return None
    if written is None and build.recipe:
        written = build.recipe.model
    if not isinstance(written, Model):
        return ModelPart(_locate_onnx(context, written))
    number = _file_number(written, build.graph_alias)
    return model_part(written, number, _locate_onnx(context, written._paths[number]), context.site.folders)


def _file_number(model: Model, graph: str) -> int:
    """Which of a model's files holds a graph. Each of several files becomes the graph of its own name."""
    for number, path in enumerate(model._paths):
        if path.stem == graph or len(model._paths) == 1:
            return number
    raise UsageError(f"The reference has several files, and none is called {graph!r}. Name the one for that graph.")


def _locate_onnx(context: Context, path: Any) -> Path:
    if not str(path).lower().endswith(".onnx"):
        devices = some(context.settings.device_names, 9)
        shown = str(path) if path else path
        raise UsageError(f"reference must be an ONNX model or a device ({devices}), not {shown!r}.")
    return locate(path, context.site.folders, "reference")


def run_reference(
    context: Context, written: Any, build: Build, input_sets: Sequence[InputSet], alone: bool
) -> Reference:
    """Compute the reference's tensors for these inputs. `alone` is whether each layer will be judged alone."""
    part = reference_file(context, written, build)
    if part is None:
        if alone:
            raise UsageError(f"Layers are judged alone against an ONNX model, and {written!r} is a device.")
        return from_device(context, written, build, input_sets)
    if not alone:
        return supplied_reference(context, part, build, input_sets)
    require_pieces(build)
    # Alone, a first layer is computed from what the device holds, clipped or not.
    return from_part(context, part, build, [replace(each, clipping={}) for each in input_sets])


def roll_on_reference(context: Context, written: Any, build: Build, loop: Loop, default_graph: str | None) -> Rollout:
    """Roll a loop out on the reference, whether that is an ONNX model or a device."""

    def file_of(graph: Build) -> ModelPart:
        part = reference_file(context, written, graph)
        assert part
        return part

    if reference_file(context, written, build) is None:
        return roll_on_other_device(context, build, written, loop, default_graph)
    return roll_on_onnx(context, build, file_of, loop, default_graph)
