"""What both stand-in tools share: their log lines, and model libraries.

A model library here is JSON: the path of a DLC, the name of its graph and, optionally, new names for its tensors,
in the order of its outputs.
"""

import json
import os
import sys
import traceback
from pathlib import Path


def log_error(text):
    print(f"    47.6ms [ ERROR ] {text}", flush=True)


def fail(cause, stage, status):
    log_error(cause)
    print(stage, file=sys.stderr)
    sys.exit(status)


def read_libraries(paths):
    return [json.loads(Path(path).read_text()) for path in paths.split(",")]


def backend_files(backend):
    return {"backend": backend, "system": os.path.join(os.path.dirname(backend), "libQnnSystem.so")}


def apart(function, request):
    """Call a function in a process of its own, because one process cannot create the backend for two SoCs."""
    read, write = os.pipe()
    if not os.fork():
        try:
            with os.fdopen(write, "w") as pipe:
                json.dump(function(request), pipe)
        except Exception:
            traceback.print_exc()
        os._exit(0)
    os.close(write)
    with os.fdopen(read) as pipe:
        return json.load(pipe)
