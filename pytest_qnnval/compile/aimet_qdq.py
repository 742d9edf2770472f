"""Making a QDQ model from a float model and its AIMET encodings. Only the worker imports this."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from ..artifacts.aimet_files import Grid, read_encodings
from ..artifacts.clipping import is_clipped
from ..artifacts.onnx_files import load_onnx
from ..errors import UsageError
from .aimet_plan import Plan
from .onnx_pieces import renamed

_RUNTIME_DOMAIN = "com.microsoft"
_WEIGHTS = "qnnval-qdq.data"  # onnx refuses a name that a file in the working folder has, such as NAME.onnx.data
_IR_WITH_4_BITS, _IR_WITH_PLAIN_CONSTANTS = 10, 4
_STALE_SHARE = 0.05  # the range with the least error cuts off about 1% of the weights, even at 4 bits
_FEWEST_CLIPPED = 3


def _gather_constants(model: Any) -> None:
    """Make each constant tensor an initializer, and nothing else."""
    graph = model.graph
    nodes = []
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name in ("value", "value_float", "value_floats"):
            value = helper.get_attribute_value(node.attribute[0])
            if not isinstance(value, onnx.TensorProto):
                value = numpy_helper.from_array(np.array(value, np.float32))
            graph.initializer.append(value)
            graph.initializer[-1].name = node.output[0]
        else:
            nodes.append(node)
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    del graph.node[:], graph.input[:]
    graph.node.extend(nodes)
    graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, _IR_WITH_PLAIN_CONSTANTS)


def _dtype(grid: Grid) -> Any:
    return helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(grid.type_name.upper()))


def _along_channels(grid: Grid, rank: int) -> tuple[Any, Any]:
    """The scales and zero points, shaped to broadcast over a tensor."""
    shape = [1] * rank
    if grid.axis is not None:
        shape[grid.axis] = -1
    return np.array(grid.scales, np.float32).reshape(shape), np.reshape(grid.zero_points, shape)


def _stale_share(values: Any, grid: Grid) -> float | None:
    """The share of a constant's non-zero values that lie over a step beyond its grid.

    It is None if that is no more than calibration itself cuts off.
    """
    scales, zero_points = _along_channels(grid, values.ndim)
    bounds = (grid.lowest - 1 - zero_points) * scales, (grid.highest + 1 - zero_points) * scales
    count = int(is_clipped(values, bounds).sum())
    total = int(np.count_nonzero(values))
    if not count or count < _STALE_SHARE * total or count < min(_FEWEST_CLIPPED, total):
        return None
    return count / total


class _Writer:
    """Rewrites a graph so that each tensor keeps its name, and holds the value that its grid rounds it to."""

    def __init__(self, model: Any, plan: Plan) -> None:
        self._model, self._graph, self._plan = model, model.graph, plan
        self._opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
        self._nodes: list[Any] = []
        self.clipped_weights: dict[str, float] = {}
        self._taken = {value.name for value in (*model.graph.input, *model.graph.initializer)}
        for node in model.graph.node:
            self._taken.update([node.name, *node.output])

    def _new_name(self, name: str) -> str:
        """Claim a name that nothing in the graph has yet."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _domain(self, grid: Grid) -> str:
        """The domain of the Q and DQ nodes for a grid. The model is given the import and IR version that they need.

        ONNX Runtime's own pair of ops serves where the opset is too old, so that no other op has to change.
        """
        if grid.bits == 4:
            self._model.ir_version = max(self._model.ir_version, _IR_WITH_4_BITS)
        needed_opset = 21 if grid.bits in (4, 16) else 13
        if self._opset >= needed_opset:
            return ""
        if all(each.domain != _RUNTIME_DOMAIN for each in self._model.opset_import):
            self._model.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))
        return _RUNTIME_DOMAIN

    def _parameters(self, tensor: str, grid: Grid) -> list[str]:
        """Add a tensor's scales and zero points as constants, and give their names."""
        shape = () if grid.axis is None else (-1,)
        scales = np.array(grid.scales, np.float32).reshape(shape)
        zero_points = np.array(grid.zero_points).astype(_dtype(grid)).reshape(shape)
        names = [self._new_name(f"{tensor}_scale"), self._new_name(f"{tensor}_zero_point")]
        self._graph.initializer.extend(map(numpy_helper.from_array, (scales, zero_points), names))
        return names

    def _add(self, op_type: str, tensor: str, inputs: list[str], output: str) -> None:
        """Add a Q or DQ node for a tensor's grid."""
        grid = self._plan.grids[tensor]
        name = self._new_name(f"{tensor}_{op_type}")
        self._nodes.append(helper.make_node(op_type, inputs, [output], name, domain=self._domain(grid), axis=grid.axis))

    def _round(self, tensor: str, source: str, result: str) -> None:
        """Add the Q and DQ pair that rounds `source` to a tensor's grid, and gives `result`."""
        parameters = self._parameters(tensor, self._plan.grids[tensor])
        stored = self._new_name(f"{tensor}_q")
        self._add("QuantizeLinear", tensor, [source, *parameters], stored)
        self._add("DequantizeLinear", tensor, [stored, *parameters], result)

    def _store(self, constant: Any) -> None:
        """Round a constant to its grid: as integers with a DQ node, or as floats where the plan says so."""
        name, grid = constant.name, self._plan.grids[constant.name]
        scales, zero_points = _along_channels(grid, len(constant.dims))
        values = numpy_helper.to_array(constant)
        share = _stale_share(values, grid)
        if share:
            self.clipped_weights[name] = share
        steps = np.rint(values / scales).astype(np.float64) + zero_points
        if np.isnan(steps).any():
            raise UsageError(f"{name!r} holds NaN, which no integer stands for.")
        if not self._plan.has_stated_range(name) and np.abs(steps).max() > grid.highest:
            raise UsageError(
                f"The bias {name!r} overflows int32 at the scale {min(grid.scales):.3g}. Give it a symmetric encoding "
                "of its own, as AIMET's export does with export_int32_bias=True."
            )
        steps = np.clip(steps, grid.lowest, grid.highest)
        if self._plan.is_stored_as_float(name):
            rounded = (steps - zero_points).astype(np.float32) * scales
            constant.CopyFrom(numpy_helper.from_array(np.asarray(rounded), name))
            return
        integers = steps.astype(np.int32).astype(_dtype(grid))
        constant.CopyFrom(numpy_helper.from_array(np.asarray(integers), self._new_name(f"{name}_q")))
        self._add("DequantizeLinear", name, [constant.name, *self._parameters(name, grid)], name)

    def write(self) -> None:
        """Quantize the constants, then the inputs, and then each node's results."""
        graph, grids = self._graph, self._plan.grids
        for constant in [each for each in graph.initializer if each.name in grids]:
            self._store(constant)
        # An input's name belongs to the value as it is given, so its readers get another.
        rounded = {value.name: self._new_name(f"{value.name}_qdq") for value in graph.input if value.name in grids}
        for name, result in rounded.items():
            self._round(name, name, result)
        for original in graph.node:
            node = renamed(original, lambda name: rounded.get(name, name))
            self._nodes.append(node)
            for place, name in enumerate(original.output):
                if name in grids:
                    node.output[place] = self._new_name(f"{name}_float")
                    self._round(name, node.output[place], name)
        del graph.node[:]
        graph.node.extend(self._nodes)


def apply_encodings(request: dict[str, Any]) -> dict[str, Any]:
    """Write the QDQ form of the request's `model` to its `file`. Replies with what stays float and what is clipped."""
    path, file = Path(request["model"]), Path(request["file"])
    encodings = read_encodings(Path(request["encodings"]))
    model = load_onnx(path)
    if any(node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in model.graph.node):
        raise UsageError("The model is already quantized. Build it as it is, with encodings=False or --no-encodings.")
    _gather_constants(model)
    plan = Plan(model, encodings)
    external_data_helper.load_external_data_for_model(model, str(path.parent))
    writer = _Writer(model, plan)
    writer.write()
    onnx.save(model, file, save_as_external_data=request["has_external_data"], location=_WEIGHTS)
    return {"left_float": plan.left_float(), "clipped_weights": writer.clipped_weights}
