"""ExecuTorch's .pte programs, in which each call to the QNN backend has a context binary of its own."""

import mmap
import re
import struct
from pathlib import Path

from ..errors import UsageError
from ..wording import some
from .container_layout import Layout, Span, layout_of, parsing
from .flat_tables import FlatTable

IDENTIFIER = re.compile(rb"ET\d\d")
_QNN = "QnnBackend"
_FILE_HEADER = struct.Struct("<8x4s12xQ")
"""The magic of the extended header, and the offset from which segments are counted."""
_BLOB_HEADER = struct.Struct("<I8xQ")
"""A magic, and the size of the binary."""
_CONTEXT_MAGIC = 0x5678ABCD
_BINARY_OFFSETS = (_BLOB_HEADER.size, 256)
"""Where the binary may start in its blob. Newer releases pad the header."""
_UNCOMPILED_START = struct.pack("<I", 0x1234ABCD)
_DLC_START = b"PK\3\4"
_MAX_ROOT_OFFSET = 64
_QNN_SPEC = "qnn_compile_spec"

_UNCOMPILED = (
    "holds a QNN graph that is compiled on the device, and no context binary. Export it with online_prepare=False."
)
_SEVERAL_SOCS = (
    "was exported for several SoCs: it holds a DLC with a cached binary for each, and those cannot be checked. "
    "Export it for one SoC: give generate_qnn_executorch_compiler_spec one soc_model and one backend_options, "
    "not lists."
)
_EITHER = (
    "holds a DLC and no context binary, so it was exported for several SoCs or to be compiled on the device. "
    "Export it for one SoC, with online_prepare=False."
)

# Field numbers in ExecuTorch's program.fbs.
_PROGRAM_PLANS, _PROGRAM_INLINE_DATA, _PROGRAM_SEGMENTS = 1, 3, 4
_PLAN_NAME, _PLAN_CHAINS, _PLAN_OPERATORS, _PLAN_DELEGATES = 0, 5, 6, 7
_DELEGATE_ID, _DELEGATE_PROCESSED, _DELEGATE_SPECS = 0, 1, 2
_SPEC_KEY, _SPEC_VALUE = 0, 1
_REFERENCE_IS_SEGMENT, _REFERENCE_INDEX = 0, 1
_SEGMENT_OFFSET, _SEGMENT_SIZE = 0, 1
_CHAIN_INSTRUCTIONS = 2
_INSTRUCTION_KIND, _INSTRUCTION_ARGUMENTS, _KERNEL_CALL = 0, 1, 1
_CALL_OPERATOR = _OPERATOR_NAME = _INLINE_DATA = 0
# Those in its qc_compiler_spec.fbs, and in the qc_binary_info.fbs of release 0.5.
_OPTIONS_ONLINE_PREPARE, _OPTIONS_TARGETS = 4, 13
_WRAPPER_DATA = 1


def _blob(data: mmap.mmap, program: FlatTable, reference: FlatTable) -> tuple[int, int]:
    """Where a delegate's data starts in the file, and its size. It is either inline or in a segment."""
    index = reference.number(_REFERENCE_INDEX, "Uint32")
    if not reference.number(_REFERENCE_IS_SEGMENT, "Int8"):
        return program.item(_PROGRAM_INLINE_DATA, index).extent(_INLINE_DATA)
    magic, base = _FILE_HEADER.unpack_from(data)
    if magic != b"eh00":
        raise ValueError("it has segments, and no header that says where")
    segment = program.item(_PROGRAM_SEGMENTS, index)
    return base + segment.number(_SEGMENT_OFFSET, "Uint64"), segment.number(_SEGMENT_SIZE, "Uint64")


def _is_flatbuffer(data: mmap.mmap, start: int, length: int) -> bool:
    """Whether a blob is a FlatBuffer.

    These have no identifier. They begin with the small offset of their root table, as no context binary does.
    """
    root_offset = int.from_bytes(data[start : start + 4], "little")
    return 4 <= root_offset < min(length, _MAX_ROOT_OFFSET)


