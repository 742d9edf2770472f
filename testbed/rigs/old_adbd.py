"""An adbd as Android 5 had it, and many Linux images still do: it lists no features, and closes unknown services."""

import socket
import struct
import sys

HEADER = struct.Struct("<4s5I")


def packet(command, first, second, data=b""):
    return HEADER.pack(command, first, second, len(data), sum(data), ~int.from_bytes(command, "little") % 2**32) + data


listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    with listener.accept()[0] as connection, connection.makefile("rb") as reader:
        while header := reader.read(HEADER.size):
            command, stream, _, size, _, _ = HEADER.unpack(header)
            reader.read(size)
            if command == b"CNXN":
                connection.sendall(packet(b"CNXN", 0x01000000, 4096, b"device::ro.product.name=board;\0"))
            elif command == b"OPEN":
                connection.sendall(packet(b"CLSE", 0, stream))
