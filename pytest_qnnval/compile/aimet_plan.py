"""Which grid each tensor of a float model gets: its own encoding, or one that follows from others.

Only the worker imports this.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from ..artifacts.aimet_files import Encodings, Grid
from ..errors import UsageError
from ..wording import counted, some
from .onnx_pieces import reads

_MOVES_VALUES = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "DepthToSpace", "SpaceToDepth", "Identity", "Dropout"),
    *("Slice", "Split", "Gather", "GatherElements", "GatherND", "Expand", "Tile", "Pad"),
    *("MaxPool", "ReduceMax", "ReduceMin", "TopK"),
}
_JOINS_VALUES = ("Concat", "Max", "Min", "Where", "ScatterND", "ScatterElements")
_HAS_BIAS = ("Conv", "ConvTranspose", "Gemm", "InstanceNormalization", "LayerNormalization", "BatchNormalization")
_CLAMPS = ("Relu", "Clip")
_READS_ONE_TENSOR = ("Clip", "Resize", "Pad", "Dropout")
"""Ops whose inputs after the first are settings, which are never quantized."""


def _attribute(node: Any, name: str) -> int:
    """A node's integer attribute, or 0 if it has none of that name."""
    return next((attribute.i for attribute in node.attribute if attribute.name == name), 0)


