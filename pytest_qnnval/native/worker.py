"""The child process: one request file in, one reply file out. Its standard streams belong to the vendor's log."""

from __future__ import annotations

import _thread
import ctypes
import json
import os
import sys
from contextlib import suppress

from .build import build, identify
from .describe import inspect
from .execute import execute, outline
from .library import NativeError
from .resident import stay_loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_ACTIONS = {action.__name__: action for action in (build, execute, identify, inspect, outline, stay_loaded)}


def _end_with_parent() -> None:
    """Exit once standard input closes, as it does however the parent ends."""
    os.read(0, 1)
    os._exit(1)


def serve(action: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Answer one request with `action`, and exit. The last two arguments name the request's and the reply's files."""
    request_path, reply_path = sys.argv[-2:]
    with open(request_path, encoding="utf-8") as file:
        request = json.load(file)
    if request.get("end_with_parent"):
        _thread.start_new_thread(_end_with_parent, ())
    try:
        reply = action(request)
    except (NativeError, OSError) as error:
        print(f"[ ERROR ] {error}", file=sys.stderr, flush=True)
        reply = {"error": str(error), "step": getattr(error, "step", None)}
    with open(reply_path, "w", encoding="utf-8") as file:
        json.dump(reply, file)
    os._exit(1 if "error" in reply else 0)  # everything is freed; unloading the libraries only costs time


def main() -> None:
    """Answer one request with the action that it names."""
    serve(lambda request: _ACTIONS[request["action"]](request))


def fork_for_each() -> None:
    """Load a library, then fork a worker for each folder that standard input names."""
    with suppress(OSError):  # the worker will meet the same error, and report it
        ctypes.CDLL(sys.argv[-1])
    for line in iter(sys.stdin.buffer.readline, b""):
        if not os.fork():
            os.chdir(bytes.fromhex(line.decode()))
            log = os.open("log", os.O_WRONLY | os.O_CREAT, 0o600)
            os.dup2(log, 1)
            os.dup2(log, 2)
            sys.argv += ["request", "reply"]
            main()
        _, ended = os.wait()
        status = -os.WTERMSIG(ended) if os.WIFSIGNALED(ended) else os.WEXITSTATUS(ended)  # as subprocess gives it
        print("\nstatus", status, flush=True)
