"""The child process that keeps references loaded. It answers a request a line, until its input ends or one fails."""

import json
import os
import sys

from .onnx_reference import LoadedReference


def main() -> None:
    """Answer each line of standard input with a line on standard output."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints is no reply
    loaded: dict[str, LoadedReference] = {}
    for line in sys.stdin:
        request = json.loads(line)
        key = json.dumps([request["model"], request["inputs"], request["outputs"]])
        if key not in loaded:
            loaded[key] = LoadedReference(request)
        print(json.dumps(loaded[key].run(request)), file=replies, flush=True)


if __name__ == "__main__":
    main()
