"""What a context binary says about itself, as plain data."""

from __future__ import annotations

import ctypes
import mmap
from contextlib import ExitStack
from ctypes import POINTER, byref, c_uint64, c_void_p

from . import abi
from .library import Library, NativeError, decode, load_system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_KINDS = {0: "int", 1: "uint", 2: "float", 3: "sfixed", 4: "ufixed", 5: "bool"}
_BFLOAT_16 = 0x0226


def map_file(path: str) -> Any:
    """A file's bytes as a C array, without reading a gigabyte into memory."""
    with open(path, "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return (ctypes.c_char * len(mapped)).from_buffer(mapped)


def data_type(code: int) -> tuple[str, int]:
    """The name and the bits of a QNN data type.

    The high byte of a code is its kind, and the low byte spells the bits in hex digits.
    """
    if code == _BFLOAT_16:
        return "bfloat16", 16
    kind = _KINDS.get(code >> 8)
    bits = f"{code & 0xFF:x}"
    if kind is None or bits not in ("2", "4", "8", "16", "32", "64"):
        raise NativeError(f"a tensor has the data type {code:#06x}, whose size is not known")
    return kind + bits, int(bits)


def describe_quantization(quantization: abi.Quantization) -> dict[str, Any] | None:
    """A tensor's scales and offsets, with its axis and bits where it has them. None if it is not quantized."""
    if quantization.definition != abi.DEFINED or quantization.encoding == abi.UNDEFINED:
        return None
    address = ctypes.addressof(quantization.parameters)
    found: Any
    if quantization.encoding == abi.PER_TENSOR:
        found = abi.ScaleOffset.from_address(address)
        return {"scales": [found.scale], "offsets": [found.offset]}
    if quantization.encoding == abi.PER_AXIS:
        found = abi.PerAxis.from_address(address)
        pairs = found.pairs[: found.count]
        scales = [pair.scale for pair in pairs]
        offsets = [pair.offset for pair in pairs]
        return {"scales": scales, "offsets": offsets, "axis": found.axis}
    if quantization.encoding == abi.PER_TENSOR_BITS:
        found = abi.WithBitWidth.from_address(address)
        return {"scales": [found.scale], "offsets": [found.offset], "bits": found.bits}
    if quantization.encoding == abi.PER_AXIS_BITS:
        found = abi.PerAxisWithBitWidth.from_address(address)
        offsets = found.offsets[: found.count] if found.offsets else [0] * found.count
        return {"scales": found.scales[: found.count], "offsets": offsets, "axis": found.axis, "bits": found.bits}
    raise NativeError(f"a tensor has the quantization encoding {quantization.encoding}, which cannot be compared")


def describe_tensor(tensor: abi.Tensor) -> dict[str, Any]:
    """A tensor's name, id, type, shape and quantization, as plain data."""
    dtype, _ = data_type(tensor.data_type)
    return {
        "name": decode(tensor.name),
        "id": tensor.id,
        "dtype": dtype,
        "shape": tensor.dimensions[: tensor.rank] if tensor.rank else [],
        "quantization": describe_quantization(tensor.quantization) if "fixed" in dtype else None,
    }


def read_info(stack: ExitStack, system: Library, binary: Any) -> Any:
    """The binary's info structure, valid until `stack` closes."""
    handle = system.create(stack, "systemContextCreate", "systemContextFree")
    info, size = c_void_p(), c_uint64()
    system.call("systemContextGetBinaryInfo", handle, binary, c_uint64(len(binary)), byref(info), byref(size))
    version = ctypes.cast(info, POINTER(ctypes.c_uint32))[0]
    if version not in (1, 2, 3):
        raise NativeError(f"its description has version {version}, and only versions 1 to 3 are understood")
    return ctypes.cast(info, POINTER(abi.BinaryInfoV3 if version == 3 else abi.BinaryInfoV1))[0]


def _describe_sizes(blob: abi.HtpGraphBlob, blob_size: int) -> dict[str, int]:
    """The sizes that a graph states. An older binary states only that of its spill-fill buffer."""
    described = {"spill_fill_bytes": blob.spill_fill}
    if blob_size < ctypes.sizeof(blob) + ctypes.sizeof(abi.HtpGraphSizes):
        return described
    sizes = abi.HtpGraphSizes.from_address(ctypes.addressof(blob) + ctypes.sizeof(blob))
    if sizes.version == 2:
        described.update(
            io_bytes=sizes.io,
            op_data_bytes=sizes.op_data,
            weights_bytes=sizes.weights,
            shared_weights_bytes=sizes.shared_weights,
        )
    return described


def _describe_graph(graph: abi.GraphInfo, is_htp: bool) -> dict[str, Any]:
    described: dict[str, Any] = {
        "name": decode(graph.name),
        "inputs": [describe_tensor(tensor) for tensor in graph.inputs[: graph.input_count]],
        "outputs": [describe_tensor(tensor) for tensor in graph.outputs[: graph.output_count]],
    }
    if is_htp and graph.version >= 3 and graph.blob:
        blob = graph.blob[0]
        # Some releases state VTCM in megabytes and others in bytes.
        vtcm_mb = blob.vtcm >> 20 if blob.vtcm >= 1 << 20 else blob.vtcm
        described.update(o=blob.o or None, vtcm_mb=vtcm_mb or None, hvx_threads=blob.hvx_threads or None)
        described.update(_describe_sizes(blob, graph.blob_size))
    return described


def describe_binary(system: Library, binary: Any) -> dict[str, Any]:
    """A context binary's backend, SDK build and graphs, and where it states them its SoC and arch."""
    with ExitStack() as stack:
        info = read_info(stack, system, binary)
        is_htp = info.backend == abi.HTP_BACKEND
        described = {
            "backend": info.backend,
            "sdk_build": decode(info.build_id) or None,
            "graphs": [_describe_graph(graph, is_htp) for graph in info.graphs[: info.graph_count]],
        }
        if info.version == 3:
            described["soc_model"] = info.soc_model or None
            arch = info.metadata[1] if is_htp and info.metadata else 0
            described["arch"] = arch or None
        return described


def inspect(request: dict[str, Any]) -> dict[str, Any]:
    """The worker's action that describes the context binary in a file."""
    return describe_binary(load_system(request["system"]), map_file(request["binary"]))
