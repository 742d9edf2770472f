"""Giving sizes to the axes that an ONNX model leaves open, since the HTP needs fixed shapes."""

from collections.abc import Mapping
from typing import Any

from ..native.library import NativeError
from .source_graph import open_inputs


def fix_axes(model: Any, dims: Mapping[str, int]) -> None:
    graph = model.graph
    for value in (*graph.input, *graph.output, *graph.value_info):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in dims:
                axis.dim_value = dims[axis.dim_param]
    for value in open_inputs(graph):
        if any(axis.dim_value <= 0 for axis in value.type.tensor_type.shape.dim):
            raise NativeError(f"its input {value.name!r} has a dynamic shape, and the HTP needs fixed ones")
