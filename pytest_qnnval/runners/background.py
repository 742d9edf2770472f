"""A command that loads a device during a measurement, and the evidence that it really did."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import InfrastructureError
from ..targets.deployment import exports
from ..targets.guard import Exit, Guarded
from ..targets.lease import list_waiters, waiting_pids
from ..targets.processes import LIST_PROCESSES, cpu_seconds_of_family
from ..targets.target import Target
from ..transports.shell import quote

_LEAST_CPU = 0.01  # of one CPU
_MOST_IDLE = 0.25  # of the measurement
_STRETCH_SECONDS = 1.0  # CPU time is counted in hundredths of a second, so 1% shows only over this long
_PID_FILE = "load.pid"
_SEPARATOR = "processes:\n"
# What shells and loaders say of a program that did not start or that crashed, and what programs say as they give up.
_FAILURE = re.compile(
    r"(: |command |inaccessible or )not found\s*$|permission denied|no such file or directory|can(no|')t execute"
    r"|exec format error|not executable|error while loading shared libraries|cannot link executable|syntax error"
    r"|segmentation fault|illegal instruction|bus error|\baborted( \(core dumped\))?\s*$"
    r"|^traceback \(|(^|: )(error|fatal|usage):",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Usage:
    """The CPU time that a load's processes had used by some moment."""

    at_s: float
    cpu_s: float


def idle_share(usages: Sequence[Usage]) -> float:
    """The share of the time, from 0 to 1, in which the load used next to no CPU.

    It is judged stretch by stretch, since an average would hide a load that died midway.
    """
    total_s = usages[-1].at_s - usages[0].at_s
    shortest_s = min(_STRETCH_SECONDS, total_s * _MOST_IDLE)
    idle_s = 0.0
    start = usages[0]
    for end in usages[1:]:
        stretch_s = end.at_s - start.at_s
        if stretch_s < shortest_s and end is not usages[-1]:
            continue
        # The sum falls when an orphan ends and takes its time along. That one has worked.
        if 0 <= end.cpu_s - start.cpu_s < _LEAST_CPU * stretch_s:
            idle_s += stretch_s
        start = end
    return idle_s / total_s if total_s else 0.0


class BackgroundLoad:
    """One run of a background command. It is looked at between launches, where that cannot disturb a sample."""

    def __init__(self, target: Target, command: str) -> None:
        self._target = target
        self._command = command
        self.folder = target.new_folder()
        self._usages: list[Usage] = []
        self._was_seen = False

    def start(self) -> Guarded:
        """Start the command under guard, and return once it has begun."""
        target = self._target
        environment = exports(target.config, target.facts, folders=[])
        script = f"echo $$ >{_PID_FILE}\n{environment}\nexec sh -c {quote(self._command)}"
        running = target.start(self.folder, script)
        running.wait_for_start()
        return running

    def look(self) -> None:
        """Note how much CPU the load has used so far. Raise if it is waiting for the device that it should load."""
        target = self._target
        pid_file = f"{self.folder}/{_PID_FILE}"
        script = (
            f"read -r pid <{quote(pid_file)}; echo $pid\n"
            f"{list_waiters(target.facts.lease_folder)}\nprintf {quote(_SEPARATOR)}; {LIST_PROCESSES}"
        )
        said = target.retrying(lambda: target.shell.run(script, target.shell.timeout)).text
        pid, _, said = said.partition("\n")
        waiters, _, processes = said.partition(_SEPARATOR)
        family = cpu_seconds_of_family(processes, int(pid)) if pid.isdecimal() else {}
        if family:
            self._was_seen = True
        self._usages.append(Usage(time.monotonic(), sum(family.values())))
        if family.keys() & waiting_pids(waiters):
            raise InfrastructureError(
                f"The background command is no load: it waits for device {target.config.name!r}, which this test "
                "holds until the measurement is over. Give a command that takes no lease, such as the application "
                "itself or qnn-net-run in a loop, and not qnnval or pytest."
            )

    def judge(self, ended: Exit) -> list[str]:
        """Raise if the command ended before it was stopped. Otherwise give the reasons to doubt that it was a load."""
        if not ended.stopped:
            log = f" ({ended.log.strip()[-200:]})" if ended.log.strip() else ""
            raise InfrastructureError(
                f"The background command ended during the measurement, with status {ended.status}{log}. "
                "It must run until it is stopped: repeat it in a loop, or end it with wait if it starts jobs with &."
            )
        doubts = []
        failures = [line.strip() for line in ended.log.splitlines() if _FAILURE.search(line)]
        if failures:
            doubts.append(f"The background command may have failed. It logged: {failures[0][:200]}")
        if not self._was_seen:
            doubts.append(
                "Whether the background command did any work is unknown: the device does not show its CPU time."
            )
            return doubts
        idle = idle_share(self._usages)
        if idle >= _MOST_IDLE:
            doubts.append(
                f"The background command used under {_LEAST_CPU:.0%} of a CPU for {idle:.0%} of the measurement. "
                "Unless its work is on a GPU or NPU, or in another process, those timings were not under load."
            )
        return doubts
