"""Giving sizes to the axes that an ONNX model leaves open, since the HTP needs fixed shapes."""

import json
import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ..artifacts.onnx_files import load_onnx
from ..errors import UsageError
from ..host.cache import Cache
from ..host.digests import file_digest
from ..wording import did_you_mean, some
from .axis_expressions import evaluate, variables
from .source_graph import open_inputs

VALUES_LIMIT = 1 << 30
_PLACEHOLDERS = ("", "?", "-1", "None")  # what exporters call an axis that has no name


class InputAxis(msgspec.Struct, frozen=True):
    """One axis of a model's input. It is open if it has no size, or 0, which some exporters write for none."""

    place: str
    """The input and the axis's position, as x[0]. It is a name for any open axis."""
    name: str
    size: int | None

    @property
    def label(self) -> str:
        """The name to suggest. `--dims` cannot take one with a comma, or with a space at an end."""
        is_usable = self.name not in _PLACEHOLDERS and "," not in self.name and self.name == self.name.strip()
        return self.name if is_usable else self.place

    @property
    def names(self) -> list[str]:
        """The keys of `dims` that bear on this axis: its place, its name, and the names in that if it is arithmetic."""
        if self.size:
            return []
        if not self.name:
            return [self.place]
        return [self.place, self.name, *variables(self.name)]

    def size_with(self, dims: Mapping[str, int]) -> int | None:
        """The size that the axis has or that `dims` gives it, or None if it stays open."""
        if self.size:
            return self.size
        for name in (self.place, self.name):
            if name in dims:
                return dims[name]
        return 0 if self.size == 0 else evaluate(self.name, dims)


Axes = dict[str, list[InputAxis]]
"""The axes of each input."""
Shapes = dict[str, list[int]]


def axes_of(value: Any) -> list[InputAxis]:
    """The axes of one of an ONNX graph's inputs."""
    axes = []
    for number, axis in enumerate(value.type.tensor_type.shape.dim):
        has_size = axis.HasField("dim_value") and axis.dim_value >= 0
        axes.append(InputAxis(f"{value.name}[{number}]", axis.dim_param, axis.dim_value if has_size else None))
    return axes


def read_axes(path: Path, cache: Cache) -> Axes:
    """The axes of each input of an ONNX file, from the cache if it has been read before."""

    def read(folder: Path) -> Axes:
        axes: Axes = {}
        for value in open_inputs(load_onnx(path).graph):
            if value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape"):
                raise UsageError(
                    f"The input {value.name!r} of {path} has no shape, not even a number of axes, and the HTP needs "
                    "a fixed one. Export the model with shapes."
                )
            axes[value.name] = axes_of(value)
        return axes

    _, axes = cache.entry("axes", file_digest(path), Axes, read)
    return axes


def _open_axes(models: Iterable[Axes]) -> list[InputAxis]:
    opened = []
    for inputs in models:
        for shape in inputs.values():
            opened += [axis for axis in shape if not axis.size]
    return opened


def _require_used(dims: Mapping[str, int], opened: Sequence[InputAxis], files: str) -> None:
    """Refuse a name in `dims` that no open axis goes by."""
    known: set[str] = set()
    for axis in opened:
        known.update(axis.names)
    unused = [name for name in dims if name not in known]
    if not unused:
        return
    hint = "All are fixed, so leave dims out."
    if opened:
        hint = did_you_mean(unused[0], [axis.label for axis in opened])
    raise UsageError(f"dims names {unused[0]!r}, which is not an open axis of an input of {files}. {hint}")


def _names_to_ask_for(
    dims: Mapping[str, int], opened: Sequence[InputAxis], unsized: Sequence[InputAxis]
) -> dict[str, list[str]]:
    """The names that `dims` lacks, each with the places of its axes. One that will follow from others is left out."""
    settable = {*dims, *(axis.label for axis in opened)}
    places: dict[str, list[str]] = {}
    for axis in unsized:
        parts = set(variables(axis.name))
        is_arithmetic = axis.name not in parts
        awaits_a_part = not parts.issubset(dims)
        if not (is_arithmetic and awaits_a_part and parts <= settable):
            places.setdefault(axis.label, []).append(axis.place)
    return places


