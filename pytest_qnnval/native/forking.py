"""Workers forked from a process that has already loaded a backend, which spares each a tenth of a second.

That process only loads the library and never calls it, so every worker still starts from a clean state.
"""

from __future__ import annotations

import atexit
import os
import subprocess
import sys
import threading
from pathlib import Path

_BOOTSTRAP = "import sys; sys.path.append(sys.argv[1]); from native.worker import fork_for_each; fork_for_each()"
_idle: dict[str, list[subprocess.Popen[bytes]]] = {}


def _end(parent: subprocess.Popen[bytes]) -> None:
    """A worker watches the same input, and ends when that closes."""
    with parent:
        parent.kill()


@atexit.register
def _end_idle() -> None:
    for parents in _idle.values():
        while parents:
            _end(parents.pop())


def run_forked(library: str, folder: Path, timeout: float, running: set[subprocess.Popen[bytes]]) -> int | None:
    """The status of a worker for the request in `folder`, where it leaves its log. None if it ran out of time."""
    try:
        while (parent := _idle.setdefault(library, []).pop()).poll() is not None:
            _end(parent)
    except IndexError:
        command = [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, str(Path(__file__).parent.parent), library]
        parent = subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd="/"
        )
    assert parent.stdin
    assert parent.stdout
    expired, answer = threading.Event(), b""

    def expire() -> None:
        expired.set()
        parent.kill()

    timer = threading.Timer(timeout, expire)
    timer.daemon = True
    running.add(parent)
    try:
        timer.start()
        parent.stdin.write(os.fsencode(folder).hex().encode() + b"\n")
        answer = next((line for line in parent.stdout if line.startswith(b"status ")), b"")
    except BrokenPipeError:
        pass  # it has died, and its status says how
    finally:
        timer.cancel()
        running.discard(parent)
        if answer:
            _idle[library].append(parent)
        else:
            _end(parent)
    return int(answer.split()[1]) if answer else None if expired.is_set() else parent.returncode
