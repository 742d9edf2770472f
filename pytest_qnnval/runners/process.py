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
from ..targets.diagnosis import Diagnosis, diagnose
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
    """Start a command under guard in the job's folder, with the deployment's search paths.

    `files`, `follow_ups` and `talks` are as for `Target.start`.
    """
    script = f"{noting_pid(job.target)}{deployment.exports}\nexec {words(command)}"
    return job.target.start(job.folder, script, files, "run", follow_ups, talks)


def require_good_end(job: Job, ended: Exit, timeout: float) -> None:
    """Raise an error that explains it, if a process failed, hung for `timeout` seconds or logged a fatal line."""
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
    target = job.target
    timeout = target.config.timeout + job.seconds
    then = then or {}
    folder = f"{job.folder}/{listed}"
    follow_ups = [f"exec >&2\n{script}" for script in then.values()]
    follow_ups += [f"cat <{quote(path)}" for path in read]
    if listed:
        follow_ups.append(listing_script(target.facts, folder))
    has_advanced = None
    if listed and job.inputs and job.inputs[0].loop:  # one launch replays all steps, and may rightly take long
        has_advanced = StepCount(job, folder).has_advanced
    ended = start_process(job, deployment, command, files, follow_ups).wait(timeout, has_advanced)
    require_good_end(job, ended, timeout)

    # The replies are in the order of the follow-ups: the scripts, the files that were read, and the listing.
    for doing, reply in zip(then, ended.replies, strict=False):
        if reply.status:
            raise InfrastructureError(f"Could not {doing}: {reply.complaint}.")
    contents = {}
    for path, reply in zip(read, ended.replies[len(then) :], strict=False):
        if not reply.status:
            contents[path] = reply.stdout
    listing = read_listing(target.shell, target.facts, folder, ended.replies[-1]) if listed else []
    return Collected(ended.log, contents, listing)


def _explain(job: Job, ended: Exit, timeout: float) -> QnnvalError:
    """The error for a process that ended badly. Only a `LaunchError` can come to count against the binary."""
    target = job.target
    running = f"Running {job.program.label} on {target.config.name!r}"
    system = SystemLog()
    noexec = lost_link = None
    try:
        system = read_system_log(target, job.folder)
        noexec = explain_noexec(target, job.folder, ended.status, _own_lines(ended, system))
    except LinkError as error:  # not raised, since a second launch could make a crash go away
        lost_link = error
    see_log = _save_log(job, ended, system)
    sent = _signal_from_outside(ended)
    if sent:
        return InfrastructureError(f"{running} was ended by {sent.name}. {_NOT_A_CRASH[sent]}. {see_log}")

    how = f"hung, and was ended after {timeout:g} s" if ended.stopped else describe_exit(ended.status)
    message = f"{running} {how}{_first_error(ended, system)}"
    if noexec:
        return InfrastructureError(f"{message}: {noexec}. {see_log}")
    found = None if ended.stopped else diagnose(_own_lines(ended, system), "\n".join(system.hints))
    if found:
        runtime = short_version(job.runtime.build_id) if job.runtime.build_id else "the board's own"
        message += f": {found.cause}. {found.fix}".format(skel=skel_name(target.config), runtime=runtime)
    kind = _kind_of_error(job, ended, found)
    if lost_link and kind is LaunchError and "logcat" in target.facts.tools:
        return InfrastructureError(f"{message}. Its cause is in logcat, which was not read: {lost_link}. {see_log}")
    return kind(f"{message}. {see_log}")


def _own_lines(ended: Exit, system: SystemLog) -> str:
    """The process's log, followed by the errors that it reported to the system's log."""
    return "\n".join([ended.log, *system.errors])


def _save_log(job: Job, ended: Exit, system: SystemLog) -> str:
    """Write the process's log and the system's into a file on the host, and return the sentence that names it."""
    file = job.logs / f"run-{secrets.token_hex(3)}.log"
    if not system.tool:
        write_atomically(file, ended.log.encode())
        return f"The log is {file}"
    write_atomically(file, f"{ended.log}\n--- {system.tool} ---\n{system.text}".encode())
    return f"The log, with {system.tool}, is {file}"


def _signal_from_outside(ended: Exit) -> signal.Signals | None:
    """The signal that ended a process, unless we sent it or it stands for a crash."""
    if ended.stopped:
        return None
    for sent in _NOT_A_CRASH:
        if ended.status == 128 + sent:
            return sent
    return None


def _kind_of_error(job: Job, ended: Exit, found: Diagnosis | None) -> type[QnnvalError]:
    if not found:
        return InfrastructureError if ended.status in _CANNOT_START else LaunchError
    if found.error is EmulatorLimit and not job.target.facts.emulated:
        return UsageError  # on a board, the binary does not suit the device that it is meant for
    return found.error


def _first_error(ended: Exit, system: SystemLog) -> str:
    """The first error that was logged, or else the log's last line, in brackets. It is empty if there is none.

    The last line of a program that a signal ended says nothing of why, so it is not used.
    """
    errors = error_lines(ended.log) or error_lines("\n".join(system.errors))
    if not errors and ended.status < 128:
        errors = ended.log.splitlines()[-1:]
    return f" ({errors[0].strip()[:300]})" if errors else ""
