"""Casts of uint8 to float, which the HTP's compiler builds as if the bytes were booleans."""

from typing import Any

WIDENING = "/int32"
"""Ends the names of an inserted cast and its result, which otherwise are those of the model's own cast."""
_MOVERS = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Split", "Expand")


def cast_bytes_through_int32(graph: Any) -> None:
    """Put a cast to int32 before each such cast of an input. That changes no value, and the HTP gets it right."""
    from onnx import TensorProto, helper

    constants = {tensor.name for tensor in graph.initializer}
    as_bytes = {value.name for value in graph.input if value.type.tensor_type.elem_type == TensorProto.UINT8}
    as_bytes -= constants
    floats = (TensorProto.FLOAT, TensorProto.FLOAT16)
    places = []
    for place, node in enumerate(graph.node):
        if not node.input or node.input[0] not in as_bytes:
            continue
        if node.op_type in _MOVERS:
            as_bytes.update(node.output)
        elif node.op_type == "Cast" and helper.get_node_attr_value(node, "to") in floats:
            places.append(place)
    for place in reversed(places):
        node = graph.node[place]
        widened = node.output[0] + WIDENING
        first = helper.make_node("Cast", [node.input[0]], [widened], node.name + WIDENING, to=TensorProto.INT32)
        node.input[0] = widened
        graph.node.insert(place, first)
