"""A device's own log after a failed launch, and on Android the lines of it that this launch wrote."""

import re
from dataclasses import dataclass, field

from ..transports.shell import quote
from .target import Target

_PID_FILE = "runner.pid"
_OWN_LINES = "--- the runner's own lines ---"
_RECENT = {"logcat": "logcat -d -t 500", "slog2info": "slog2info | tail -n 500", "dmesg": "dmesg | tail -n 200"}
# A pid is used again in time, so logcat is asked only for what came after the file with the pid was written.
_LOGCAT_OF_LAUNCH = f"""
read -r pid <{_PID_FILE} && since=$(stat -c %Y {_PID_FILE}) || exit 0
printf '\\n%s\\npid %s\\n' {quote(_OWN_LINES)} $pid
logcat -d -v threadtime -T $since.000 --pid=$pid | tail -n 2000
"""
_LINE = re.compile(r"(?m)^[\d :.-]{1,40}? (?P<pid>\d+) +\d+ (?P<level>[WEF]) .*?: (?P<text>.*)$")
_FASTRPC_SOURCE = re.compile(r"(adsp|fast)rpc/")
_ERRNO = re.compile(r"\berrno\b.*")  # FastRPC prints whatever errno was left at, such as "Read-only file system"


@dataclass
class SystemLog:
    """The recent part of a device's log, as `tool` gave it. `tool` is empty if there is none to read."""

    tool: str = ""
    text: str = ""
    """All of it, for people. It has the lines of earlier runs and other processes, so nothing is concluded from it."""
    errors: list[str] = field(default_factory=list)
    """The errors that this launch reported there."""
    hints: list[str] = field(default_factory=list)
    """Its warnings, and FastRPC's errors. Good runs log some of those too."""


def noting_pid(target: Target) -> str:
    """What a script runs before it becomes the runner, so that the runner's lines can be found in logcat."""
    return f"echo $$ >{_PID_FILE}\n" if "logcat" in target.facts.tools else ""


def read_system_log(target: Target, folder: str) -> SystemLog:
    """Read logcat, slog2info or dmesg in one command. `folder` is that of the launch that failed."""
    tools = target.facts.tools
    if "logcat" in tools:
        script = f"{_RECENT['logcat']}\ncd {quote(folder)} || exit{_LOGCAT_OF_LAUNCH}"
        return parse_logcat(target.shell.run(script).text)
    if target.config.transport != "local":
        for tool, command in _RECENT.items():
            if tool in tools:
                return SystemLog(tool, target.shell.run(command).text)
    return SystemLog()


def parse_logcat(text: str) -> SystemLog:
    """Pick the runner's own errors and hints out of what the logcat script printed."""
    log = SystemLog("logcat", text)
    own = text.partition(f"\n{_OWN_LINES}\npid ")[2]
    pid = own.partition("\n")[0]
    for line in _LINE.finditer(own):
        if line["pid"] != pid:
            continue
        message = line["text"].strip()
        if _FASTRPC_SOURCE.search(message):
            log.hints.append(_ERRNO.sub("", message))
        elif line["level"] == "W":
            log.hints.append(message)
        else:
            log.errors.append(message)
    return log
