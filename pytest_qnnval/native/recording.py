"""A recording: the calls with which a client made one graph, kept in a file so that any backend can be given them.

The file is an image of memory, then an index in JSON, then the index's position. A pointer in the image holds a
position in the file, and the index lists where the pointers are. Weights are thus mapped, and never copied.
"""

from __future__ import annotations

import ctypes
import json
import struct
from ctypes import c_void_p

from . import abi
from .describe import map_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, BinaryIO, Iterator

SUFFIX = ".calls"
_MAGIC = b"QNNVAL CALLS 1\n"
_WORD = struct.Struct("<Q")
_ALIGNMENT = 64
_PREPARE_WEIGHTS = (b"StridedSlice", b"ElementWiseAdd", b"Reshape", b"Dequantize")


def is_recording(path: str) -> bool:
    """Whether a file is a recording, and not a DLC."""
    with open(path, "rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


class Block:
    """Some memory, and the blocks that its pointers lead to, by each pointer's offset."""

    def __init__(self, content: Any, children: dict[int, Block] | None = None) -> None:
        self.content = content
        self.children = children or {}


class Writer:
    """Writes the recording of one graph into a file, call by call."""

    def __init__(self, file: BinaryIO, graph: str) -> None:
        self._file = file
        self._index: dict[str, Any] = {"graph": graph, "calls": [], "pointers": []}
        file.write(_MAGIC)

    def store(self, block: Block) -> int:
        """Write a block and all that it leads to, and give its position."""
        content = bytearray(block.content) if block.children else block.content
        for offset, child in block.children.items():
            _WORD.pack_into(content, offset, self.store(child))
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        position = self._file.tell()
        self._file.write(content)
        self._index["pointers"] += [position + offset for offset in block.children]
        return position

    def add_tensor(self, tensor: Block) -> None:
        """Record a call that creates a tensor."""
        self._index["calls"].append({"tensor": self.store(tensor)})

    def add_op(self, op: Block) -> None:
        """Record a call that adds an op."""
        self._index["calls"].append({"op": self.store(op)})

    def finish(self) -> None:
        """Write the index, and close the file."""
        position = self._file.tell()
        self._file.write(json.dumps(self._index).encode() + _WORD.pack(position))
        self._file.close()


class Recording:
    """A recording in memory. A backend may read its weights until the graph is finalized."""

    def __init__(self, path: str) -> None:
        self._image = map_file(path)
        self._base = ctypes.addressof(self._image)
        end = len(self._image) - _WORD.size
        (start,) = _WORD.unpack_from(self._image, end)
        self._index = json.loads(self._image[start:end])
        self.graph: str = self._index["graph"]
        for position in self._index["pointers"]:
            pointer = c_void_p.from_address(self._base + position)
            pointer.value = self._base + (pointer.value or 0)

    def _addresses(self, kind: str) -> list[int]:
        """Where each "tensor" or each "op" lies in memory."""
        return [self._base + call[kind] for call in self._index["calls"] if kind in call]

    def derived_weights(self) -> set[bytes]:
        """The inner tensors that are made of weights alone, as when the converter slices an LSTM's into its gates."""
        tensors = [abi.Tensor.from_address(address) for address in self._addresses("tensor")]
        static = {tensor.name for tensor in tensors if tensor.type == abi.TENSOR_STATIC}
        inner = {tensor.name for tensor in tensors if tensor.type == abi.TENSOR_INTERNAL}
        derived: set[bytes] = set()
        for address in self._addresses("op"):
            op = abi.OpConfig.from_address(address)
            reads = {tensor.name for tensor in op.inputs[: op.input_count]}
            results = {tensor.name for tensor in op.outputs[: op.output_count]}
            reads_only_weights = (reads - static).issubset(derived)
            if op.type in _PREPARE_WEIGHTS and reads_only_weights and results.issubset(inner):
                derived |= results
        return derived

    def calls(self) -> Iterator[abi.Tensor | abi.OpConfig]:
        """Each tensor to create and op to add, in order. The caller creates a tensor before it asks for more.

        An op names its tensors, and gets them as they were once created, with the ids that this backend gave them.
        """
        created: dict[bytes, abi.Tensor] = {}
        for call in self._index["calls"]:
            if "tensor" in call:
                tensor = abi.Tensor.from_address(self._base + call["tensor"])
                created[tensor.name] = tensor
                yield tensor
                continue
            op = abi.OpConfig.from_address(self._base + call["op"])
            for used in tensors_of(op):
                if used.name in created:
                    ctypes.pointer(used)[0] = created[used.name]
            yield op


def tensors_of(op: abi.OpConfig) -> list[abi.Tensor]:
    """An op's inputs, outputs and parameters that are tensors."""
    parameters = [param.tensor for param in op.params[: op.param_count] if param.type == abi.PARAM_TENSOR]
    return [*op.inputs[: op.input_count], *op.outputs[: op.output_count], *parameters]
