"""Run a command that cannot open vsock sockets. adbd listens on one, and a network namespace need not confine it."""

import ctypes
import os
import signal
import struct
import sys

SOCKET_CALL = {"x86_64": 41, "aarch64": 198}[os.uname().machine]
AF_VSOCK, EAFNOSUPPORT = 40, 97
LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER_MODE = 38, 22, 2
FILTER = [
    (LOAD, 0, 0, 0),
    (JUMP_IF_EQUAL, 0, 3, SOCKET_CALL),
    (LOAD, 0, 0, 16),
    (JUMP_IF_EQUAL, 0, 1, AF_VSOCK),
    (RETURN, 0, 0, 0x50000 | EAFNOSUPPORT),
    (RETURN, 0, 0, 0x7FFF0000),
]

code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in FILTER))
program = struct.pack("HP", len(FILTER), ctypes.addressof(code))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
if prctl(NO_NEW_PRIVILEGES, word(1), word(0), word(0), word(0)) or prctl(SET_SECCOMP, word(FILTER_MODE), program):
    sys.exit("cannot install the seccomp filter")
for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored_by_python, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
