"""The command that repeats a sweep's shortlist on a board, where estimates could not name a winner."""

import os
import shlex
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ...host.files import locate
from ...records.results import Sweep
from ..context import Context
from .sweep_space import Space


def settling_command(context: Context, space: Space, result: Sweep) -> str:
    """A sweep of the values that the shortlist and the lean build hold, as a command or else as a call in a test."""
    points = [result.points[place] for place in result.shortlist]
    if result.lean:
        points.append(result.points[result.lean])
    values = {}
    for name in ("p", *space.axes):
        values[name] = sorted({getattr(point, name) for point in points})

    # On the command line, a list of values takes the place of the model's own.
    has_own_values = any(getattr(space.model, name, None) for name in space.axes)
    if len(space.model._paths) > 1 or has_own_values:
        return _as_call(space, result, values)
    return _as_command(context, space, result, values)


def _as_call(space: Space, result: Sweep, values: dict[str, list[int]]) -> str:
    arguments = {**values, "graph": space.graph, "max_ddr_mb": result.max_ddr_mb, "max_memory_mb": result.max_memory_mb}
    written = ", ".join(f"{name}={value!r}" for name, value in arguments.items() if value)
    return f"qnn.sweep(model, {written}) on a board"


def _as_command(context: Context, space: Space, result: Sweep, values: dict[str, list[int]]) -> str:
    model = space.model
    # An option is written once for each of its values that is set.
    options: dict[str, Any] = {
        "inputs": _input_paths(context, model.inputs),
        "name": [] if model.name == model.path.stem else [model.name],
        "dims": [f"{axis}={size}" for axis, size in model.dims.items()],
        "encodings": [_from_here(context, file) for file in model._encodings if file],
        "op-packages": model.op_packages,
        "htp-config": [_from_here(context, model.htp_config)] if model.htp_config else [],
        "graph": [space.graph],
        "vtcm-mb": [model.vtcm_mb],
        "hvx-threads": [model.hvx_threads],
        "max-ddr-mb": [result.max_ddr_mb],
        "max-memory-mb": [result.max_memory_mb],
    }
    for name, listed in values.items():
        text = ",".join(map(str, listed))
        if len(listed) == 1 and name != "p":
            text += ","  # without a comma, the value would be the model's own and not one to try
        options[name.replace("_", "-")] = [text]

    words = ["qnnval", "sweep", str(_from_here(context, model.path))]
    for name, given in options.items():
        for value in given:
            if value:
                words += [f"--{name}", str(value)]
    if False in model._encodings:
        words.append("--no-encodings")
    return shlex.join([*words, "--device", "BOARD"])


def _input_paths(context: Context, inputs: Any) -> list[Any]:
    """A model's inputs for the command line, or a placeholder if they are not all paths."""
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not all(isinstance(each, str | os.PathLike) for each in listed):
        return ["INPUTS"]
    return [_from_here(context, each) for each in listed]


def _from_here(context: Context, written: Any) -> Any:
    """A path as a command needs it: from the working folder, where a test's may be from its own file."""
    try:
        path = locate(written, context.site.folders, "file")
    except UsageError:  # "random"
        return written
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
