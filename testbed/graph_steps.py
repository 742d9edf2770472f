"""The steps that generated graphs are made of. Each adds a few nodes after a tensor, and keeps its values near 1."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

SPELLINGS = ("t{}", "/block.{}/out:0", "{}", "{}_th", "onnx::Op_{}", "größe {}", "a-{}", "x[{}]")


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple


class Draft:
    """A graph while it is being drawn."""

    def __init__(self, rng):
        self.rng, self.nodes, self.constants, self.feeds, self.tensors = rng, [], {}, {}, []
        self.declared = []
        """The results whose shape ONNX cannot infer."""
        self._count = 0

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def name(self):
        self._count += 1
        return self.pick(*SPELLINGS).format(self._count)

    def constant(self, values, dtype=np.float32):
        self.constants[name := self.name()] = np.asarray(values, dtype)
        return name

    def integers(self, *values):
        return self.constant(values, np.int64)

    def weights(self, *shape, fan_in=16):
        return self.constant(self.rng.normal(size=shape) / np.sqrt(fan_in))

    def gains(self, *shape):
        return self.constant(self.rng.uniform(0.6, 1.4, shape))

    def input(self, values):
        self.feeds[name := self.name()] = values
        return Tensor(name, values.shape)

    def add(self, kind, first, *others, shape=None, outputs=1, **attributes):
        """Add a node, which has a name only most of the time. Its result has the shape of `first` by default."""
        results = [Tensor(self.name(), tuple(shape or first.shape)) for _ in range(outputs)]
        reads = [getattr(each, "name", each) for each in (first, *others)]
        name = self.name() if self.rng.random() < 0.8 else ""
        self.nodes.append(helper.make_node(kind, reads, [each.name for each in results], name, **attributes))
        return results[0] if outputs == 1 else results

    def partner(self, x):
        """Another tensor of the same shape: an earlier one, or a new input."""
        earlier = [each for each in self.tensors if each.shape == x.shape and each != x]
        return self.pick(*earlier) if earlier else self.input(self.rng.normal(size=x.shape).astype(np.float32))


def _resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def activation(g, x):
    smooth = ("Sigmoid", "Tanh", "Gelu", "HardSwish", "HardSigmoid", "Elu", "Sin", "Cos")
    return g.add(g.pick("Relu", "LeakyRelu", "Abs", "Neg", *smooth), x)


def clip(g, x):
    return g.add("Clip", x, g.constant(-1), g.constant(1.5))


def positive_function(g, x):
    return g.add(g.pick("Sqrt", "Log", "Exp", "Reciprocal"), g.add("Add", g.add("Sigmoid", x), g.constant(0.5)))


def with_constant(g, x):
    return g.add(g.pick("Add", "Sub", "Mul", "Div"), x, g.gains(x.shape[-1]))


def with_tensor(g, x):
    return g.add(g.pick("Add", "Sub", "Mul", "Max", "Min"), x, g.partner(x))


def square(g, x):
    return g.add("Pow", g.add("Tanh", x), g.constant(2))


def select(g, x):
    given = g.input(g.rng.normal(size=x.shape).astype(np.float32))
    return g.add("Where", g.add(g.pick("Greater", "Less"), given, g.constant(0)), x, g.partner(x))


def mask(g, x):
    flags = g.input(g.rng.integers(0, 3, x.shape).astype(g.pick(np.int32, np.int64)))
    flags = g.add("Cast", flags, to=TensorProto.BOOL) if g.pick(True, False) else flags
    return g.add("Mul", x, g.add("Cast", flags, to=TensorProto.FLOAT))


def embedding(g, x):
    indices = g.input(g.rng.integers(0, 20, x.shape[:-1]))
    return g.add("Add", x, g.add("Gather", g.weights(20, x.shape[-1], fan_in=1), indices, shape=x.shape))


def softmax(g, x):
    return g.add(g.pick("Softmax", "LogSoftmax"), x, axis=g.pick(1, -1))


def layer_norm(g, x):
    return g.add("LayerNormalization", x, g.gains(x.shape[-1]), g.weights(x.shape[-1]))


def linear(g, x):
    width = g.pick(8, 12)
    product = g.add("MatMul", x, g.weights(x.shape[-1], width, fan_in=x.shape[-1]), shape=(*x.shape[:-1], width))
    return g.add("Add", product, g.weights(width)) if g.pick(True, True, False) else product


def gemm(g, x):
    rows = (int(np.prod(x.shape[:-1])), x.shape[-1])
    flat = g.add("Flatten", x, axis=len(x.shape) - 1, shape=rows)
    return g.add("Gemm", flat, g.weights(8, rows[1], fan_in=rows[1]), g.weights(8), transB=1, shape=(rows[0], 8))


def scores(g, x):
    *outer, rows, columns = range(len(x.shape))
    other = g.add("Transpose", g.partner(x), perm=[*outer, columns, rows])
    product = g.add("MatMul", x, other, shape=(*x.shape[:-1], x.shape[-2]))
    return g.add("Mul", product, g.constant(x.shape[-1] ** -0.5))


def transpose(g, x):
    kept = int(len(x.shape) > 2)
    order = [*range(kept), *np.roll(range(kept, len(x.shape)), g.pick(1, -1)).tolist()]
    return g.add("Transpose", x, perm=order, shape=[x.shape[axis] for axis in order])


def reshape(g, x):
    if len(x.shape) == 2:
        return g.add("Unsqueeze", x, g.integers(0), shape=(1, *x.shape))
    if len(x.shape) == 3:
        return g.add("Squeeze", x, g.integers(0), shape=x.shape[1:])
    shape = (*x.shape[:-2], x.shape[-2] * x.shape[-1])
    return g.add("Reshape", x, g.integers(*shape), shape=shape)


def concat(g, x):
    axis = g.pick(1, len(x.shape) - 1)
    return g.add("Concat", x, g.partner(x), axis=axis, shape=_resized(x.shape, axis, 2 * x.shape[axis]))


def gate(g, x):
    if x.shape[1] % 2 or x.shape[1] < 8:
        return None
    left, right = g.add("Split", x, axis=1, num_outputs=2, outputs=2, shape=_resized(x.shape, 1, x.shape[1] // 2))
    return g.add("Mul", left, g.add("Sigmoid", right))


def crop(g, x):
    bounds = g.integers(1), g.integers(x.shape[-1]), g.integers(-1)
    return g.add("Slice", x, *bounds, shape=(*x.shape[:-1], x.shape[-1] - 1)) if x.shape[-1] > 4 else None


def pad(g, x):
    return g.add("Pad", x, g.integers(*[0] * (2 * len(x.shape) - 1), 2), shape=(*x.shape[:-1], x.shape[-1] + 2))


def centre(g, x):
    axis = g.pick(1, len(x.shape) - 1)
    kind = g.pick("ReduceMean", "ReduceMax", "ReduceMin")
    return g.add("Sub", x, g.add(kind, x, g.integers(axis), shape=_resized(x.shape, axis, 1)))


def convolution(g, x):
    axes, channels = len(x.shape) - 2, x.shape[1]
    groups, width = g.pick((1, 8), (1, 8), (1, 6), (channels, channels))
    kernel = g.weights(width, channels // groups, *[3] * axes, fan_in=channels // groups * 3**axes)
    return g.add("Conv", x, kernel, g.weights(width), pads=[1] * 2 * axes, group=groups, shape=(1, width, *x.shape[2:]))


def batch_norm(g, x):
    x = convolution(g, x) if g.pick(True, False) else x
    width = x.shape[1]
    return g.add("BatchNormalization", x, g.gains(width), g.weights(width), g.weights(width), g.gains(width))


def instance_norm(g, x):
    return g.add("InstanceNormalization", x, g.gains(x.shape[1]), g.weights(x.shape[1]))


def prelu(g, x):
    return g.add("PRelu", x, g.weights(x.shape[1], *[1] * (len(x.shape) - 2)))


def pool(g, x):
    axes = len(x.shape) - 2
    return g.add(g.pick("MaxPool", "AveragePool"), x, kernel_shape=[3] * axes, pads=[1] * 2 * axes)


def excite(g, x):
    mean = g.add("GlobalAveragePool", x, shape=(*x.shape[:2], *[1] * (len(x.shape) - 2)))
    return g.add("Mul", x, g.add("Sigmoid", mean))


def upsample(g, x):
    axes, shape = len(x.shape) - 2, (*x.shape[:2], *(2 * size for size in x.shape[2:]))
    if axes == 2 and g.pick(True, False):
        return g.add("Resize", x, "", g.constant([1, 1, 2, 2]), mode=g.pick("nearest", "linear"), shape=shape)
    kernel = g.weights(x.shape[1], x.shape[1], *[2] * axes, fan_in=x.shape[1])
    return g.add("ConvTranspose", x, kernel, strides=[2] * axes, shape=shape)


def shuffle_pixels(g, x):
    if len(x.shape) != 4:
        return None
    _, channels, height, width = x.shape
    if channels % 4 == 0 and g.pick(True, False):
        return g.add("DepthToSpace", x, blocksize=2, shape=(1, channels // 4, 2 * height, 2 * width))
    if height % 2 or width % 2:
        return None
    return g.add("SpaceToDepth", x, blocksize=2, shape=(1, 4 * channels, height // 2, width // 2))


def recurrent(g, x):
    kind, direction = g.pick("LSTM", "GRU"), g.pick("forward", "reverse", "bidirectional")
    ways, gates, size = 1 + (direction == "bidirectional"), 4 if kind == "LSTM" else 3, int(np.prod(x.shape))
    steps = next(count for count in (4, 3, 2, 1) if size % count == 0)
    shape = (steps, 1, size // steps)
    sequence = g.add("Reshape", x, g.integers(*shape), shape=shape)
    reads = [g.weights(ways, 8 * gates, shape[2], fan_in=shape[2]), g.weights(ways, 8 * gates, 8, fan_in=8)]
    reads.append(g.weights(ways, 16 * gates) if g.pick(True, False) else "")
    if g.pick(True, False):
        reads += ["", *(g.input(g.rng.normal(size=(ways, 1, 8)).astype(np.float32)) for _ in range(gates - 2))]
    y = g.add(kind, sequence, *reads, hidden_size=8, direction=direction, shape=(steps, ways, 1, 8))
    return g.add("Reshape", y, g.integers(1, steps, 8 * ways), shape=(1, steps, 8 * ways))


def linear_in_blocks(g, x):
    bits, block = g.pick((4, 16), (4, 32), (4, 64), (8, 32), (2, 32))
    rows, blocks = (1, int(np.prod(x.shape[:-1]))), 64 // block
    flat = g.add("Reshape", x, g.integers(*rows, -1), shape=(*rows, x.shape[-1]))
    wide = g.add("MatMul", flat, g.weights(x.shape[-1], 64, fan_in=x.shape[-1]), shape=(*rows, 64))
    reads = [g.constant(g.rng.integers(0, 256, (32, blocks, block * bits // 8)), np.uint8)]
    reads.append(g.constant(g.rng.uniform(0.2, 0.5, 32 * blocks) / 2**bits))
    if g.pick(True, False):
        reads.append(g.constant(g.rng.integers(0, 256, 32 * -(-blocks * bits // 8)), np.uint8))
    sizes = {"K": 64, "N": 32, "bits": bits, "block_size": block}
    g.declared.append(g.add("MatMulNBits", wide, *reads, domain="com.microsoft", shape=(*rows, 32), **sizes))
    return g.declared[-1]


RECORDED = (recurrent, linear_in_blocks)
"""The steps that make a graph be built from a recording, and not from a DLC."""
ANY_RANK = (
    *[activation] * 4,
    *(clip, positive_function, with_constant, with_tensor, square, select, mask, embedding, softmax, layer_norm),
    *(linear, linear, gemm, scores, transpose, reshape, concat, gate, crop, pad, centre),
)
WITH_CHANNELS = (*[convolution] * 5, batch_norm, instance_norm, prelu, pool, pool, excite, upsample, shuffle_pixels)
"""For tensors of a batch, channels and one to three further axes. A step gives None if it does not fit the tensor."""
