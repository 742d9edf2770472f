"""Starting a worker on this machine, so that a crash or hang in a vendor library is only ever an error."""

import json
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import InfrastructureError
from . import interrupts
from .command_log import CommandLog
from .faults import require_no_fault_in, require_not_killed, require_room
from .forking import run_forked

# Takes the folder or zip file that holds the `native` package, then the request and reply files.
BOOTSTRAP = "import sys; sys.path.append(sys.argv[1]); from native.worker import main; main()"
PACKAGE_PARENT = Path(__file__).parent.parent
_LOG = CommandLog("host")
_HARMLESS = ("LIBNATIVE:", "unexpected GraphHtpSettings option 66")


class ChildError(Exception):
    """A child that failed. `log` is what it printed, and `step` the QNN call that failed, or "load"."""

    def __init__(self, message: str, log: str, step: str | None = None) -> None:
        super().__init__(message)
        self.log = log
        self.step = step

    def with_log(self) -> str:
        """The message, with up to three other errors from the log."""
        lines = [line for line in error_lines(self.log) if str(self) not in line]
        return f"{self} (log: {'; '.join(lines[:3])})" if lines else str(self)


class ChildTimeout(ChildError):
    """A child that was ended at its deadline."""


def error_lines(log: str) -> list[str]:
    """The distinct errors in a vendor log, less those that good runs print too."""
    messages = []
    for line in log.splitlines():
        if "ERROR" in line or "<E>" in line or "Error:" in line:
            untagged = line.split("[ ERROR ]")[-1].replace("<E>", "")
            message = " ".join(untagged.split())[:300]
            if not any(noise in message for noise in _HARMLESS):
                messages.append(message)
    return list(dict.fromkeys(messages))


def describe_exit(status: int) -> str:
    """Words for a subprocess's negative status, or a shell's 128 + signal."""
    number = -status if status < 0 else status - 128
    if number in set(signal.Signals):
        return f"crashed with {signal.Signals(number).name}"
    return f"exited with status {status}"


def run_program(
    command: Sequence[str], timeout: float, cwd: Path, env: dict[str, str] | None = None
) -> tuple[int, str]:
    """Run a program on this host, and return its status and output. Raise `ChildTimeout` after `timeout` seconds.

    Its input stays open, so a worker can tell when this process is gone.
    """
    begun = _LOG.begin(shlex.join(map(str, command)))
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, cwd=cwd, env=env)
        except OSError as error:
            raise InfrastructureError(f"{command[0]} could not start on this host: {error.strerror}.") from None
        with process:
            try:
                in_time = interrupts.finishes(process.wait, timeout)  # wait(timeout) polls, and wakes up to 50 ms late
            finally:
                process.kill()
                _LOG.end(begun, f"status {process.wait()}")
        log.seek(0)
        text = log.read().decode("utf-8", "replace")
    ended = process.returncode if in_time else None
    status = _own_end(ended, timeout, text, program=Path(command[0]).name)
    return status, text


def _own_end(status: int | None, timeout: float, log: str, program: str) -> int:
    """Return the status of a child that ended by itself. Raise if its deadline (None), Ctrl-C or a kill ended it."""
    if status is None:
        raise ChildTimeout(f"did not finish within {timeout:g} s", log)
    if status == -signal.SIGINT:  # a terminal sends it to children too, and that must not be taken for a crash
        raise KeyboardInterrupt
    require_not_killed(status, program)
    return status


def require_sound_host(log: str, *folders: Path) -> None:
    """Raise `InfrastructureError` if this host may be why a child failed, so that the child is not blamed.

    That is so if its `log` tells of such a fault, or if there is no room in `folders` or for temporary files.
    """
    for folder in (*folders, Path(tempfile.gettempdir())):
        require_room(folder)
    require_no_fault_in(log)


def call(
    request: dict[str, Any], timeout: float, module: str | None = None, writes_in: Sequence[Path] = ()
) -> dict[str, Any]:
    """Have a child process answer a request, and return its reply with its output under "log".

    The child is the native worker, or else `module`, which may import installed packages. A failure raises
    `ChildError`, unless the host is at fault, as when a folder of `writes_in` is full.
    """
    try:
        with tempfile.TemporaryDirectory(prefix="qnnval-", ignore_cleanup_errors=True) as name:
            try:
                return _ask(request, timeout, module, Path(name))
            except ChildError as error:
                require_sound_host(f"{error}\n{error.log}", *writes_in)
                raise
    except OSError as error:
        raise InfrastructureError(f"Cannot run a worker in this host's temporary folder (TMPDIR): {error}.") from None


def _run_compiler(backend: str, timeout: float, folder: Path) -> tuple[int, str]:
    """Like `run_program`, for a worker that is forked from a process which has already loaded `backend`."""
    begun = _LOG.begin(f"compile with {backend}")
    ended = run_forked(backend, folder, timeout)
    _LOG.end(begun, "timed out" if ended is None else f"status {ended}")
    log_file = folder / "log"
    log = log_file.read_text(encoding="utf-8", errors="replace") if log_file.exists() else ""
    return _own_end(ended, timeout, log, program="The compiler"), log


def _ask(request: dict[str, Any], timeout: float, module: str | None, folder: Path) -> dict[str, Any]:
    """Write the request into `folder`, run a worker there, and read its reply."""
    (folder / "request").write_text(json.dumps({**request, "end_with_parent": True}), encoding="utf-8")
    if request.get("action") == "build" and sys.platform == "linux":
        status, log = _run_compiler(request["backend"], timeout, folder)
    else:
        python = ["-P", "-m", module] if module else ["-I", "-S", "-c", BOOTSTRAP, str(PACKAGE_PARENT)]
        status, log = run_program([sys.executable, *python, "request", "reply"], timeout, folder)
    try:
        reply: dict[str, Any] = json.loads((folder / "reply").read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        raise ChildError(describe_exit(status), log) from None
    if "error" in reply:
        raise ChildError(reply["error"], log, reply["step"])
    return {**reply, "log": log}
