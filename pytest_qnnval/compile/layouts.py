"""Orders of axes, and the ONNX nodes that the converter may run in another order than the model's."""

from .source_graph import Node

Layout = tuple[int, ...] | None
"""The argument of `transpose`, or None for the axes as they are."""

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
CHANNELS_LAST = frozenset(
    {
        *("Conv", "ConvTranspose", "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool", "LRN", "Resize"),
        *("BatchNormalization", "InstanceNormalization", "DepthToSpace", "SpaceToDepth", "GridSample"),
    }
)
"""The converter replaces these with copies whose channel axis comes last."""
_ANY_LAYOUT = frozenset(
    {
        *("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Sin", "Cos"),
        *("Relu", "LeakyRelu", "PRelu", "Elu", "Clip", "Gelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh"),
        *("Softplus", "Asin", "Atan", "Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean"),
        *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "And", "Or", "Xor", "Not", "Where", "Cast"),
        *("Softmax", "LogSoftmax", "Concat", "Split", "Slice", "Pad", "Tile", "QuantizeLinear", "DequantizeLinear"),
    }
)
_REDUCTIONS = ("Reduce", "ArgMax", "ArgMin")


def keeps_layout(node: Node) -> bool:
    """Whether the node, when it is given transposed inputs, gives its result transposed in the same way."""
    if node.type.startswith(_REDUCTIONS):
        return not node.drops_axes
    return node.type in _ANY_LAYOUT or node.type in CHANNELS_LAST


def may_be_transposed(node: Node) -> bool:
    """Whether the optimizer may run the node on transposed inputs."""
    return keeps_layout(node) or node.type.startswith((*_REDUCTIONS, "Squeeze", "Unsqueeze"))


def channels_last(rank: int) -> Layout:
    """The layout that moves axis 1 to the end, as from NCHW to NHWC."""
    return (0, *range(2, rank), 1)


def then(first: Layout, second: Layout) -> Layout:
    """One transposition that does `first` and then `second`."""
    order = first or second
    if first and second:
        order = tuple(first[axis] for axis in second)
    if not order or order == tuple(range(len(order))):
        return None
    return order


def inverse(layout: Layout) -> Layout:
    """The transposition that undoes this one."""
    return tuple(sorted(range(len(layout)), key=layout.__getitem__)) if layout else None
