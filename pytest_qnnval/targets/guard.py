"""Running a program on a target so that it ends when we say so, when we vanish, or when the lease is lost.

The command is a pipeline. `_START` runs the program, and tells `_GUARD` its pid and in the end its status. The guard
kills it if the host closes the command's input, or if the lease file L no longer holds our token T. `_LOG` then prints
the program's log. SCRIPT is the path of the program's script, and a follow-up is a script that runs after a success.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ..errors import InfrastructureError, LinkError
from ..host import interrupts
from ..transports.shell import Reply, Shell, quote
from .dialogue import Dialogue

LOG_LIMIT = 200_000
_SECONDS_BETWEEN_LOOKS = 10.0

# Android 11's setsid always forks, and not every setsid has -w. So the program's parent is a shell of ours that leads
# the new session, and tells the guard the status through a pipe. It outlives a program's `kill 0`. Each of the two says
# its pid before it does anything else, so that nothing runs which the guard cannot end.
_PARENT = """echo $$; trap '' TERM; (trap - TERM; exec sh -c "$1" "$0") & wait $!; echo $?"""
_CHILD = 'echo job $$; exec >"$0.log" 2>&1; . "$0"'
_START = rf"""
trap '' HUP PIPE
true >"$SCRIPT.log" || exit
exec 3<&0 4>&1
true >"$L.$T.run$$"
$SETSID sh -c {quote(_PARENT)} "$SCRIPT" {quote(_CHILD)}"""
# A program that talks with the host gets the command's own streams as 5 and 6. It has to end when its input does.
_SILENT, _TALKING = " </dev/null 3<&- 4>&-", " </dev/null 5<&3 6>&4 3<&- 4>&-"
# The guard says why it ends the program before it does so. It says it on its output, which needs no room on the disk.
# The group is ended last, once the parent has seen the program go. (toybox's pkill would take a -9 for a pattern.)
_GUARD = r"""
read -r group && read -r word job && [ "$word" = job ] || { rm -f "$L.$T.run$$"; exit 1; }
echo begun
end() { [ -n "$SETSID" ] || kill -9 $(pgrep -P $job); kill -9 $job; }
end_group() { [ -z "$SETSID" ] || kill -9 -$group; }
([ -z "$TALKS" ] || exit; read -r line <&3; echo input-ended; exec >/dev/null; end
 while kill -0 $job; do sleep 1; done; end_group) 2>/dev/null &  # in case the guard itself was killed
on_close=$!
(trap 'kill -9 $nap; exit' TERM
 while read -r owner rest <"$L" && [ "$owner" = "$T" ]; do
   kill -0 $job || exit  # a shell that is only just starting can miss the TERM
   sleep 1 >/dev/null & nap=$!; wait $nap
 done
 echo lease-lost; end >/dev/null) </dev/null 2>/dev/null 3<&- &
