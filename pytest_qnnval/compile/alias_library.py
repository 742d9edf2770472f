"""A shared library without code, whose one symbol stands for an address in this process.

The converter takes a backend only as a file to load. This lets that file lead to functions written in Python, where
there is no C compiler. The loader leaves the value of an absolute symbol as it is, from glibc 2.28 on.
"""

import struct

_HEADER = struct.Struct("<4s5B7xHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_TAG = struct.Struct("<qQ")

_SHARED_OBJECT = 3
_MACHINES = {"x86_64": 62, "aarch64": 183}
_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_READ_WRITE = 6
_PAGE = 0x10000
_GLOBAL_FUNCTION, _ABSOLUTE = 0x12, 0xFFF1
_END, _HASH, _STRINGS, _SYMBOLS, _STRINGS_SIZE, _SYMBOL_SIZE = 0, 4, 5, 6, 10, 11


def alias_library(symbol: str, address: int, machine: str) -> bytes:
    """A 64-bit ELF file: header, three segments, symbols, their hash table, the dynamic section, and names."""
    names = b"\0" + symbol.encode() + b"\0"
    symbols = bytes(_SYMBOL.size) + _SYMBOL.pack(1, _GLOBAL_FUNCTION, 0, _ABSOLUTE, address, 0)
    hashes = struct.pack("<5I4x", 1, 2, 1, 0, 0)  # one bucket, which holds the second of two symbols
    symbols_at = _HEADER.size + 3 * _SEGMENT.size
    hashes_at = symbols_at + len(symbols)
    dynamic_at = hashes_at + len(hashes)
    names_at = dynamic_at + 6 * _TAG.size
    tags = {
        _HASH: hashes_at,
        _STRINGS: names_at,
        _SYMBOLS: symbols_at,
        _STRINGS_SIZE: len(names),
        _SYMBOL_SIZE: _SYMBOL.size,
        _END: 0,
    }
    dynamic = b"".join(_TAG.pack(tag, value) for tag, value in tags.items())
    size = names_at + len(names)
    segments = (
        _SEGMENT.pack(_LOAD, _READ_WRITE, 0, 0, 0, size, size, _PAGE)
        + _SEGMENT.pack(_DYNAMIC, _READ_WRITE, dynamic_at, dynamic_at, dynamic_at, len(dynamic), len(dynamic), 8)
        + _SEGMENT.pack(_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16)  # or the loader would make the stack executable
    )
    identity = (b"\x7fELF", 2, 1, 1, 0, 0)  # 64 bits, little-endian, version 1
    layout = (_HEADER.size, 0, 0, _HEADER.size, _SEGMENT.size, 3, 0, 0, 0)
    header = _HEADER.pack(*identity, _SHARED_OBJECT, _MACHINES[machine], 1, 0, *layout)
    return header + segments + symbols + hashes + dynamic + names