def _unwrapped(data: mmap.mmap, start: int, length: int) -> tuple[int, int]:
    """Where the content of a blob starts, and its size.

    Up to release 0.4 the blob is the content. 0.5 wraps that in a FlatBuffer, and later ones put a header before it.
    """
    if _is_flatbuffer(data, start, length):
        inner, size = FlatTable(data, start).extent(_WRAPPER_DATA)
        if not size:  # no wrapper, but a graph that is not compiled
            return start, length
        if inner < start or inner + size > start + length:
            raise ValueError(f"a blob of {length:,} bytes is said to hold a context binary of {size:,}")
        return inner, size
    magic, size = _BLOB_HEADER.unpack_from(data, start)
    if magic != _CONTEXT_MAGIC:
        return start, length
    if length - size not in _BINARY_OFFSETS:
        raise ValueError(f"a blob of {length:,} bytes is said to hold a context binary of {size:,}")
    return start + length - size, size


def _why_a_dlc(data: mmap.mmap, delegate: FlatTable) -> str:
    """Say why a delegate holds a DLC: as a graph to compile, or as several SoCs' binaries. Its options tell which."""
    for spec in delegate.items(_DELEGATE_SPECS):
        start, size = spec.extent(_SPEC_VALUE)
        if spec.text(_SPEC_KEY) != _QNN_SPEC or not size:
            continue
        options = FlatTable(data, start)
        if options.has(_OPTIONS_TARGETS):
            return _SEVERAL_SOCS
        if options.number(_OPTIONS_ONLINE_PREPARE, "Uint8"):
            return _UNCOMPILED
    return _EITHER


def _binary(path: Path, data: mmap.mmap, program: FlatTable, delegate: FlatTable) -> Span:
    """Where a QNN delegate's context binary is. It is an error if the delegate holds something else."""
    blob_start, blob_size = _blob(data, program, delegate.table(_DELEGATE_PROCESSED))
    start, size = _unwrapped(data, blob_start, blob_size)
    head = data[start : start + 4]
    if head == _DLC_START:
        raise UsageError(f"{path} {_why_a_dlc(data, delegate)}")
    if head == _UNCOMPILED_START or _is_flatbuffer(data, start, size):
        raise UsageError(f"{path} {_UNCOMPILED}")
    return Span(path, start, size)


def _kernels(plan: FlatTable) -> list[str]:
    """The name of each op that a method calls outside all delegates."""
    names = [operator.text(_OPERATOR_NAME) for operator in plan.items(_PLAN_OPERATORS)]
    kernels = []
    for chain in plan.items(_PLAN_CHAINS):
        for instruction in chain.items(_CHAIN_INSTRUCTIONS):
            if instruction.number(_INSTRUCTION_KIND, "Uint8") == _KERNEL_CALL:
                call = instruction.table(_INSTRUCTION_ARGUMENTS)
                kernels.append(names[call.number(_CALL_OPERATOR, "Uint32")])
    return kernels


def executorch_layout(path: Path) -> Layout:
    """The contexts and other ops of a .pte file. Contexts are named METHOD_N, as ExecuTorch names its dumps of them."""
    contexts, kernels, backends = [], [], []
    with parsing(path, f"{path} is a truncated or damaged ExecuTorch program") as data:
        program = FlatTable(data)
        for plan in program.items(_PROGRAM_PLANS):
            kernels += _kernels(plan)
            for number, delegate in enumerate(plan.items(_PLAN_DELEGATES)):
                backend = delegate.text(_DELEGATE_ID)
                if backend != _QNN:
                    backends.append(backend)
                    continue
                contexts.append((f"{plan.text(_PLAN_NAME)}_{number}", _binary(path, data, program, delegate)))
    if not contexts:
        lowered = f"for {some(dict.fromkeys(backends))}" if backends else "with no backend"
        raise UsageError(f"{path} is an ExecuTorch program {lowered}, so it holds no QNN context binary.")
    return layout_of(path, contexts, [*kernels, *(f"{backend} partition" for backend in backends)])
