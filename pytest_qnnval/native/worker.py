"""The child process: one request file in, one reply file out. Its standard streams belong to the vendor's log."""

from __future__ import annotations

import json
import os
import sys
import threading
from typing import Any, Callable

from .build import build, identify
from .describe import inspect
from .execute import execute, outline
from .library import NativeError

_ACTIONS = {action.__name__: action for action in (build, execute, identify, inspect, outline)}


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def serve(action: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    request_path, reply_path = sys.argv[-2:]
    with open(request_path, encoding="utf-8") as file:
        request = json.load(file)
    if request.get("end_with_parent"):
        threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        reply = action(request)
    except (NativeError, OSError) as error:
        print(f"[ ERROR ] {error}", file=sys.stderr, flush=True)
        reply = {"error": str(error), "status": getattr(error, "status", None)}
    with open(reply_path, "w", encoding="utf-8") as file:
        json.dump(reply, file)
    os._exit(1 if "error" in reply else 0)  # everything is freed; unloading the libraries only costs time


def main() -> None:
    serve(lambda request: _ACTIONS[request["action"]](request))
