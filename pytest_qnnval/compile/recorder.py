"""A QNN backend that records the converter's graphs, for those that do not survive a DLC. Only the worker imports this.

It takes the place of the SDK's DLC writer, whose other functions it keeps.
"""

import ctypes
import platform
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from ..artifacts.tensors import converter_name
from ..native import abi
from ..native.library import Library, decode
from ..native.recording import SUFFIX, Writer, tensors_of
from .alias_library import alias_library
from .call_copies import copy_op, copy_tensor

_PROVIDERS = "QnnInterface_getProviders"
_SPARE_WORDS = 128  # the table grows between releases, and the converter needs none of the later functions
_RECURRENT = (b"Lstm", b"Gru")
_BY_BLOCK = (abi.PER_BLOCK, abi.PER_FLOAT_BLOCK, abi.PER_FLOAT_BLOCK_BITS)
_FLOATS = (0x216, 0x232)
_UNCOMMON_INTEGERS = (0x016, 0x064, 0x116, 0x164)  # of 16 and 64 bits, with and without a sign


def _is_lost_in_dlc(op: abi.OpConfig) -> bool:
    """Whether the SDK's DLC reader fails on an op that the HTP takes.

    It wants a hidden_size that its writer leaves out, crashes on a scale for each block, and refuses some casts.
    """
    if op.type == b"Cast":
        types = {tensor.data_type for tensor in tensors_of(op)}
        return bool(types.intersection(_FLOATS) and types.intersection(_UNCOMMON_INTEGERS))
    return op.type in _RECURRENT or any(tensor.quantization.encoding in _BY_BLOCK for tensor in tensors_of(op))


class _Graph:
    """The recording of one graph, and the names that its tensors have got so far."""

    def __init__(self, path: Path, name: str) -> None:
        self.writer = Writer(path.open("wb"), name)
        self.names: dict[bytes, bytes] = {}
        self._taken: set[str] = set()

    def respell(self, name: bytes) -> bytes:
        """A tensor's name as the DLC writer would spell it, so that it has one name by either route."""
        if name not in self.names:
            stem = spelt = converter_name(decode(name))
            number = 0
            while spelt in self._taken:
                spelt = f"{stem}_{number}"
                number += 1
            self._taken.add(spelt)
            self.names[name] = spelt.encode()
        return self.names[name]


class Recorder:
    """Writes a recording of each graph into a folder. The converter loads it as the file `library`."""

    def __init__(self, dlc_writer: Path, folder: Path) -> None:
        self._folder = folder
        self.library = folder / "recorder.so"
        self.lost_in_dlc: list[str] = []
        """The ops that only a recording can hold."""
        self._errors: list[Exception] = []
        self._graphs: list[_Graph] = []
        self._callbacks: list[Any] = []
        original = Library(str(dlc_writer), _PROVIDERS, abi.BACKEND_TABLE_OFFSET, abi.BACKEND_SLOTS)
        self._interface = (c_uint64 * (abi.KNOWN_WORDS + _SPARE_WORDS))()
        ctypes.memmove(self._interface, original.interface, 8 * abi.KNOWN_WORDS)
        self._interfaces = (c_void_p * 1)(ctypes.addressof(self._interface))
        self._replace("graphCreate", self._create_graph, c_void_p, c_char_p, c_void_p, POINTER(c_void_p))
        self._replace("tensorCreateGraphTensor", self._create_tensor, c_void_p, POINTER(abi.Tensor))
        self._replace("graphAddNode", self._add_node, c_void_p, abi.OpConfig)
        self._replace("graphFinalize", self._finalize, c_void_p, c_void_p, c_void_p)
        entry = self._callback(self._get_providers, POINTER(c_void_p), POINTER(c_uint32))
        self.library.write_bytes(alias_library(_PROVIDERS, entry, platform.machine()))

    def close(self) -> None:
        """Leave only recordings, and none if a DLC serves. Raises what went wrong inside the converter's calls."""
        self.library.unlink()
        if self._errors:
            raise self._errors[0]
        if not self.lost_in_dlc:
            for file in self._folder.glob(f"*{SUFFIX}"):
                file.unlink()

    def _callback(self, handler: Callable[..., None], *types: Any) -> int:
        """The address of a C function that takes these types and calls `handler`. It gives 1 after an error."""

        def guarded(*arguments: Any) -> int:
            try:
                handler(*arguments)
            except Exception as error:  # ctypes would print it and carry on
                self._errors.append(error)
                return 1
            return 0

        self._callbacks.append(CFUNCTYPE(c_uint64, *types)(guarded))
        return ctypes.cast(self._callbacks[-1], c_void_p).value or 0

    def _replace(self, name: str, handler: Callable[..., None], *types: Any) -> None:
        """Put a handler in place of the backend's function of this name."""
        self._interface[abi.HEADER_WORDS + abi.BACKEND_SLOTS[name]] = self._callback(handler, *types)

    def _get_providers(self, interfaces: Any, count: Any) -> None:
        interfaces[0], count[0] = ctypes.addressof(self._interfaces), 1

    def _create_graph(self, context: int, name: bytes, configs: int, handle: Any) -> None:
        self._graphs.append(_Graph(self._folder / f"graph{len(self._graphs)}{SUFFIX}", decode(name)))
        handle[0] = len(self._graphs)

    def _create_tensor(self, handle: int, pointer: Any) -> None:
        graph = self._graphs[handle - 1]
        graph.writer.add_tensor(copy_tensor(pointer[0], graph.respell))
        pointer[0].id = len(graph.names)

    def _add_node(self, handle: int, op: abi.OpConfig) -> None:
        graph = self._graphs[handle - 1]
        graph.writer.add_op(copy_op(op, graph.respell))
        if _is_lost_in_dlc(op):
            self.lost_in_dlc.append(decode(op.name))

    def _finalize(self, handle: int, profile: int, signal: int) -> None:
        self._graphs[handle - 1].writer.finish()