on_loss=$!
read -r status || { echo parent-lost; status=137; end 2>/dev/null; }
{ [ -n "$TALKS" ] || kill -9 $on_close; kill $on_loss; end_group; } 2>/dev/null
rm -f "$L.$T.run$$"
[ $status = 0 ] || { echo room >"$SCRIPT.room"; [ -s "$SCRIPT.room" ]; } 2>/dev/null || echo unwritable
[ $status = 0 ] || [ -d "${SCRIPT%/*}" ] || echo folder-gone
echo log:
"""
# mksh counts in 32 bits, so a size of ten digits is not compared.
_LOG = rf"""
set -- $(wc -c <"$SCRIPT.log") 0
if [ ${{#1}} -gt 9 ] || [ $1 -gt {LOG_LIMIT} ] && head -c {LOG_LIMIT // 2} "$SCRIPT.log" 2>/dev/null; then
  printf '\n[the middle of this log of %s bytes is left out]\n' $1; tail -c {LOG_LIMIT // 2} "$SCRIPT.log"
else cat "$SCRIPT.log"; fi
[ $status = 0 ] || exit $status
"""


@dataclass(frozen=True)
class Exit:
    """How a guarded program ended. `status` is the shell's, so 128 + N stands for the signal N."""

    status: int
    log: str
    stopped: bool
    """It was still running when it was told to end."""
    replies: Sequence[Reply] = ()
    """One for each follow-up, if the program exited with 0."""


class Guarded:
    """One command that runs `setup`, then the script `name` in `folder`, and then its follow-ups in that folder.

    The script should `exec` its program. What it exports reaches neither the guard nor the follow-ups.
    """

    def __init__(
        self,
        shell: Shell,
        setup: str,
        folder: str,
        name: str,
        has_setsid: bool,
        follow_ups: Sequence[str] = (),
        talks: bool = False,
    ) -> None:
        """Start the command. `setup` writes the script, and sets the lease's variables."""
        self._shell = shell
        self._was_stopped = False
        self._has_begun = False
        self._folder = folder
        self._was_given_up = False
        """Whether `wait` ended the program, and not the loss of the link or the lease."""
        self._follow_ups = len(follow_ups)
        self._mark = mark = f"part-{secrets.token_hex(8)}"
        script = f"{folder}/{name}"
        variables = f"SCRIPT={quote(script)}"
        variables += " SETSID=setsid" if has_setsid else " SETSID="
        variables += " TALKS=yes" if talks else " TALKS="
        start = _START + (_TALKING if talks else _SILENT)
        guard = _GUARD + _LOG
        for follow_up in follow_ups:
            guard += (
                f"printf {mark}; printf {mark} >&2\n(cd {quote(folder)} || exit\n{follow_up}\n) </dev/null 3<&-\n"
                f"printf {mark}%s $?\n"
            )
        self._command = Dialogue(shell, f"{setup}\n{variables}{start} | {{{guard}exit 0\n}}")

    @property
    def has_ended(self) -> bool:
        """Whether the program is over, or has been told to end."""
        return self._was_stopped or self._command.done.is_set()

    def stop(self) -> None:
        """End the program because the device is let go. Whoever waits for it gets a `LinkError`."""
        self._was_stopped = True
        self._command.close()

    def say(self, data: Iterable[bytes]) -> None:
        """Send something to a program that talks."""
        self._command.say(data)

    def hear(self, size: int, mark: str, timeout: float) -> bytes | None:
        """Wait for the answer of a program that talks: `size` bytes, and a line that begins with `mark`.

        Return None if it has ended, or takes longer than `timeout` seconds.
        """
        return self._command.take_line(size, timeout, mark.encode())

    def wait_for_start(self) -> None:
        """Wait until the program has begun, and raise if it cannot."""
        if self._has_begun:
            return
        reply = self._command.listen("begun\n", self._shell.quick_timeout)
        if reply:
            self.stop()
            if reply.status >= 128:
                raise LinkError("the shell that guards the runner was killed")
            raise InfrastructureError(f"Could not start the runner in {self._folder}: {reply.complaint}.")
        self._has_begun = True
        self._command.take_line(skipping=0, timeout=0)  # so that "begun" is not taken for part of an answer

    def _wait_while_it_advances(self, timeout: float, has_advanced: Callable[[], bool]) -> None:
        """Wait until the program ends, or has not advanced for `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while not interrupts.wait(self._command.done, min(_SECONDS_BETWEEN_LOOKS, deadline - time.monotonic())):
            if has_advanced():
                deadline = time.monotonic() + timeout
            elif time.monotonic() >= deadline:
                return

    def wait(self, timeout: float, has_advanced: Callable[[], bool] | None = None) -> Exit:
        """Wait for the program and its follow-ups, and return how it ended.

        A program that outlasts `timeout` seconds is ended. If even that gets no answer, it is the link that hangs.
        `has_advanced` is asked now and then, and each time that it says yes, the timeout starts afresh.

        An end that the lab caused is raised, so that no caller can take it for the program's own crash.
        """
        try:
            self.wait_for_start()
            if has_advanced:
                self._wait_while_it_advances(timeout, has_advanced)
            else:
                interrupts.wait(self._command.done, timeout)
        finally:
            if not self.has_ended:
                self._was_given_up = True
            self.stop()
        patience = self._shell.quick_timeout
        if self._follow_ups and not self._command.listen(self._mark, patience):
            patience = self._shell.timeout  # time of their own, so that slow hashing cannot pass for a hang
        return self._read_exit(self._command.wait(patience))

    def _read_exit(self, reply: Reply) -> Exit:
        """Turn the guard's reply into an `Exit`, or raise if the lab ended the program.

        Its output is the guard's own words, the line "log:", the program's log, and then the follow-ups' parts.
        """
        own, *parts = reply.stdout.split(self._mark.encode())
        header, has_log, log = own.decode(errors="replace").partition("log:\n")
        if not has_log or (parts and reply.status):
            raise LinkError("the shell that guards the runner was killed")
        said = header.split() if reply.status else []
        if "lease-lost" in said:
            raise LinkError("the lease was lost, so the runner was ended")
        if "input-ended" in said:
            if not self._was_given_up:
                raise LinkError("the runner was ended, because its link to this host closed")
            return Exit(reply.status, log, stopped=True)
        if "parent-lost" in said:
            raise LinkError("the shell that started the runner was killed")
        if "folder-gone" in said:
            raise LinkError(f"something on the device removed the runner's folder, {self._folder}")
        if "unwritable" in said:
            raise InfrastructureError(
                f"The runner failed, and the device's work folder is full or read-only: nothing can be written in "
                f"{self._folder}. Free some space, or set another workdir."
            )
        return Exit(reply.status, log, stopped=False, replies=self._follow_up_replies(parts, reply.stderr))

    def _follow_up_replies(self, parts: list[bytes], stderr: bytes) -> list[Reply]:
        """Each follow-up's reply. `parts` has its output and then its status, and a mark begins its errors."""
        outputs, statuses = parts[::2], parts[1::2]
        errors = stderr.split(self._mark.encode())[1:]
        errors += [b""] * self._follow_ups  # in case the marks are missing from stderr
        replies = []
        for status, output, error in zip(statuses, outputs, errors, strict=False):
            replies.append(Reply(int(status), output, error))
        return replies
