"""Running a runner's process to its end, and explaining it when it ends badly."""

import secrets
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..config.sdk import short_version
from ..errors import EmulatorLimit, InfrastructureError, LaunchError, LinkError, QnnvalError, UsageError
from ..host.child import describe_exit, error_lines
from ..host.files import write_atomically
from ..targets.deployment import Deployment, skel_name
from ..targets.diagnosis import diagnose
from ..targets.files import RemoteFile, listing_script, read_listing
from ..targets.guard import Exit, Guarded
from ..targets.noexec import explain_noexec
from ..targets.system_log import SystemLog, noting_pid, read_system_log
from ..transports.shell import quote, words
from .protocol import Job
from .step_count import StepCount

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


def start_process(
    job: Job,
    deployment: Deployment,
    command: Sequence[object],
    files: Mapping[str, str] | None,
    follow_ups: Sequence[str] = (),
    talks: bool = False,
) -> Guarded:
    script = f"{noting_pid(job.target)}{deployment.exports}\nexec {words(command)}"
    return job.target.start(job.folder, script, files, "run", follow_ups, talks)


def require_good_end(job: Job, ended: Exit, timeout: float) -> None:
    if ended.status or ended.stopped or "Unknown Key" in ended.log or "SSR detected" in ended.log:
        job.target.confirm_lease()  # a runner that was ended because the lease went has not crashed
        raise _explain(job, ended, timeout)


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
    has_advanced = None
    if listed and job.inputs and job.inputs[0].loop:  # one launch replays all steps, and may rightly take long
        has_advanced = StepCount(job, folder).has_advanced
    ended = start_process(job, deployment, command, files, follow_ups).wait(timeout, has_advanced)
    require_good_end(job, ended, timeout)
    for doing, reply in zip(then, ended.replies, strict=False):
        if reply.status:
            raise InfrastructureError(f"Could not {doing}: {reply.complaint}.")
    replies = zip(read, ended.replies[len(then) :], strict=False)
    return Collected(
        log=ended.log,
        contents={path: reply.stdout for path, reply in replies if not reply.status},
        listing=read_listing(target.shell, target.facts, folder, ended.replies[-1]) if listed else [],
    )


def _explain(job: Job, ended: Exit, timeout: float) -> QnnvalError:
    target = job.target
    running = f"Running {job.program.label} on {target.config.name!r}"
    system, noexec, lost_link = SystemLog(), None, None
    try:
        system = read_system_log(target, job.folder)
        noexec = explain_noexec(target, job.folder, ended.status, "\n".join([ended.log, *system.errors]))
    except LinkError as error:  # not raised, since a second launch could make a crash go away
        lost_link = error
    file = job.logs / f"run-{secrets.token_hex(3)}.log"
    write_atomically(file, (ended.log + (f"\n--- {system.tool} ---\n{system.text}" if system.tool else "")).encode())
    see_log = f"The log{f', with {system.tool},' if system.tool else ''} is {file}"
    if not ended.stopped and (sent := next((each for each in _NOT_A_CRASH if ended.status == 128 + each), None)):
        return InfrastructureError(f"{running} was ended by {sent.name}. {_NOT_A_CRASH[sent]}. {see_log}")

    how = f"hung, and was ended after {timeout:g} s" if ended.stopped else describe_exit(ended.status)
    message = f"{running} {how}{_first_error(ended, system)}"
    if noexec:
        return InfrastructureError(f"{message}: {noexec}. {see_log}")
    found = None if ended.stopped else diagnose("\n".join([ended.log, *system.errors]), "\n".join(system.hints))
    kind: type[QnnvalError] = InfrastructureError if ended.status in _CANNOT_START else LaunchError
    if found:
        kind = found.error
        if kind is EmulatorLimit and not target.facts.emulated:
            kind = UsageError  # on a board, the binary does not suit the device that it is meant for
        runtime = short_version(job.runtime.build_id) if job.runtime.build_id else "the board's own"
        message += f": {found.cause}. {found.fix}".format(skel=skel_name(target.config), runtime=runtime)
    if lost_link and kind is LaunchError and "logcat" in target.facts.tools:
        return InfrastructureError(f"{message}. Its cause is in logcat, which was not read: {lost_link}. {see_log}")
    return kind(f"{message}. {see_log}")


def _first_error(ended: Exit, system: SystemLog) -> str:
    """In brackets, or nothing. A program that crashed had no last words, so its last line is not one."""
    errors = error_lines(ended.log) or error_lines("\n".join(system.errors))
    if not errors and ended.status < 128:
        errors = ended.log.splitlines()[-1:]
    return f" ({errors[0].strip()[:300]})" if errors else ""
