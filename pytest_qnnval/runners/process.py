"""Running a runner's process to its end, and explaining it when it ends badly."""

import secrets
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import InfrastructureError, LaunchError, LinkError, QnnvalError
from ..host.child import describe_exit, error_lines
from ..host.files import write_atomically
from ..targets.deployment import Deployment, skel_name
from ..targets.diagnosis import diagnose
from ..targets.files import RemoteFile, listing_script, read_listing
from ..targets.guard import Exit
from ..targets.target import Target
from ..transports.shell import quote, words
from .protocol import Job

_SYSTEM_LOGS = {"logcat": "logcat -d -t 500", "slog2info": "slog2info | tail -n 500", "dmesg": "dmesg | tail -n 200"}
_CANNOT_START = (126, 127)
_FROM_OUTSIDE = "Something else on the device ended it"
# Signals that a faulty program does not bring on itself, with their cause and its fix.
_NOT_A_CRASH = {
    signal.SIGKILL: f"{_FROM_OUTSIDE}, most often the kernel for want of memory. Free some, or expose fewer layers",
    signal.SIGTERM: f"{_FROM_OUTSIDE}, such as a shutdown or a watchdog",
    signal.SIGINT: _FROM_OUTSIDE,
    signal.SIGHUP: _FROM_OUTSIDE,
    signal.SIGXCPU: "It reached the device's limit on processor time. Raise ulimit -t",
    signal.SIGXFSZ: "The disk takes no more of a file: it is full, or limits a file's size. Check it and ulimit -f",
}


@dataclass(frozen=True)
class Collected:
    """What a process that ended well left behind."""

    log: str
    contents: dict[str, bytes]
    """The files that were to be read. One that is absent or unreadable is left out."""
    listing: list[RemoteFile]


def with_libraries(deployment: Deployment, command: Sequence[object]) -> str:
    """A line of shell in which this command, and nothing else, has our search paths and the device's env."""
    return f"({deployment.exports}\nexec {words(command)})"


def run_process(
    job: Job, deployment: Deployment, command: Sequence[object], files: Mapping[str, str] | None = None
) -> str:
    """Run a command in the job's folder and return its log."""
    return run_and_collect(job, deployment, command, files).log


def run_and_collect(
    job: Job,
    deployment: Deployment,
    command: Sequence[object],
    files: Mapping[str, str] | None = None,
    *,
    then: Mapping[str, str] | None = None,
    read: Sequence[str] = (),
    listed: str | None = None,
) -> Collected:
    """Write `files`, run a command and collect its results, in one round trip. Paths start at the job's folder.

    If the command succeeds, the scripts in `then` run. Each is keyed by what it does, such as "read the profile", and
    must succeed. After that the files in `read` are read, and those under the folder `listed` are listed and hashed.
    """
    target, timeout, then = job.target, job.target.config.timeout + job.seconds, then or {}
    folder = f"{job.folder}/{listed}"
    follow_ups = [*(f"exec >&2\n{script}" for script in then.values()), *(f"cat <{quote(path)}" for path in read)]
    follow_ups += [listing_script(target.facts, folder)] if listed else []
    script = f"{deployment.exports}\nexec {words(command)}"
    ended = target.start(job.folder, script, files, "run", follow_ups).wait(timeout)
    if ended.status or ended.stopped or "Unknown Key" in ended.log or "SSR detected" in ended.log:
        target.confirm_lease()  # a runner that was ended because the lease went has not crashed
        raise _explain(target, ended, timeout, job.program.label, job.logs)
    for doing, reply in zip(then, ended.replies, strict=False):
        if reply.status:
            raise InfrastructureError(f"Could not {doing}: {reply.complaint}.")
    replies = zip(read, ended.replies[len(then) :], strict=False)
    return Collected(
        log=ended.log,
        contents={path: reply.stdout for path, reply in replies if not reply.status},
        listing=read_listing(target.shell, target.facts, folder, ended.replies[-1]) if listed else [],
    )


def _system_log(target: Target) -> tuple[str, str]:
    tool = next((tool for tool in _SYSTEM_LOGS if tool in target.facts.tools), None)
    if tool and target.config.transport != "local":
        with suppress(LinkError):
            return tool, target.shell.run(_SYSTEM_LOGS[tool]).text
    return "", ""


def _explain(target: Target, ended: Exit, timeout: float, what: str, logs: Path) -> QnnvalError:
    tool, system_log = _system_log(target)
    file = logs / f"run-{secrets.token_hex(3)}.log"
    write_atomically(file, (ended.log + (f"\n--- {tool} ---\n{system_log}" if tool else "")).encode())
    own = None if ended.stopped else diagnose(ended.log)
    # On Android the details go to logcat, but so do those of earlier runs: they may refine a cause, never move blame.
    refined = diagnose(ended.log, system_log) if own else None
    how = f"hung, and was ended after {timeout:g} s" if ended.stopped else describe_exit(ended.status)
    see_log = f"The log{f', with {tool},' if tool else ''} is {file}"
    if not ended.stopped and (sent := next((each for each in _NOT_A_CRASH if ended.status == 128 + each), None)):
        return InfrastructureError(
            f"Running {what} on {target.config.name!r} was ended by {sent.name}. {_NOT_A_CRASH[sent]}. {see_log}"
        )
    message = f"Running {what} on {target.config.name!r} {how}"
    if errors := error_lines(ended.log) or [line for line in ended.log.splitlines()[-1:] if ended.status < 128]:
        message += f" ({errors[0].strip()[:300]})"
    if refined:
        message += f": {refined.cause}. {refined.fix}".format(skel=skel_name(target.config))
    kind = own.error if own else InfrastructureError if ended.status in _CANNOT_START else LaunchError
    return kind(f"{message}. {see_log}")
