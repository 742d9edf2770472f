"""Forwarding connections. Inside the rig it offers each daemon on a Unix socket; outside, it is a cable to cut."""

import contextlib
import itertools
import queue
import socket
import sys
import threading
import time

PORTS = {"adbd": 15037, "openssh": 2222, "dropbear": 2223, "legacy": 2224, "qnx": 2225, "strict": 2226}


def received(source):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            yield data


def delayed(source, seconds):
    """What a socket receives, each piece that much later. Reading goes on meanwhile, so the bandwidth stays."""
    under_way = queue.SimpleQueue()

    def read():
        for data in itertools.chain(received(source), [b""]):
            under_way.put((time.monotonic() + seconds, data))

    threading.Thread(target=read, daemon=True).start()
    while True:
        due, data = under_way.get()
        time.sleep(max(0, due - time.monotonic()))
        if not data:
            return
        yield data


class Relay:
    def __init__(self, listener, connect):
        self.listener, self._connect = listener, connect
        self.carried = {"up": 0, "down": 0}
        self.connections = 0
        self.is_plugged = True
        self.round_trip = 0
        """Seconds that are added to each round trip of the connections made from now on."""
        self._cut_at = {}
        self._sockets = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def cut_after(self, direction, size):
        self._cut_at[direction] = self.carried[direction] + size

    def unplug(self):
        self.is_plugged = False
        self.cut()

    def close(self):
        self.unplug()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near):
        with near, contextlib.suppress(OSError), self._connect() as far:
            if self.is_plugged:
                self._sockets |= {near, far}
                for end in (near, far):
                    if end.family == socket.AF_INET:
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                down = threading.Thread(target=self._pump, args=(far, near, "down"), daemon=True)
                down.start()
                self._pump(near, far, "up")
                down.join()
                self._sockets -= {near, far}

    def _pump(self, source, sink, direction):
        with contextlib.suppress(OSError):
            for data in delayed(source, self.round_trip / 2) if self.round_trip else received(source):
                self.carried[direction] += len(data)
                if self.carried[direction] > self._cut_at.get(direction, float("inf")):
                    del self._cut_at[direction]
                    self.cut()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    for name, port in PORTS.items():
        listener = socket.create_server(f"{sys.argv[1]}/{name}.socket", family=socket.AF_UNIX)
        Relay(listener, lambda port=port: socket.create_connection(("127.0.0.1", port)))
    print("ready", flush=True)
    sys.stdin.read()
