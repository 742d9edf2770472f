"""Keeping the CPU provider's shortcuts out of a reference, where their error would be counted as the device's."""

from typing import Any

from .onnx_pieces import renamed

_UINT8, _INT8, _INT32 = 2, 3, 6
# Where each op has its two factors among its inputs, each with its zero point.
_FACTORS = {
    "QLinearConv": ((0, 2), (3, 5)),
    "QLinearMatMul": ((0, 2), (3, 5)),
    "MatMulInteger": ((0, 2), (1, 3)),
    "ConvInteger": ((0, 2), (1, 3)),
}
_RESULT_ZERO_POINT = 7
_HALF, _ZERO = "unsigned#128", "unsigned#0"


def _constant_types(graph: Any) -> dict[str, int]:
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            types[node.output[0]] = node.attribute[0].t.data_type
    return types


def _shift(graph: Any, source: str, result: str, to: int) -> None:
    """Add the nodes that make int8 values uint8, or the reverse."""
    wide, moved = f"{result}#wide", f"{result}#moved"
    widen = graph.node.add(op_type="Cast", input=[source], output=[wide])
    graph.node.add(op_type="Add" if to == _UINT8 else "Sub", input=[wide, _HALF], output=[moved])
    narrow = graph.node.add(op_type="Cast", input=[moved], output=[result])
    widen.attribute.add(name="to", type="INT", i=_INT32)
    narrow.attribute.add(name="to", type="INT", i=to)


def _add_unsigned(graph: Any, original: Any, types: dict[str, int]) -> None:
    """Add a node that gives the same result from factors of uint8."""
    node = renamed(original, lambda name: name)  # a plain copy
    node.input.extend([""] * (4 - len(node.input)))  # the zero points may have been left out
    signed = []
    for factor, zero_point in _FACTORS[node.op_type]:
        if _INT8 in (types.get(node.input[factor]), types.get(node.input[zero_point])):
            signed += [factor, zero_point]
    has_signed_result = node.op_type.startswith("QLinear") and types.get(node.input[_RESULT_ZERO_POINT]) == _INT8
    if has_signed_result:
        signed.append(_RESULT_ZERO_POINT)
    for place in signed:
        unsigned = f"{original.output[0]}#unsigned{place}"
        _shift(graph, node.input[place] or _ZERO, unsigned, _UINT8)
        node.input[place] = unsigned
    if has_signed_result:
        node.output[0] += "#unsigned"
    graph.node.append(node)
    if has_signed_result:
        _shift(graph, node.output[0], original.output[0], _INT8)


def _multiply_unsigned(graph: Any) -> None:
    """Rewrite each integer product so that its factors are uint8.

    On an x86 processor without VNNI, sums of products with a signed factor saturate at 16 bits.
    """
    types, nodes = _constant_types(graph), list(graph.node)
    del graph.node[:]
    for name, kind, value in ((_HALF, _INT32, 128), (_ZERO, _INT8, 0)):
        constant = graph.node.add(op_type="Constant", output=[name])
        tensor = constant.attribute.add(name="value", type="TENSOR").t
        tensor.data_type = kind
        tensor.int32_data.append(value)
    for node in nodes:
        if node.op_type in _FACTORS and not node.domain:
            _add_unsigned(graph, node, types)
        else:
            graph.node.append(node)


def multiply_exactly(graph: Any) -> None:
    """Rewrite a graph in place, so that the CPU provider neither saturates nor rounds within its products."""
    if any(node.op_type in _FACTORS for node in graph.node):
        _multiply_unsigned(graph)
    for node in graph.node:
        for attribute in node.attribute:
            if node.op_type == "MatMulNBits" and attribute.name == "accuracy_level":
                attribute.i = 0  # another level allows the CPU to round the input to 8 bits
