"""Running a graph: its outputs go to numbered files, so a tensor's name is never a path."""

from __future__ import annotations

import ctypes
import math
import os
import time
from contextlib import ExitStack
from ctypes import byref, c_void_p

from . import abi
from .compose import Composer
from .describe import data_type, describe_tensor, map_file, read_info
from .library import Backend, Library, NativeError, decode, load_system
from .power import cast_vote

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ACCELERATOR_TIME, _OP = 3004, 404  # types of profile event
_LOADING_CALLS = ("contextCreateFromBinary", "dlcComposeGraphs", "graphFinalize")


class Buffers:
    """Tensors with memory of their own."""

    def __init__(self, tensors: list[abi.Tensor]) -> None:
        self.tensors = (abi.Tensor * len(tensors))(*tensors)
        self.memory = {}
        for tensor in self.tensors:
            elements = math.prod(tensor.dimensions[: tensor.rank]) if tensor.rank else 1
            _, bits = data_type(tensor.data_type)
            size = (elements * bits + 7) // 8  # rounded up, for types of less than a byte
            buffer = (ctypes.c_char * size)()
            tensor.memory_type = 0  # plain memory
            tensor.data = ctypes.addressof(buffer)
            tensor.data_size = size
            self.memory[decode(tensor.name)] = buffer

    def read(self, files: dict[str, str]) -> None:
        """Fill each tensor from the file that `files` has for its name."""
        for name, buffer in self.memory.items():
            with open(files[name], "rb") as file:
                if file.readinto(buffer) != len(buffer) or file.read(1):
                    raise NativeError(f"the file for input {name!r} does not have {len(buffer)} bytes")

    def write(self, folder: str, names: list[str]) -> None:
        """Write the named tensors into a new folder, as files that are numbered in that order, and clear them."""
        os.makedirs(folder)
        for number, name in enumerate(names):
            buffer = self.memory[name]
            with open(os.path.join(folder, str(number)), "wb") as file:
                file.write(buffer)
            ctypes.memset(buffer, 0, len(buffer))  # an output left unwritten must not repeat the last one


def _open_binary(backend: Backend, system: Library, request: dict[str, Any]) -> tuple[c_void_p, Any, Any]:
    """Load a context binary, and return the requested graph's handle, input tensors and output tensors."""
    binary = map_file(request["binary"])
    backend.keep_alive(binary)
    info = read_info(backend.stack, system, binary)
    graph = next(graph for graph in info.graphs[: info.graph_count] if decode(graph.name) == request["graph"])
    handle = c_void_p()
    backend.call("graphRetrieve", backend.load_context(binary), graph.name, byref(handle))
    return handle, graph.inputs[: graph.input_count], graph.outputs[: graph.output_count]


def _open_dlc(backend: Backend, system: Library, request: dict[str, Any]) -> tuple[c_void_p, Any, Any]:
    """Compose and finalize a DLC's graph, and return its handle, input tensors and output tensors."""
    composer = Composer(backend, {}, request["expose"])
    graphs = composer.compose(system, [(request["dlc"], None)], backend.new_context())
    backend.keep_alive(composer)  # the backend may still call through the composer's functions
    graph = next(graph for graph in graphs if graph.name == request["graph"])
    backend.call("graphFinalize", graph.handle, None, None)
    return graph.handle, graph.inputs, graph.outputs


def outline(request: dict[str, Any]) -> dict[str, Any]:
    """The worker's action that describes the graphs of DLCs, which it composes but does not compile."""
    with ExitStack() as stack:
        backend = Backend(stack, request["backend"])
        composer = Composer(backend, {}, request["expose"])
        graphs = composer.compose(load_system(request["system"]), request["dlcs"], backend.new_context())
        described = []
        for graph in graphs:
            inputs = [describe_tensor(tensor) for tensor in graph.inputs]
            outputs = [describe_tensor(tensor) for tensor in graph.outputs]
            described.append({"name": graph.name, "inputs": inputs, "outputs": outputs})
        return {
            "info": {"backend": abi.CPU_BACKEND, "sdk_build": backend.build_id(), "graphs": described},
            "graphs": {graph.name: {"ops": graph.ops} for graph in graphs},
        }