def _types(model: Any) -> dict[str, int]:
    """The element type of each tensor, where it can be inferred."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {name: kind for name, kind in types.items() if kind}


class Plan:
    """The grids of a model whose constants are all initializers."""

    def __init__(self, model: Any, encodings: Encodings) -> None:
        graph = model.graph
        self._nodes = list(graph.node)
        self._shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
        self._outputs = {value.name for value in graph.output}
        self._types = _types(model)
        self._producers: dict[str, Any] = {}
        for node in self._nodes:
            self._producers |= dict.fromkeys(filter(None, node.output), node)
        self._readers: dict[str, list[Any]] = defaultdict(list)
        for node in reversed(self._nodes):
            # AIMET's export from PyTorch leaves nodes behind that nothing reads.
            if any(name in self._outputs or self._readers[name] for name in node.output):
                for name in dict.fromkeys(reads(node)):
                    self._readers[name].append(node)
        self._names = list(dict.fromkeys([*(value.name for value in graph.input), *self._shapes, *self._producers]))
        self._stated = encodings
        self._require_float_tensors()
        self.grids = {name: self._fitted(name, grid) for name, grid in encodings.items() if grid}
        self._spread()
        self.grids |= self._biases()

    def _is_float(self, name: str) -> bool:
        return self._types.get(name, onnx.TensorProto.FLOAT) == onnx.TensorProto.FLOAT

    def has_stated_range(self, name: str) -> bool:
        """Whether the file itself says where a tensor's values are cut off."""
        if self.grids[name].bits < 32:
            return True
        # A grid of 32 bits is built around zero, so its range is the file's only if that is symmetric too.
        stated = self._stated.get(name)
        return stated is not None and set(stated.zero_points) == {stated.lowest + (1 << 31)}

    def _is_open(self, name: str) -> bool:
        """Whether a tensor could take a grid, and has none so far."""
        return self._is_float(name) and name not in self.grids and name not in self._stated

    def _only_reader(self, name: str) -> Any:
        """The one node that reads a tensor, or None if there are others or the tensor is an output."""
        readers = self._readers[name]
        return readers[0] if len(readers) == 1 and name not in self._outputs else None

    def _require_float_tensors(self) -> None:
        """Refuse an encoding of a tensor that the model lacks, or that is not float32."""
        known = set(self._names)
        unknown = [repr(name) for name in self._stated if name not in known]
        if unknown:
            raise UsageError(
                f"The model's main graph lacks {counted(len(unknown), 'encoded tensor')}: {some(unknown)}. "
                "Give the model that AIMET exported with this file."
            )
        others = [repr(name) for name, grid in self._stated.items() if grid and not self._is_float(name)]
        if others:
            raise UsageError(f"Only float32 tensors can be quantized, and these are not: {some(others)}.")

    def _fitted(self, name: str, grid: Grid) -> Grid:
        """A stated grid as it is built for its tensor: with the axis of its channels, if it has several."""
        shape, channels = self._shapes.get(name), len(grid.scales)
        if shape is None and (channels > 1 or grid.bits == 32):
            raise UsageError(f"{name!r} is not a constant, so its encoding cannot be per channel or have 32 bits.")
        if grid.bits == 32:  # ONNX has only int32 around zero, which has the same steps
            grid = replace(grid, is_signed=True, zero_points=(0,) * channels)
        if shape is None or channels == 1:
            return replace(grid, axis=None)
        rank = len(shape)
        axes = {grid.axis} if grid.axis is not None else self._channel_axes(name, rank)
        if not axes:  # neither the file nor a reader tells, so only the shape can
            axes = set(range(rank))
        fitting = {axis % rank for axis in axes if -rank <= axis < rank and shape[axis] == channels}
        if not fitting:
            raise UsageError(f"The encoding of {name!r} has {channels} channels, which do not fit its shape {shape}.")
        if len(fitting) > 1:
            raise UsageError(
                f"The channels of {name!r} could lie along more than one axis of {shape}. "
                'Export with encoding_version="2.0.0", which states the axis.'
            )
        return replace(grid, axis=fitting.pop())

    def _channel_axes(self, name: str, rank: int) -> set[int]:
        """The axes of a weight that the ops which read it take as their output channels."""
        axes = set()
        for node in self._readers[name]:
            if node.op_type == "Transpose":
                order = list(node.attribute[0].ints) if node.attribute else list(reversed(range(rank)))
                axes |= {order[axis] for axis in self._channel_axes(node.output[0], rank)}
            elif rank > 1 and node.input[1:2] == [name]:
                gemm = 0 if _attribute(node, "transB") else 1
                by_op = {"Conv": 0, "ConvTranspose": 1, "Gemm": gemm, "MatMul": rank - 1}
                if node.op_type in by_op:
                    axes.add(by_op[node.op_type])
        return axes

    def _shared_grid(self, names: list[str]) -> Grid | None:
        """The grid that all these tensors have, if it is one that can be passed on: per tensor, and below 32 bits."""
        grids = {self.grids.get(name) for name in names}
        if len(grids) != 1:
            return None
        grid = grids.pop()
        return grid if grid and grid.axis is None and grid.bits < 32 else None

    def _spread(self) -> None:
        """Pass grids on through the ops that only move values, first forwards and then backwards.

        AIMET leaves out the tensors around such an op, since one grid serves both sides.
        """
        moves = []
        for node in self._nodes:
            if node.op_type in _MOVES_VALUES or node.op_type in _JOINS_VALUES:
                sources = node.input if node.op_type in _JOINS_VALUES else node.input[:1]
                results = node.output if node.op_type == "Split" else node.output[:1]
                moves.append((list(filter(self._is_float, sources)), list(results)))
        for sources, results in moves:
            grid = self._shared_grid(sources)
            if grid:
                self.grids |= dict.fromkeys(filter(self._is_open, results), grid)
        for sources, results in reversed(moves):
            grid = self._shared_grid(results)
            if grid:
                self.grids |= {name: grid for name in sources if self._is_open(name) and self._only_reader(name)}

    def _bias_of(self, node: Any) -> str | None:
        """The name of a node's bias, if it has one.

        A MatMul's is the constant that is added to its result, if that result is not quantized first.
        """
        if node.op_type in _HAS_BIAS and len(node.input) > 2:
            return str(node.input[2])
        if node.op_type == "MatMul" and self._is_open(node.output[0]):
            reader = self._only_reader(node.output[0])
            if reader and reader.op_type == "Add":
                return next((name for name in reader.input if len(self._shapes.get(name, ())) == 1), None)
        return None

    def _biases(self) -> dict[str, Grid]:
        """The grids of the biases that have no encoding: 32 bits, at the scale of the products they are added to."""
        biases = {}
        for node in self._nodes:
            bias = self._bias_of(node)
            if not (bias and bias in self._shapes and self._is_open(bias) and self._only_reader(bias)):
                continue
            data, weight = self.grids.get(node.input[0]), self._weight_grid(node.input[1])
            if not (data and weight and data.axis is None):
                continue
            scales = tuple((np.float32(data.scales[0]) * np.array(weight.scales, np.float32)).tolist())
            if len(scales) == 1:
                biases[bias] = Grid(bits=32, is_signed=True, scales=scales, zero_points=(0,))
            elif self._shapes[bias] == [len(scales)]:
                biases[bias] = Grid(bits=32, is_signed=True, scales=scales, zero_points=(0,) * len(scales), axis=0)
        return biases

    def _weight_grid(self, name: str) -> Grid | None:
        """A tensor's own grid, or else that of the tensor which it is a transposition of."""
        producer = self._producers.get(name)
        if name not in self.grids and producer and producer.op_type == "Transpose":
            name = producer.input[0]
        return self.grids.get(name)

    def _is_inside_a_layer(self, name: str) -> bool:
        """Whether the HTP never holds a tensor: a setting, a turned weight, or a sum before its bias or its clamp."""
        producer, reader = self._producers.get(name), self._only_reader(name)
        if producer is None:
            readers = self._readers[name]
            return all(node.op_type in _READS_ONE_TENSOR and node.input[0] != name for node in readers)
        if self._weight_grid(name) or (producer.op_type == "MatMul" and self._bias_of(producer) in self.grids):
            return True
        return bool(reader and reader.op_type in _CLAMPS and reader.output[0] in self.grids)

    def _computes_in_float(self, node: Any) -> bool:
        """Whether the HTP runs a node in fp16, as it does if any float tensor that it holds for it has no grid."""
        if node.op_type == "Transpose" and node.input[0] in self._shapes:
            return any(map(self._computes_in_float, self._readers[node.output[0]]))
        if node.op_type == "LSTM":  # the provider dequantizes its inputs, whatever they are
            return True
        tensors = [name for name in (*node.input, *node.output) if name and self._is_float(name)]
        return not all(name in self.grids or self._is_inside_a_layer(name) for name in tensors)

    def is_stored_as_float(self, constant: str) -> bool:
        """Whether a constant is rounded beforehand, since the HTP cannot turn its integers into floats for a reader."""
        grid, readers = self.grids[constant], self._readers[constant]
        if any(node.op_type == "MatMulNBits" for node in readers):
            return True
        is_plain = grid.axis is None and grid.bits in (8, 16)
        return not is_plain and any(map(self._computes_in_float, readers))

    def left_float(self) -> list[str]:
        """The tensors in use that the file says nothing of, and for which no grid follows."""
        if not self.grids:  # the whole model is meant to be fp16
            return []
        used = (name for name in self._names if self._readers[name] or name in self._outputs)
        return [name for name in used if self._is_open(name) and not self._is_inside_a_layer(name)]