def _require_complete(dims: Mapping[str, int], opened: Sequence[InputAxis], files: str) -> None:
    """Refuse `dims` that leave an axis open, with an error that shows the argument to write."""
    unsized = [axis for axis in opened if axis.size_with(dims) is None]
    if not unsized:
        return
    wanted = _names_to_ask_for(dims, opened, unsized)
    listed = [name if places == [name] else f"{name} ({some(places, 3)})" for name, places in wanted.items()]
    sizes = {name: str(size) for name, size in dims.items()} | dict.fromkeys(wanted, "N")
    python = ", ".join(f"{json.dumps(name, ensure_ascii=False)}: {size}" for name, size in sizes.items())
    shell = shlex.quote(",".join(f"{name}={size}" for name, size in sizes.items()))
    first_input = unsized[0].place.rpartition("[")[0]
    raise UsageError(
        f"The input {first_input!r} has a dynamic shape, and the HTP needs fixed ones. "
        f"Open in {files}: {some(listed, 20)}. "
        f"With a size for each N, write Model(..., dims={{{python}}}) or --dims {shell}"
    )


def input_shapes(paths: Sequence[Path], dims: Mapping[str, int], cache: Cache) -> dict[Path, Shapes]:
    """The shapes that `dims` gives to the inputs with open axes, for each ONNX file. A name may serve only some."""
    axes = {path: read_axes(path, cache) for path in paths if path.suffix.lower() == ".onnx"}
    opened = _open_axes(axes.values())
    files = some(path.name for path in axes)
    _require_used(dims, opened, files)
    _require_complete(dims, opened, files)
    shapes: dict[Path, Shapes] = {path: {} for path in axes}
    for path, inputs in axes.items():
        for name, shape in inputs.items():
            if all(axis.size for axis in shape):
                continue
            shapes[path][name] = sizes = [axis.size_with(dims) or 0 for axis in shape]
            if math.prod(sizes) > VALUES_LIMIT:
                raise UsageError(
                    f"dims gives the input {name!r} of {path.name} the shape {sizes}, which is over the limit of "
                    f"{VALUES_LIMIT:,} values."
                )
    return shapes


def _set_input_shapes(graph: Any, shapes: Shapes) -> dict[str, int]:
    """Set the inputs' shapes. Gives the size of each axis name that has got the same one everywhere."""
    named: dict[str, set[int]] = {}
    for value in graph.input:
        for axis, size in zip(value.type.tensor_type.shape.dim, shapes.get(value.name, ()), strict=False):
            if axis.dim_param not in _PLACEHOLDERS:
                named.setdefault(axis.dim_param, set()).add(size)
            axis.dim_value = size
    return {name: found.pop() for name, found in named.items() if len(found) == 1}


def fix_axes(model: Any, shapes: Shapes) -> None:
    """Set the inputs' shapes, and leave all others to be inferred from them."""
    graph = model.graph
    sizes = _set_input_shapes(graph, shapes)
    # Exporters reuse a name for another size, such as a pooled height, so it counts only where nothing infers one.
    from_custom_ops: set[str] = set()
    for node in graph.node:
        if node.domain not in ("", "ai.onnx"):
            from_custom_ops.update(node.output)
    for value in (*graph.output, *graph.value_info):
        is_custom = value.name in from_custom_ops
        for axis in value.type.tensor_type.shape.dim:
            if value.name in shapes or is_custom:
                axis.dim_value = sizes.get(axis.dim_param) or evaluate(axis.dim_param, sizes) or axis.dim_value
            if axis.dim_value <= 0 and (is_custom or axis.dim_value or axis.dim_param):
                axis.ClearField("value")
