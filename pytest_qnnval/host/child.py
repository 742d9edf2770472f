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
        lines = [line for line in error_lines(self.log) if str(self) not in line]
        return f"{self} (log: {'; '.join(lines[:3])})" if lines else str(self)


class ChildTimeout(ChildError):
    """A child that was ended at its deadline."""


def error_lines(log: str) -> list[str]:
    """The distinct errors in a vendor log, less those that good runs print too."""
    lines = (line for line in log.splitlines() if "ERROR" in line or "<E>" in line or "Error:" in line)
    messages = (" ".join(line.split("[ ERROR ]")[-1].replace("<E>", "").split())[:300] for line in lines)
    return list(dict.fromkeys(text for text in messages if not any(noise in text for noise in _HARMLESS)))


def describe_exit(status: int) -> str:
    """Words for a subprocess's negative status, or a shell's 128 + signal."""
    number = -status if status < 0 else status - 128
    if number in set(signal.Signals):
        return f"crashed with {signal.Signals(number).name}"
    return f"exited with status {status}"


def run_program(
    command: Sequence[str], timeout: float, cwd: Path, env: dict[str, str] | None = None
) -> tuple[int, str]:
    """Status and output of a program. Its input stays open, so a worker can tell when this process is gone."""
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
    return _own_end(process.returncode if in_time else None, timeout, text, Path(command[0]).name), text


def _own_end(status: int | None, timeout: float, log: str, program: str) -> int:
    """The status of a child that ended by itself, and not by its deadline (None), by Ctrl-C or by a kill."""
    if status is None:
        raise ChildTimeout(f"did not finish within {timeout:g} s", log)
    if status == -signal.SIGINT:  # a terminal sends it to children too, and that must not be taken for a crash
        raise KeyboardInterrupt
    require_not_killed(status, program)
    return status


def require_sound_host(log: str, *folders: Path) -> None:
    """For a child that failed: it is not to blame if the host could not take its log, or its files in `folders`."""
    for folder in (*folders, Path(tempfile.gettempdir())):
        require_room(folder)
    require_no_fault_in(log)


def call(
    request: dict[str, Any], timeout: float, module: str | None = None, writes_in: Sequence[Path] = ()
) -> dict[str, Any]:
    """Have the native worker answer a request; or `module`, which may import installed packages."""
    try:
        with tempfile.TemporaryDirectory(prefix="qnnval-", ignore_cleanup_errors=True) as name:
            try:
                return _ask(request, timeout, module, Path(name))
            except ChildError as error:
                require_sound_host(f"{error}\n{error.log}", *writes_in)
                raise
    except OSError as error:
        raise InfrastructureError(f"Cannot run a worker in this host's temporary folder (TMPDIR): {error}.") from None


def _ask(request: dict[str, Any], timeout: float, module: str | None, folder: Path) -> dict[str, Any]:
    python = ["-P", "-m", module] if module else ["-I", "-S", "-c", BOOTSTRAP, str(PACKAGE_PARENT)]
    (folder / "request").write_text(json.dumps({**request, "end_with_parent": True}), encoding="utf-8")
    if request.get("action") == "build" and sys.platform == "linux":
        begun = _LOG.begin(f"compile with {request['backend']}")
        ended = run_forked(request["backend"], folder, timeout)
        _LOG.end(begun, f"status {ended}" if ended is not None else "timed out")
        log = (folder / "log").read_text(encoding="utf-8", errors="replace") if (folder / "log").exists() else ""
        status = _own_end(ended, timeout, log, "The compiler")
    else:
        status, log = run_program([sys.executable, *python, "request", "reply"], timeout, folder)
    try:
        reply: dict[str, Any] = json.loads((folder / "reply").read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        raise ChildError(describe_exit(status), log) from None
    if "error" in reply:
        raise ChildError(reply["error"], log, reply["step"])
    return {**reply, "log": log}
