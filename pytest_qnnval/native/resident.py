"""Keeping a context binary loaded, and running one of its graphs each time that the host asks.

A request is a line of JSON and then the bytes of the inputs that it lists under "sent". The answer is the bytes of the
outputs that it lists, the host's mark, and a line with the runtime's build id.
"""

from __future__ import annotations

import _thread
import ctypes
import json
import os
from contextlib import ExitStack
from ctypes import byref, c_void_p

from .describe import map_file, read_info
from .execute import Buffers, claim_core
from .library import Backend, decode, load_system
from .power import cast_vote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FROM_HOST, _TO_HOST = 5, 6  # the guard opens these two, since the standard streams belong to the vendor's log
_ENDED_BY_HOST = 137


class _Graph:
    """A graph that is ready to run, with its own memory for inputs and outputs."""

    def __init__(self, backend: Backend, context: c_void_p, info: Any) -> None:
        self._backend = backend
        self._handle = c_void_p()
        backend.call("graphRetrieve", context, info.name, byref(self._handle))
        self.inputs = Buffers(info.inputs[: info.input_count])
        self.outputs = Buffers(info.outputs[: info.output_count])

    def run(self) -> None:
        for buffer in self.outputs.memory.values():
            ctypes.memset(buffer, 0, len(buffer))  # an output left unwritten must not repeat the last one
        inputs, outputs = self.inputs.tensors, self.outputs.tensors
        self._backend.call("graphExecute", self._handle, inputs, len(inputs), outputs, len(outputs), None, None)


class _Requests:
    """What the host asks, read in a thread of its own so that the end of the input ends even a graph that hangs."""

    def __init__(self) -> None:
        self.is_busy = True
        self._next: tuple[dict[str, Any], list[bytes]] | None = None
        self._has_arrived = _thread.allocate_lock()  # a signal: the reader releases it, and `take` acquires it
        self._has_arrived.acquire()
        _thread.start_new_thread(self._read, ())

    def _read(self) -> None:
        try:
            with open(_FROM_HOST, "rb") as stream:
                for line in stream:
                    step = json.loads(line)
                    sizes = list(step["sent"].values())
                    tensors = [stream.read(size) for size in sizes]
                    if sizes != [len(tensor) for tensor in tensors]:
                        break
                    self.is_busy = True
                    self._next = (step, tensors)
                    self._has_arrived.release()
        finally:
            self._end()

    def _end(self) -> None:
        """Act on the end of the host's input: exit at once during a step, and otherwise let `take` give None."""
        if self.is_busy:
            try:
                os.write(_TO_HOST, b"\ninput-ended\n")  # as the guard says it
            finally:
                os._exit(_ENDED_BY_HOST)
        self._next = None
        self._has_arrived.release()

    def take(self) -> tuple[dict[str, Any], list[bytes]] | None:
        """The next request with its tensors, or None once the host has finished."""
        self._has_arrived.acquire()
        return self._next


def stay_loaded(request: dict[str, Any]) -> dict[str, Any]:
    """The worker's action that loads a context binary, and runs steps until the host ends its input."""
    requests = _Requests()
    with ExitStack() as stack, open(_TO_HOST, "wb", closefd=False) as to_host:
        if request["emulated"]:
            claim_core(stack)
        system = load_system(request["system"])
        backend = Backend(stack, request["backend"])
        cast_vote(backend, request["perf_profile"])
        binary = map_file(request["binary"])
        backend.keep_alive(binary)
        info = read_info(stack, system, binary)
        infos = {decode(graph.name): graph for graph in info.graphs[: info.graph_count]}
        context = backend.load_context(binary)
        graphs: dict[str, _Graph] = {}
        for step, tensors in iter(requests.take, None):
            if step["graph"] not in graphs:
                graphs[step["graph"]] = _Graph(backend, context, infos[step["graph"]])
            graph = graphs[step["graph"]]
            for name, tensor in zip(step["sent"], tensors):
                ctypes.memmove(graph.inputs.memory[name], tensor, len(tensor))
            for name, (source, output) in step["copied"].items():
                held = graphs[source].outputs.memory[output]
                ctypes.memmove(graph.inputs.memory[name], held, len(held))
            graph.run()
            for name in step["outputs"]:
                to_host.write(graph.outputs.memory[name])
            requests.is_busy = False  # before the answer is whole, since the host may end the input at once
            to_host.write(f"{request['mark']}{backend.build_id()}\n".encode())
            to_host.flush()
    return {}
