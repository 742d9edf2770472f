"""Running a program on a target so that it ends when we say so, when we vanish, or when the lease is lost."""

import posixpath
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import InfrastructureError, LinkError
from ..host import interrupts
from ..transports.shell import Shell, quote

LOG_LIMIT = 200_000

# The program is a background job, so it is never a group leader and setsid does not fork.
# The guard says why it ends the program before it does so. It says it on its output, which needs no room on the disk.
_GUARD = r"""
trap '' HUP PIPE
true >"$SCRIPT.log" || exit
exec 3<&0
true >"$L.$T.run$$"
$SETSID sh "$SCRIPT" </dev/null >"$SCRIPT.log" 2>&1 3<&- &
job=$!
end() { if [ -n "$SETSID" ]; then kill -9 -$job; else pkill -9 -P $job; fi; [ -n "$1" ] || kill -9 $job; }
(read -r line <&3; echo input-ended; end >/dev/null) 2>/dev/null &
on_close=$!
(trap 'kill -9 $nap; exit' TERM
 while read -r owner rest <"$L" && [ "$owner" = "$T" ]; do
   kill -0 $job || exit  # a shell that is only just starting can miss the TERM
   sleep 1 >/dev/null & nap=$!; wait $nap
 done
 echo lease-lost; end >/dev/null) </dev/null 2>/dev/null 3<&- &
on_loss=$!
wait $job; status=$?
{ kill -9 $on_close; kill $on_loss; [ -z "$SETSID" ] || end children; } 2>/dev/null
rm -f "$L.$T.run$$"
[ $status = 0 ] || { echo room >"$SCRIPT.room"; [ -s "$SCRIPT.room" ]; } 2>/dev/null || echo unwritable
echo log:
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
        self._folder = posixpath.dirname(path)
        self._was_given_up = False
        script = (
            f"{lease_variables}SCRIPT={quote(path)} SETSID={'setsid' if has_setsid else ''}{_GUARD}"
            f'head -c {LOG_LIMIT} "$SCRIPT.log" 2>/dev/null || cat "$SCRIPT.log"\nexit $status'
        )
        self._command = shell.start(script, self._input())

    def _input(self) -> Iterator[bytes]:
        self._stop.wait()
        yield from ()

    def stop(self) -> None:
        """End the program because the device is let go. Whoever waits for it gets a `LinkError`."""
        self._stop.set()

    def wait(self, timeout: float) -> Exit:
        """A program that outlasts `timeout` is ended. If even that gets no answer, it is the link that hangs.

        An end that the lab caused is raised, so that no caller can take it for the program's own crash.
        """
        try:
            interrupts.wait(self._command.done, timeout)
        finally:
            self._was_given_up |= not self._stop.is_set() and not self._command.done.is_set()
            self.stop()
        reply = self._command.wait(self._shell.quick_timeout)
        header, has_log, log = reply.text.partition("log:\n")
        if not has_log and reply.status < 128:
            raise InfrastructureError(f"Could not start the runner in {self._folder}: {reply.complaint}.")
        if not has_log:
            raise LinkError("the shell that guards the runner was killed")
        said = header.split() if reply.status else []
        if "lease-lost" in said:
            raise LinkError("the lease was lost, so the runner was ended")
        if "input-ended" in said:
            if not self._was_given_up:
                raise LinkError("the runner was ended, because its link to this host closed")
            return Exit(reply.status, log, stopped=True)
        if "unwritable" in said:
            raise InfrastructureError(
                f"The runner failed, and the device's work folder is full or read-only: nothing can be written in "
                f"{self._folder}. Free some space, or set another workdir."
            )
        return Exit(reply.status, log, stopped=False)
