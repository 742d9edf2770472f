"""The processes that a command has started on a target, and the CPU time that they have used."""

import re
from dataclasses import dataclass

LIST_PROCESSES = "cat /proc/[0-9]*/stat 2>/dev/null"
_TICKS_PER_SECOND = 100  # whatever the kernel's own rate is, Linux and Android report in these
# The name in brackets may itself hold brackets and spaces.
_STAT = re.compile(
    r"^(?P<pid>\d+) \(.*\) \S (?P<parent>\d+) \S+ (?P<session>\S+)(?: \S+){7}(?P<ticks>(?: \d+){4}) ", re.MULTILINE
)


@dataclass(frozen=True)
class _Process:
    """One process in a target's /proc."""

    pid: int
    parent: int
    session: int
    cpu_s: float
    """Its own time, and that of the children that it has waited for."""


def _parse(listing: str) -> list[_Process]:
    processes = []
    for found in _STAT.finditer(listing):
        cpu_s = sum(map(int, found["ticks"].split())) / _TICKS_PER_SECOND
        processes.append(_Process(int(found["pid"]), int(found["parent"]), int(found["session"]), cpu_s))
    return processes


def cpu_seconds_of_family(listing: str, root: int) -> dict[int, float]:
    """CPU time by pid for `root`, the orphans in its session, and all that descend from those.

    `listing` is the output of `LIST_PROCESSES`. The result is empty where there is no Linux /proc.
    """
    processes = _parse(listing)
    family: dict[int, float] = {}
    # The shell that the guard starts it from leads its session. Any other session also holds strangers.
    leaders = {root}
    for process in processes:
        if process.pid == root and process.session == process.parent:
            leaders.add(process.session)
    generation = [process for process in processes if process.pid == root or process.session in leaders]
    while generation:
        family.update({process.pid: process.cpu_s for process in generation})
        generation = [process for process in processes if process.parent in family and process.pid not in family]
    return family
