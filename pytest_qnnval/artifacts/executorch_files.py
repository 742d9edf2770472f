"""ExecuTorch's .pte programs, in which each call to the QNN backend has a context binary behind a short header."""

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
"""Newer releases pad the header."""
_UNCOMPILED_STARTS = (struct.pack("<I", 0x1234ABCD), b"PK\3\4")

# Field numbers in ExecuTorch's program.fbs.
_PROGRAM_PLANS, _PROGRAM_INLINE_DATA, _PROGRAM_SEGMENTS = 1, 3, 4
_PLAN_NAME, _PLAN_CHAINS, _PLAN_OPERATORS, _PLAN_DELEGATES = 0, 5, 6, 7
_DELEGATE_ID, _DELEGATE_PROCESSED = 0, 1
_REFERENCE_IS_SEGMENT, _REFERENCE_INDEX = 0, 1
_SEGMENT_OFFSET, _SEGMENT_SIZE = 0, 1
_CHAIN_INSTRUCTIONS = 2
_INSTRUCTION_KIND, _INSTRUCTION_ARGUMENTS, _KERNEL_CALL = 0, 1, 1
_CALL_OPERATOR = _OPERATOR_NAME = _INLINE_DATA = 0


def _blob(data: mmap.mmap, program: FlatTable, reference: FlatTable) -> tuple[int, int]:
    index = reference.number(_REFERENCE_INDEX, "Uint32")
    if not reference.number(_REFERENCE_IS_SEGMENT, "Int8"):
        return program.item(_PROGRAM_INLINE_DATA, index).extent(_INLINE_DATA)
    magic, base = _FILE_HEADER.unpack_from(data)
    if magic != b"eh00":
        raise ValueError("it has segments, and no header that says where")
    segment = program.item(_PROGRAM_SEGMENTS, index)
    return base + segment.number(_SEGMENT_OFFSET, "Uint64"), segment.number(_SEGMENT_SIZE, "Uint64")


def _binary(path: Path, data: mmap.mmap, start: int, length: int) -> Span:
    if data[start : start + 4] in _UNCOMPILED_STARTS:
        raise UsageError(
            f"{path} holds a QNN graph that is compiled on the device, and no context binary. "
            "Export it with online_prepare=False."
        )
    magic, size = _BLOB_HEADER.unpack_from(data, start)
    if magic != _CONTEXT_MAGIC:
        return Span(path, start, length)
    if length - size not in _BINARY_OFFSETS:
        raise ValueError(f"a blob of {length:,} bytes is said to hold a context binary of {size:,}")
    return Span(path, start + length - size, size)


def _kernels(plan: FlatTable) -> list[str]:
    names = [operator.text(_OPERATOR_NAME) for operator in plan.items(_PLAN_OPERATORS)]
    return [
        names[instruction.table(_INSTRUCTION_ARGUMENTS).number(_CALL_OPERATOR, "Uint32")]
        for chain in plan.items(_PLAN_CHAINS)
        for instruction in chain.items(_CHAIN_INSTRUCTIONS)
        if instruction.number(_INSTRUCTION_KIND, "Uint8") == _KERNEL_CALL
    ]


def executorch_layout(path: Path) -> Layout:
    """Contexts are named METHOD_N, as ExecuTorch names them when it dumps them."""
    contexts, kernels, backends = [], [], []
    with parsing(path, f"{path} is a truncated or damaged ExecuTorch program") as data:
        program = FlatTable(data)
        for plan in program.items(_PROGRAM_PLANS):
            kernels += _kernels(plan)
            for number, delegate in enumerate(plan.items(_PLAN_DELEGATES)):
                if (backend := delegate.text(_DELEGATE_ID)) != _QNN:
                    backends.append(backend)
                    continue
                blob = _blob(data, program, delegate.table(_DELEGATE_PROCESSED))
                contexts.append((f"{plan.text(_PLAN_NAME)}_{number}", _binary(path, data, *blob)))
    if not contexts:
        lowered = f"for {some(dict.fromkeys(backends))}" if backends else "with no backend"
        raise UsageError(f"{path} is an ExecuTorch program {lowered}, so it holds no QNN context binary.")
    return layout_of(path, contexts, [*kernels, *(f"{backend} partition" for backend in backends)])
