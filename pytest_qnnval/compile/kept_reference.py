"""ONNX references that stay loaded from one step of a loop to the next."""

import json
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..host import child, interrupts
from .conversion import WORKER
from .onnx_functions import load_exposing

_MODULE = "pytest_qnnval.compile.onnx_steps"


class KeptReference:
    """Reads each model once, and keeps one worker with a session for it. Loading can take longer than many steps."""

    def __init__(self) -> None:
        self._graphs: dict[tuple[Path, frozenset[str]], Any] = {}
        self._worker: subprocess.Popen[bytes] | None = None

    def graph(self, path: Path, tensors: Collection[str]) -> Any:
        """The graph that `load_exposing` gives. It must not be changed."""
        key = (path, frozenset(tensors))
        if key not in self._graphs:
            self._graphs[key] = load_exposing(path, tensors).graph
        return self._graphs[key]

    def call(self, request: dict[str, Any], timeout: float) -> dict[str, Any]:
        """Answer a request for a reference, as `child.call` does, but from the kept worker while that lives."""
        with suppress(OSError, ValueError):
            return self._ask(request, timeout)
        # The kept worker ends when something is wrong. An ordinary one says what, and whether the host is at fault.
        self.close()
        return child.call(request, timeout, WORKER)

    def _ask(self, request: dict[str, Any], timeout: float) -> dict[str, Any]:
        """Send the worker a line and read its reply, starting it if need be. Raises `ValueError` if it has ended."""
        if self._worker is None:
            command = [sys.executable, "-P", "-m", _MODULE]
            self._worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
        requests, replies = self._worker.stdin, self._worker.stdout
        assert requests
        assert replies
        line = bytearray()

        def exchange() -> None:
            with suppress(OSError, ValueError):  # it has ended, and the line stays empty
                requests.write(json.dumps(request).encode() + b"\n")
                requests.flush()
                line.extend(replies.readline())

        if not interrupts.finishes(exchange, timeout):
            raise child.ChildTimeout(f"did not finish within {timeout:g} s", "")
        reply: dict[str, Any] = json.loads(line)
        return reply

    def close(self) -> None:
        """End the worker, if there is one. A later call starts another."""
        worker, self._worker = self._worker, None
        if worker:
            with suppress(OSError), worker:
                worker.kill()
