"""Workers forked from a process that has already loaded a backend, which spares each a tenth of a second.

That process only loads the library and never calls it, so every worker still starts from a clean state.
"""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from . import interrupts

_BOOTSTRAP = "import sys; sys.path.append(sys.argv[1]); from native.worker import fork_for_each; fork_for_each()"
_idle: dict[str, list[subprocess.Popen[bytes]]] = {}
"""The parents that are waiting for a request, by the library that they have loaded."""


def _end(parent: subprocess.Popen[bytes]) -> None:
    """End a parent. Its worker, if it has one, watches the same input and ends when that closes."""
    with parent:
        parent.kill()


@atexit.register
def _end_idle() -> None:
    for parents in _idle.values():
        while parents:
            _end(parents.pop())


def _take_parent(library: str) -> subprocess.Popen[bytes]:
    """An idle parent that has loaded the library and is still alive, or else a new one."""
    idle = _idle.setdefault(library, [])
    with suppress(IndexError):  # another thread may take the last one at any moment
        while True:
            parent = idle.pop()
            if parent.poll() is None:
                return parent
            _end(parent)
    command = [sys.executable, "-I", "-S", "-c", _BOOTSTRAP, str(Path(__file__).parent.parent), library]
    return subprocess.Popen(
        command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd="/"
    )


def run_forked(library: str, folder: Path, timeout: float) -> int | None:
    """Run a worker for the request in `folder`, where it leaves its log. Return its status, or None on a timeout."""
    parent = _take_parent(library)
    statuses: list[int] = []

    def exchange() -> None:
        assert parent.stdin
        assert parent.stdout
        with suppress(OSError, ValueError):  # it has died or been ended, and its own status says how
            parent.stdin.write(os.fsencode(folder).hex().encode() + b"\n")
            for line in parent.stdout:
                if line.startswith(b"status "):
                    statuses.append(int(line.split()[1]))
                    return
        parent.wait()

    try:
        in_time = interrupts.finishes(exchange, timeout)
    except BaseException:
        _end(parent)
        raise
    if statuses:
        _idle[library].append(parent)
        return statuses[0]
    _end(parent)
    return parent.returncode if in_time else None
