"""Running a program on a target so that it ends when we say so, when we vanish, or when the lease is lost."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass

from .. import interrupts
from ..transports.shell import Shell, quote

LOG_LIMIT = 200_000

# The program is a background job, so it is never a group leader and setsid does not fork.
_GUARD = r"""
trap '' HUP PIPE
exec 3<&0
true >"$L.$T.run$$"
$SETSID sh "$SCRIPT" </dev/null >"$SCRIPT.log" 2>&1 3<&- &
job=$!
end() { if [ -n "$SETSID" ]; then kill -9 -$job; else pkill -9 -P $job; fi; [ -n "$1" ] || kill -9 $job; }
(read -r line <&3; end) >/dev/null 2>&1 &
on_close=$!
(trap 'kill -9 $nap; exit' TERM
 while read -r owner rest <"$L" && [ "$owner" = "$T" ]; do sleep 1 & nap=$!; wait $nap; done
 end) </dev/null >/dev/null 2>&1 3<&- &
on_loss=$!
wait $job; status=$?
{ kill -9 $on_close; kill $on_loss; [ -z "$SETSID" ] || end children; } 2>/dev/null
rm -f "$L.$T.run$$"
"""


@dataclass(frozen=True)
class Exit:
    status: int
    log: str
    stopped: bool
    """It was still running when it was told to end."""


class Guarded:
    """The script at `path`, which should `exec` its program."""

    def __init__(self, shell: Shell, lease_variables: str, path: str, has_setsid: bool) -> None:
        self._shell = shell
        self._stop = threading.Event()
        script = (
            f"{lease_variables}SCRIPT={quote(path)} SETSID={'setsid' if has_setsid else ''}{_GUARD}"
            f'head -c {LOG_LIMIT} "$SCRIPT.log" 2>/dev/null || cat "$SCRIPT.log"\nexit $status'
        )
        self._command = shell.start(script, self._input())

    def _input(self) -> Iterator[bytes]:
        self._stop.wait()
        yield from ()

    def stop(self) -> None:
        self._stop.set()

    def wait(self, timeout: float) -> Exit:
        """A program that outlasts `timeout` is ended. If even that gets no answer, it is the link that hangs."""
        try:
            in_time = interrupts.wait(self._command.done, timeout)
        finally:
            self.stop()
        reply = self._command.wait(self._shell.quick_timeout)
        return Exit(reply.status, reply.text, not in_time)
