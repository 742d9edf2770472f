"""Deep copies of the tensors and ops that a client hands to a QNN backend, as the blocks of a recording."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from ..native import abi
from ..native.library import NativeError, decode
from ..native.recording import Block

_PAIR = 8  # a scale and an offset
_STRING = 0x0608

Respell = Callable[[bytes], bytes]


def _memory(pointer: Any, size: int) -> Block:
    """A block for `size` bytes of the client's memory."""
    address = ctypes.cast(pointer, ctypes.c_void_p).value
    if not address:
        raise NativeError("the converter gave a null pointer where data is due")
    return Block((ctypes.c_char * size).from_address(address))


def _text(text: bytes) -> Block:
    return Block(text + b"\0")


def _pointing(structure: Any, **targets: Block) -> Block:
    """A structure whose named fields point at these blocks."""
    kind = type(structure)
    children = {getattr(kind, field).offset: block for field, block in targets.items()}
    return Block(bytes(structure), children)


def _inside(outer: Block, offset: int, inner: Block) -> Block:
    """A block with another laid over a part of it."""
    content = bytearray(outer.content)
    content[offset : offset + len(inner.content)] = inner.content
    return Block(content, outer.children | {offset + at: child for at, child in inner.children.items()})


def _array(items: Sequence[Block]) -> Block:
    """Blocks one after the other, as a C array."""
    content = bytearray()
    children: dict[int, Block] = {}
    for item in items:
        children |= {len(content) + at: child for at, child in item.children.items()}
        content += item.content
    return Block(content, children)


def _blocks(encoding: Any, shape: list[int]) -> Block:
    """An encoding with a scale and an offset for each block of a tensor."""
    count = 1
    for length, block_size in zip(shape, encoding.sizes[: len(shape)], strict=True):
        count *= (length + block_size - 1) // block_size
    sizes = _memory(encoding.sizes, 4 * len(shape))
    return _pointing(encoding, sizes=sizes, pairs=_memory(encoding.pairs, _PAIR * count))


def _expansion(encoding: abi.BlockExpansion, shape: list[int]) -> Block:
    """An encoding with a scale and an offset for each channel, and a small integer scale for each block in that."""
    channels = shape[encoding.axis]
    width = 2 if encoding.has_wide_scales else 1
    scales = _memory(encoding.block_scales, channels * encoding.blocks * width)
    return _pointing(encoding, pairs=_memory(encoding.pairs, _PAIR * channels), block_scales=scales)


def _encoding(tensor: abi.Tensor, shape: list[int]) -> Block:
    """The parameters of a tensor's quantization."""
    kind, parameters = tensor.quantization.encoding, tensor.quantization.parameters
    found: Any
    if tensor.quantization.definition != abi.DEFINED or kind in (abi.PER_TENSOR, abi.PER_TENSOR_BITS, abi.UNDEFINED):
        return Block(bytes(parameters))
    if kind == abi.PER_AXIS:
        found = abi.PerAxis.from_buffer(parameters)
        return _pointing(found, pairs=_memory(found.pairs, _PAIR * found.count))
    if kind == abi.PER_AXIS_BITS:
        found = abi.PerAxisWithBitWidth.from_buffer(parameters)
        targets = {}
        if found.scales:
            targets["scales"] = _memory(found.scales, 4 * found.count)
        if found.offsets:
            targets["offsets"] = _memory(found.offsets, 4 * found.count)
        return _pointing(found, **targets)
    if kind in (abi.PER_BLOCK, abi.PER_FLOAT_BLOCK):
        return _blocks(abi.PerBlock.from_buffer(parameters), shape)
    if kind == abi.PER_FLOAT_BLOCK_BITS:
        return _blocks(abi.PerBlockWithBitWidth.from_buffer(parameters), shape)
    if kind == abi.BLOCK_EXPANSION:
        return Block(bytes(8), {0: _expansion(abi.BlockExpansion.from_address(parameters[0]), shape)})
    raise NativeError(
        f"the tensor {decode(tensor.name)} has the quantization encoding {kind}, which cannot be recorded"
    )


def copy_tensor(tensor: abi.Tensor, respell: Respell) -> Block:
    """A tensor with its shape, data and quantization, under the name that `respell` gives it."""
    shape = tensor.dimensions[: tensor.rank] if tensor.rank else []
    plain = abi.Tensor.from_buffer_copy(tensor)
    plain.id, plain.dimensions, plain.data, plain.dynamic_axes = 0, None, None, None
    targets = {"name": _text(respell(tensor.name))}
    if shape:
        targets["dimensions"] = _memory(tensor.dimensions, 4 * tensor.rank)
    if tensor.data:
        targets["data"] = _memory(tensor.data, tensor.data_size)
    if tensor.version >= 2 and tensor.dynamic_axes:
        targets["dynamic_axes"] = _memory(tensor.dynamic_axes, tensor.rank)
    offset = abi.Tensor.quantization.offset + abi.Quantization.parameters.offset
    return _inside(_pointing(plain, **targets), offset, _encoding(tensor, shape))


def _mention(tensor: abi.Tensor, respell: Respell) -> Block:
    """A tensor by its name alone, since the recording has the rest from when it was created."""
    if tensor.type == abi.TENSOR_NULL:
        return copy_tensor(tensor, respell)
    return _pointing(abi.Tensor(), name=_text(respell(tensor.name)))


def _copy_param(param: abi.Param, respell: Respell) -> Block:
    block = _pointing(param, name=_text(param.name))
    if param.type == abi.PARAM_TENSOR:
        return _inside(block, abi.Param.tensor.offset, _mention(param.tensor, respell))
    scalar = abi.Scalar.from_buffer(param, abi.Param.tensor.offset)
    if scalar.data_type == _STRING:
        return _inside(block, abi.Param.tensor.offset, _pointing(scalar, value=_text(ctypes.string_at(scalar.value))))
    return block


def copy_op(op: abi.OpConfig, respell: Respell) -> Block:
    """An op with its parameters. Its tensors are given by name alone."""
    return _pointing(
        op,
        name=_text(op.name),
        package=_text(op.package),
        type=_text(op.type),
        params=_array([_copy_param(param, respell) for param in op.params[: op.param_count]]),
        inputs=_array([_mention(tensor, respell) for tensor in op.inputs[: op.input_count]]),
        outputs=_array([_mention(tensor, respell) for tensor in op.outputs[: op.output_count]]),
    )
