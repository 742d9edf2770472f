"""Composing a DLC or a recording on a backend, while setting options, exposing layers and noting the ops."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_uint32, c_uint64, c_void_p

from . import abi
from .describe import data_type
from .library import Backend, ConfigList, Library, NativeError, decode
from .recording import Recording, is_recording

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_SPARE_WORDS = 128
_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "graphCreate": (c_void_p, c_char_p, c_void_p, POINTER(c_void_p)),
    "tensorCreateGraphTensor": (c_void_p, POINTER(abi.Tensor)),
    "graphAddNode": (c_void_p, abi.OpConfig),
}
_P_KEY = ctypes.create_string_buffer(b"P")


class _Interface(ctypes.Structure):
    """A copy of a backend's interface, with spare words after it."""

    _fields_ = (("words", c_uint64 * (abi.KNOWN_WORDS + _SPARE_WORDS)),)


class Graph:
    """A graph that is being composed on a backend, with the inputs, outputs and ops that it has been given."""

    def __init__(self, name: str, handle: int) -> None:
        self.name = name
        self.handle = c_void_p(handle)
        self.inputs: list[abi.Tensor] = []
        self.outputs: list[abi.Tensor] = []
        self.ops: list[dict[str, Any]] = []
        self.derived_weights: set[bytes] = set()

    def is_layer(self, tensor: abi.Tensor) -> bool:
        """Whether a tensor is an input or is computed, and so is neither a weight nor left out."""
        return tensor.type not in (abi.TENSOR_STATIC, abi.TENSOR_NULL) and tensor.name not in self.derived_weights


def htp_options(options: dict[str, Any]) -> ConfigList:
    """The HTP's graph configs for the options "o", "vtcm_mb", "hvx_threads" and "p"."""
    packed = []  # each is the option's number, four bytes of padding, and its value
    if options.get("o") is not None:
        packed.append(struct.pack("<I4xIf", 1, 3, options["o"]))
    if options.get("vtcm_mb") is not None:
        packed.append(struct.pack("<I4xI", 3, options["vtcm_mb"]))
    if options.get("hvx_threads") is not None:
        packed.append(struct.pack("<I4xQ", 6, options["hvx_threads"]))
    if options.get("p"):
        packed.append(struct.pack("<I4xQI4xI", 7, ctypes.addressof(_P_KEY), abi.UINT_32, options["p"]))
    return ConfigList([ctypes.create_string_buffer(option, 128) for option in packed])


def _lasting_copy(tensor: abi.Tensor) -> abi.Tensor:
    """A copy of a tensor with its own name and dimensions. The caller's are gone once its call returns."""
    copy = abi.Tensor.from_buffer_copy(tensor)
    copy.version = 1
    copy.name = bytes(tensor.name)
    copy.dimensions = (c_uint32 * tensor.rank)(*tensor.dimensions[: tensor.rank])
    return copy


def _permutation(op: abi.OpConfig) -> list[int] | None:
    """An op's "perm" parameter, as a Transpose has one, or None."""
    for param in op.params[: op.param_count]:
        if param.type == abi.PARAM_TENSOR and param.name == b"perm":
            _, bits = data_type(param.tensor.data_type)
            if bits == 32:
                axes = ctypes.cast(param.tensor.data, POINTER(c_uint32))
                return list(axes[: param.tensor.dimensions[0]])
    return None