def claim_core(stack: ExitStack) -> None:
    """Pin this process to a core that no other run has claimed, or to any one core if all are taken.

    The emulator works on one core and spins on all others. The claim lasts until `stack` closes.
    """
    import fcntl

    cores = sorted(os.sched_getaffinity(0))
    for core in cores:
        try:
            lock = os.open(f"/tmp/qnnval-core-{core}", os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o444)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            continue
        os.sched_setaffinity(0, {core})
        return
    os.sched_setaffinity(0, {cores[os.getpid() % len(cores)]})


def execute(request: dict[str, Any]) -> dict[str, Any]:
    """The worker's action that runs a graph on inputs, and gives its timings. Outputs go to out/INPUT/TENSOR."""
    keeps_outputs_of_dlc = "dlc" in request and request["outputs"] and request["count"] == len(request["inputs"])
    if not keeps_outputs_of_dlc:
        return _execute(request)
    # The CPU backend's Dequantize writes its result in a graph's first inference only, so each input gets a new graph.
    replies = []
    for number, files in enumerate(request["inputs"]):
        replies.append(_execute({**request, "inputs": [files], "count": 1}, first_result=number))
    return {**replies[0], "completed": len(replies), "call_us": [reply["call_us"][0] for reply in replies]}


def _execute(request: dict[str, Any], first_result: int = 0) -> dict[str, Any]:
    """Load a graph once, and run it. The folders of its outputs are numbered from `first_result`."""
    with ExitStack() as stack:
        if request["emulated"]:
            claim_core(stack)
        system = load_system(request["system"])
        backend = Backend(stack, request["backend"])
        cast_vote(backend, request.get("perf_profile"))
        open_graph = _open_dlc if "dlc" in request else _open_binary
        graph, input_tensors, output_tensors = open_graph(backend, system, request)
        inputs, outputs = Buffers(input_tensors), Buffers(output_tensors)
        measured = _run_inferences(backend, graph, inputs, outputs, request, first_result)
        seconds = {**system.seconds, **backend.seconds}
        return {
            "sdk_build": backend.build_id(),
            "load_us": 1e6 * sum(seconds.get(name, 0.0) for name in _LOADING_CALLS),
            **measured,
            "seconds": seconds,
        }


def _run_inferences(
    backend: Backend, graph: c_void_p, inputs: Buffers, outputs: Buffers, request: dict[str, Any], first_result: int
) -> dict[str, Any]:
    """Cycle through the inputs for the request's "count" and "seconds", and return the count and the timings."""
    samples = request["inputs"]
    level = request["profile"] if backend.is_htp else None
    call_us: list[float] = []
    accelerator_us: list[int] = []
    op_cycles: dict[str, int] = {}
    end = time.monotonic() + request["seconds"]
    tally = None
    if request.get("tally"):  # a background load, which goes on until it is killed
        tally = os.open(request["tally"], os.O_WRONLY | os.O_CREAT, 0o644)
        end = math.inf
    number = 0
    while number < request["count"] or time.monotonic() < end:
        if number == 0 or len(samples) > 1:
            inputs.read(samples[number % len(samples)])
        with ExitStack() as profiling:
            profile = backend.new_profile(profiling, level) if level else None
            arguments = (inputs.tensors, len(inputs.tensors), outputs.tensors, len(outputs.tensors))
            elapsed = backend.call("graphExecute", graph, *arguments, profile, None)
            events = backend.events(profile) if profile else []
        if number < request["count"]:  # the rest of a soak is only counted, so that its memory does not grow
            call_us.append(round(1e6 * elapsed, 1))
            times = [value for kind, value, _ in events if kind == _ACCELERATOR_TIME]
            if times:
                accelerator_us.append(times[0])
        op_cycles = {name: value for kind, value, name in events if kind == _OP}
        if request["outputs"] and number < len(samples):
            outputs.write(os.path.join("out", str(first_result + number)), request["outputs"])
        number += 1
        if tally is not None:
            os.pwrite(tally, b"%d\n" % number, 0)
    return {"completed": number, "call_us": call_us, "accelerator_us": accelerator_us, "op_cycles": op_cycles}
