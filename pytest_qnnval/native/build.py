"""Compiling a DLC into a context binary."""

from __future__ import annotations

import ctypes
from contextlib import ExitStack
from ctypes import byref, c_uint64

from .compose import Composer
from .describe import describe_binary
from .library import Backend, NativeError, load_system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ESTIMATES = {
    2006: "cycles",
    2007: "cycles_lower",
    2008: "cycles_upper",
    2019: "us",
    2020: "us_lower",
    2021: "us_upper",
}
_HTP_ID = 2010
_TRAFFIC = {
    2011: "input_fill",
    2012: "intermediate_fill",
    2013: "intermediate_spill",
    2014: "inter_htp_fill",
    2015: "inter_htp_spill",
    2016: "output_spill",
}


def _estimate(events: list[tuple[int, int, str]]) -> dict[str, Any] | None:
    """The compiler's estimate for a graph, with each core's memory traffic, from the events of its profile."""
    figures: dict[str, Any] = {}
    cores: list[dict[str, int]] = []
    for kind, value, _ in events:
        if kind in _ESTIMATES:
            figures[_ESTIMATES[kind]] = value
        elif kind == _HTP_ID:
            cores.append({"core": value})
        elif kind in _TRAFFIC and cores:
            cores[-1][_TRAFFIC[kind]] = value
    if not figures and not cores:
        return None
    return {**figures, "traffic": cores}


def _serialize(backend: Backend, context: ctypes.c_void_p) -> Any:
    """A context's binary, as a C array."""
    size, written = c_uint64(), c_uint64()
    backend.call("contextGetBinarySize", context, byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    backend.call("contextGetBinary", context, buffer, size, byref(written))
    return (ctypes.c_char * written.value).from_buffer(buffer)


def build(request: dict[str, Any]) -> dict[str, Any]:
    """The worker's action that compiles DLCs into one context binary, writes that to "output" and describes it."""
    system = load_system(request["system"])
    with ExitStack() as stack:
        backend = Backend(stack, request["backend"], request["options"]["soc_model"])
        context = backend.new_context(request["options"].get("share_weights", False))
        composer = Composer(backend, request["options"], request["expose"])
        graphs = {}
        for graph in composer.compose(system, request["dlcs"], context):
            with ExitStack() as profiling:
                profile = backend.new_profile(profiling, "basic")
                backend.call("graphFinalize", graph.handle, profile, None)
                graphs[graph.name] = {"ops": graph.ops, "estimate": _estimate(backend.events(profile))}
        if not graphs:
            raise NativeError("the DLC holds no graph")
        binary = _serialize(backend, context)
        with open(request["output"], "wb") as file:
            file.write(binary)
        return {
            "info": describe_binary(system, binary),
            "graphs": graphs,
            "seconds": {**system.seconds, **backend.seconds},
        }


def identify(request: dict[str, Any]) -> dict[str, Any]:
    """The worker's action that gives a backend library's build id."""
    with ExitStack() as stack:
        return {"sdk_build": Backend(stack, request["backend"]).build_id()}
