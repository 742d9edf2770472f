"""The quantized tensors of an ONNX reference, which hold plain integers where a layer holds real values.

In operator form, as with QLinearConv, a model has no float tensor between its nodes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...artifacts.tensors import Array, TensorSpec

_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
# Which of a node's inputs is the scale of its result, and of each of its inputs. The zero point is the next one.
_RESULT_SCALE = {_QUANTIZE: 1, "QLinearConv": 6, "QLinearMatMul": 6}
_INPUT_SCALES = {_DEQUANTIZE: {0: 1}, "QLinearConv": {0: 1, 3: 4}, "QLinearMatMul": {0: 1, 3: 4}}


def encoding_tensors(graph: Any) -> dict[str, list[str]]:
    """The names of the scale and, if it has one, the zero point of each tensor for which a node states them."""
    found: dict[str, list[str]] = {}
    for node in graph.node:
        of_inputs = _INPUT_SCALES.get(node.op_type, {})
        scale_places = {node.input[place]: scale_place for place, scale_place in of_inputs.items()}
        if node.op_type in _RESULT_SCALE:
            scale_places[node.output[0]] = _RESULT_SCALE[node.op_type]
        for tensor, place in scale_places.items():
            scale_and_zero_point = node.input[place : place + 2]
            found.setdefault(tensor, [name for name in scale_and_zero_point if name])
    return found


def kept_as_integers(graph: Any) -> dict[str, str]:
    """What each float tensor is quantized to, if that happens once and no node makes it a float again."""
    dequantized = {node.input[0] for node in graph.node if node.op_type == _DEQUANTIZE}
    quantized: dict[str, list[str]] = {}
    for node in graph.node:
        if node.op_type == _QUANTIZE:
            quantized.setdefault(node.input[0], []).append(node.output[0])
    return {tensor: names[0] for tensor, names in quantized.items() if len(names) == 1 and names[0] not in dequantized}


@dataclass(frozen=True)
class Encoding:
    """How integers stand for real values: real = scale * (integer - zero_point)."""

    scale: float
    zero_point: float = 0

    def real(self, integers: Array) -> Array:
        return (integers.astype(np.float64) - self.zero_point) * self.scale

    def integers(self, real: Array, dtype: np.dtype[Any]) -> Array:
        """The nearest integers of this type."""
        steps: Array = np.rint(real / self.scale) + self.zero_point
        return steps.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def encoding_of(spec: TensorSpec, tensor: Array, stated: list[Array]) -> Encoding | None:
    """How a reference's tensor stands for a layer's real values. None if it holds them itself.

    Where the model states no encoding, the integers are taken to be the layer's own.
    """
    if tensor.dtype.kind not in "iu" or not spec.quantization or len(spec.quantization.scales) > 1:
        return None
    if stated and all(each.size == 1 for each in stated):
        return Encoding(*(float(each.item()) for each in stated))
    return Encoding(spec.quantization.scales[0], -spec.quantization.offsets[0])
