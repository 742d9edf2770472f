"""What an ONNX model does with each of its inputs, as far as that says which data suits them."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ..artifacts.manifest import InputUse

_MOVERS = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Expand", "Cast")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Concat", "Tile", "Min", "Max", "Clip", "ReduceSum", "CumSum")
_LOGIC = ("Not", "And", "Or", "Xor")
_TESTS = ("Equal", "OneHot", "Range")
_INDEX_PLACES = {
    **dict.fromkeys(("Gather", "GatherElements", "GatherND", "GatherBlockQuantized"), (1,)),
    **dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), (1,)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), (4,)),
    "Slice": (1, 2, 3, 4),
    "RoiAlign": (2,),
}
"""For each op that takes indices or lengths, the places of those among its inputs."""
# Element types in onnx.proto.
_BOOL = 9
_FLOATS = (1, 10, 11, 16)


def _cast_to(node: Any) -> int | None:
    """The type that a node casts to, or None if it is no Cast."""
    if node.op_type != "Cast":
        return None
    return next((attribute.i for attribute in node.attribute if attribute.name == "to"), None)


def small_constants(graph: Any) -> dict[str, Any]:
    """The constants of one element, as NumPy scalars."""
    from onnx import numpy_helper

    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
            tensors[node.output[0]] = node.attribute[0].t
    constants = {}
    for name, tensor in tensors.items():
        if np.prod(tensor.dims) == 1 and not tensor.external_data and tensor.data_type != tensor.STRING:
            constants[name] = numpy_helper.to_array(tensor).ravel()[0]
    return constants


class _Readers:
    """Follows a tensor through the nodes that read its values, to answer each field of an `InputUse`."""

    def __init__(self, graph: Any) -> None:
        self._constants = small_constants(graph)
        self._outputs = {value.name for value in graph.output}
        self._readers: dict[str, list[tuple[Any, int]]] = {}
        for node in graph.node:
            for place, name in enumerate(node.input):
                if node.op_type not in ("Shape", "Size"):
                    self._readers.setdefault(name, []).append((node, place))

    def _reached(self, tensor: str, through: Collection[str], ends_at_floats: bool) -> Iterator[tuple[Any, int]]:
        """The nodes that read a tensor or what the ops in `through` make of it, each with the place of that input."""
        pending, seen = [tensor], {tensor}
        while pending:
            for node, place in self._readers.get(pending.pop(), ()):
                yield node, place
                carries = node.op_type in through and (place == 0 or node.op_type in _ARITHMETIC)
                if carries and not (ends_at_floats and _cast_to(node) in _FLOATS):
                    pending += [name for name in node.output if name not in seen]
                    seen.update(node.output)

    def _takes_as_mask(self, node: Any, place: int) -> bool:
        """Whether a node treats its input at this place as true or false, as `1 - x`, `x == 0` or logic do."""
        if node.op_type == "Sub":
            return bool(self._constants.get(node.input[1 - place]) == 1)
        if node.op_type == "Equal":
            return self._constants.get(node.input[1 - place]) in (0, 1)
        return node.op_type in _LOGIC or _cast_to(node) == _BOOL

    def _picks_values(self, tensor: str) -> bool:
        """Whether it is an index or a length, for which other values than 0 and 1 matter."""
        for node, place in self._reached(tensor, (*_MOVERS, *_ARITHMETIC), ends_at_floats=True):
            if place in _INDEX_PLACES.get(node.op_type, ()):
                return True
        for node, place in self._reached(tensor, _MOVERS, ends_at_floats=False):
            if place in _INDEX_PLACES.get(node.op_type, ()):
                return True
            if node.op_type in _TESTS and not self._takes_as_mask(node, place):
                return True
        return False

    def _masks(self, tensor: str) -> bool:
        readers = self._reached(tensor, _MOVERS, ends_at_floats=False)
        return any(self._takes_as_mask(node, place) for node, place in readers)

    def is_index(self, tensor: str) -> bool:
        return self._picks_values(tensor) or self._masks(tensor)

    def is_mask(self, tensor: str) -> bool:
        """Whether a tensor serves as a mask and nothing else.

        Ids are often tested for padding too, and may reach their table by way of a Where or a Mod.
        """
        for node, place in self._reached(tensor, (*_MOVERS, *_ARITHMETIC, "Mod"), ends_at_floats=True):
            is_passed_on = node.op_type == "Where" and place > 0
            if is_passed_on or place in _INDEX_PLACES.get(node.op_type, ()):
                return False
        return self._masks(tensor) and not self._picks_values(tensor)

    def is_cast_to_float(self, tensor: str) -> bool:
        readers = list(self._reached(tensor, _MOVERS, ends_at_floats=True))
        only_moved = all(place == 0 and node.op_type in _MOVERS for node, place in readers)
        casts = {_cast_to(node) for node, _ in readers if node.op_type == "Cast"}
        return only_moved and bool(casts) and casts.issubset(_FLOATS)

    def quantized_to(self, tensor: str) -> tuple[float, float] | None:
        """The range of real values that survives, if nothing but QuantizeLinear nodes uses the tensor."""
        ranges = []
        for node, place in self._reached(tensor, _MOVERS, ends_at_floats=False):
            if place == 0 and node.op_type in _MOVERS and self._outputs.isdisjoint(node.output):
                continue
            if place != 0 or node.op_type != "QuantizeLinear":
                return None
            found = self._range_of(node)
            if found is None:
                return None
            ranges.append(found)
        if not ranges:
            return None
        return min(low for low, _ in ranges), max(high for _, high in ranges)

    def _range_of(self, node: Any) -> tuple[float, float] | None:
        """The real values that a QuantizeLinear keeps. None unless it has one constant scale and gives integers."""
        from onnx.helper import tensor_dtype_to_np_dtype

        kind = next((each.i for each in node.attribute if each.name == "output_dtype" and each.i), None)
        zero = np.zeros((), tensor_dtype_to_np_dtype(kind) if kind else np.uint8)
        if len(node.input) > 2 and node.input[2]:
            zero = self._constants.get(node.input[2], np.zeros(()))
        scale = float(self._constants.get(node.input[1], 0))
        if zero.dtype.kind not in "iu" or not 0 < scale < np.inf:
            return None
        limits = np.iinfo(zero.dtype)
        return (limits.min - int(zero)) * scale, (limits.max - int(zero)) * scale


def input_uses(graph: Any, names: Collection[str]) -> dict[str, InputUse]:
    """What an ONNX graph does with each of the named inputs."""
    readers = _Readers(graph)
    return {
        name: InputUse(
            is_index=readers.is_index(name),
            is_mask=readers.is_mask(name),
            is_cast_to_float=readers.is_cast_to_float(name),
            quantized_to=readers.quantized_to(name),
        )
        for name in names
    }