class Composer:
    """Composes graphs on a backend, and changes or notes them on the way.

    It stands between the DLC reader, or a recording, and the backend in three functions of the backend's interface.
    `expose` names the inner tensors that become outputs, or is True for all layers.
    """

    def __init__(self, backend: Backend, options: dict[str, Any], expose: bool | list[str]) -> None:
        self._backend = backend
        self._options = htp_options(options)
        self._expose = expose if isinstance(expose, bool) else set(expose)
        self._rename: str | None = None
        self._graphs: dict[int, Graph] = {}
        self._errors: list[Exception] = []
        self._callbacks: list[Any] = []
        self._recordings: list[Recording] = []

    def compose(self, system: Library, dlcs: list[tuple[str, str | None]], context: c_void_p) -> list[Graph]:
        """Add the graphs of DLCs or recordings to a context. Each file comes with a new name for its graph, or None."""
        if sys.platform != "linux" or os.uname().machine != "x86_64":
            raise NativeError("composing a DLC needs x86-64 Linux")
        for path, name in dlcs:
            self._rename = name
            if is_recording(path):
                self._replay(Recording(path), context)
            else:
                self._compose(system, path, context)
        return list(self._graphs.values())

    def _replay(self, recording: Recording, context: c_void_p) -> None:
        """Make a recording's calls on the backend."""
        self._recordings.append(recording)
        handle = c_void_p()
        name = recording.graph.encode()
        self._play("graphCreate", self._create_graph, name, context, name, None, ctypes.pointer(handle))
        self._graphs[handle.value or 0].derived_weights = recording.derived_weights()
        for call in recording.calls():
            if isinstance(call, abi.Tensor):
                self._play(
                    "tensorCreateGraphTensor", self._create_tensor, call.name, handle.value, ctypes.pointer(call)
                )
            else:
                self._play("graphAddNode", self._add_node, call.name, handle.value, call)

    def _play(self, name: str, handler: Callable[..., int], subject: bytes, *arguments: Any) -> None:
        """Make one recorded call through its handler, and raise if it fails. `subject` is what the error names."""
        status = handler(self._backend.function(name, *_ARGUMENTS[name]), *arguments)
        if status:
            raise NativeError(f"{name} failed for {decode(subject)} with status {status & 0xFFFF}", name)

    def _compose(self, system: Library, path: str, context: c_void_p) -> None:
        """Have the system library compose a DLC, through a copy of the backend's interface that has our handlers."""
        backend = self._backend
        dlc = system.create(backend.stack, "dlcCreateFromFile", "dlcFree", None, path.encode())
        interface = _Interface()
        ctypes.memmove(byref(interface), backend.interface, abi.KNOWN_WORDS * 8)
        self._intercept(interface, "graphCreate", self._create_graph)
        self._intercept(interface, "tensorCreateGraphTensor", self._create_tensor)
        self._intercept(interface, "graphAddNode", self._add_node)
        # The interface is passed by value and grows between releases, and the two results follow it on the stack.
        # Wherever a release looks for them, it finds a pointer to scratch memory.
        scratch = (c_uint64 * _SPARE_WORDS)()
        for index in range(_SPARE_WORDS):
            interface.words[abi.KNOWN_WORDS + index] = ctypes.addressof(scratch) + 8 * index
        try:
            system.call("dlcComposeGraphs", dlc, None, 0, backend.handle, context, interface, 1)
        finally:
            if self._errors:
                raise self._errors[0]

    def _intercept(self, interface: _Interface, name: str, handler: Callable[..., int]) -> None:
        """Put a handler in place of one function of the interface. It gets the original as its first argument."""
        types = _ARGUMENTS[name]
        original = self._backend.function(name, *types)

        def guarded(*arguments: Any) -> int:
            try:
                return handler(original, *arguments)
            except Exception as error:  # ctypes would print it and carry on
                self._errors.append(error)
                return 1

        callback = CFUNCTYPE(c_uint64, *types)(guarded)
        self._callbacks.append(callback)  # keeps it alive
        interface.words[abi.HEADER_WORDS + abi.BACKEND_SLOTS[name]] = ctypes.cast(callback, c_void_p).value

    def _create_graph(self, original: Any, context: int, name: bytes, configs: int, handle: Any) -> int:
        if self._rename:
            name = self._rename.encode()
        status: int = original(context, name, self._options.pointer, handle)
        if not status:
            self._graphs[handle[0]] = Graph(decode(name), handle[0])
        return status

    def _is_exposed(self, graph: Graph, tensor: abi.Tensor) -> bool:
        wanted = self._expose if isinstance(self._expose, bool) else decode(tensor.name) in self._expose
        return wanted and tensor.type == abi.TENSOR_INTERNAL and graph.is_layer(tensor)

    def _create_tensor(self, original: Any, handle: int, pointer: Any) -> int:
        tensor, graph = pointer[0], self._graphs[handle]
        if self._is_exposed(graph, tensor):
            tensor.type = abi.TENSOR_OUTPUT
        status: int = original(handle, pointer)
        if status:
            return status
        if tensor.type == abi.TENSOR_INPUT:
            graph.inputs.append(_lasting_copy(tensor))
        elif tensor.type == abi.TENSOR_OUTPUT:
            graph.outputs.append(_lasting_copy(tensor))
        return status

    def _add_node(self, original: Any, handle: int, op: abi.OpConfig) -> int:
        graph = self._graphs[handle]
        inputs, outputs = op.inputs[: op.input_count], op.outputs[: op.output_count]
        for tensor in inputs + outputs:
            if self._is_exposed(graph, tensor):
                tensor.type = abi.TENSOR_OUTPUT
        if any(map(graph.is_layer, outputs)):
            graph.ops.append(
                {
                    "name": decode(op.name),
                    "type": decode(op.type),
                    "inputs": [decode(tensor.name) for tensor in inputs if graph.is_layer(tensor)],
                    "outputs": [decode(tensor.name) for tensor in outputs if graph.is_layer(tensor)],
                    "perm": _permutation(op),
                }
            )
        status: int = original(handle, op)
        return status
