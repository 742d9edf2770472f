"""Who may use a device, kept by a shell on the device that lives for as long as its input stays open.

A killed holder's connection closes, and the shell frees the lease. A holder that vanishes without closing it stops
sending heartbeats, and the next waiter takes over. Waiters hold numbered tickets, and are served in their order.
Only plain files are used: QNX's /tmp may have no folders.
"""

import getpass
import math
import os
import queue
import re
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from ..errors import InfrastructureError, LinkError
from ..host import interrupts
from ..transports.shell import Shell, quote
from .wakefulness import Wakefulness

HEARTBEAT_SECONDS = 2.0
STALE_SECONDS = 30.0
STALE_SECONDS_WITHOUT_KEEPER = 5.0
_SILENT_SECONDS = 2.0  # a device that takes longer to answer a heartbeat was not awake
POLL_SECONDS = 0.2
_TICKET_SECONDS = 5  # a ticket that its waiter has not renewed for so long is passed over

# The keeper is the shell that holds the lease. It prints "held" and then echoes each heartbeat, or else prints "busy".
# It is given T (our token), WHO (our description), TICKET (our place in the queue, if we have one), STALE (the token of
# a holder whom it may replace) and PATIENCE (the seconds for which a ticket lasts).
# X is the file of the one holder who has the device alone, and L is ours: the same, unless we only share the device.
# Each side writes its own file before it looks for the other's, so the two kinds never both get in.
_KEEPER = r"""
trap '' HUP PIPE; umask 0
mine() { read -r owner rest 2>/dev/null <"$L" && [ "$owner" = "$T" ]; }
claim() { printf '%s %s %s\n' "$T" $$ "$WHO" >"$L" || { rm -f "$L"; exit 1; }; }
clock() { now=$(date +%s 2>/dev/null); case $now in ''|*[!0-9]*) now=;; esac; }
busy() {
  ! mine || rm -f "$L"
  TICKET=${TICKET:-$((last + 1)).$T}; clock
  printf '%s %s\n' "${now:-0}" "$WHO" >"$X.wanted.$TICKET" || [ -e "$X" ] || exit
  printf 'busy %s %s\n' "$TICKET" "$*"; exit
}
give_way_to() {
  owner=; read -r owner keeper who 2>/dev/null <"$1"; [ -e "$1" ] || return 0
  if [ "${owner:--}" = "$STALE" ]; then
    if [ "$1" = "$L" ]; then claim; else rm -f "$1"; fi; rm -f "$1.$owner".*
    sleep 2  # the old holder's runner looks at the lease every second, and ends itself
    return 0
  fi
  read -r beat 2>/dev/null <"$1.$owner.beat"
  case $(kill -0 "$keeper" 2>&1) in *"o such"*) state=gone;; *) state=here;; esac
  busy "${owner:--}" $state "${beat:-0}" "$who"
}
last=1000000 ahead= behind= now=
for ticket in "$X".wanted.*; do
  [ -e "$ticket" ] || continue
  number=${ticket##*.wanted.}; last=${number%%.*}
  [ "$number" != "$TICKET" ] || behind=yes
  [ -z "$ahead$behind" ] && read -r renewed waiter 2>/dev/null <"$ticket" || continue
  [ -n "$now" ] || clock
  age=$((${now:-999} - renewed))
  if [ ${age#-} -le $PATIENCE ]; then ahead=$waiter; else rm -f "$ticket" 2>/dev/null; fi
done
if [ -n "$ahead" ] && [ ! -e "$X" ]; then busy - queue 0 "a waiter who came earlier, $ahead"; fi
if [ -z "$ahead" ] && (set -C; true >"$L") 2>/dev/null; then claim; fi
[ "$L" = "$X" ] && mine || give_way_to "$X"
mine || busy - queue 0 "someone who has just left"
[ "$L" != "$X" ] || for sharer in "$X"-*-shared; do give_way_to "$sharer"; done
[ -z "$TICKET" ] || rm -f "$X.wanted.$TICKET"
echo held
while read -r beat && mine; do printf '%s\n' "$beat" >"$L.$T.beat"; echo "beat $beat"; done
for try in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; do
  set -- "$L.$T.run"*; [ -e "$1" ] || break
  sleep 0.2 2>/dev/null || sleep 1
done
rm -f "$L.$T".*  # first: whoever takes over a lease clears these, but without the lease nobody would
! mine || rm -f "$L"
"""


def holder_description(purpose: str) -> str:
    """What waiters are told of this process: its user, host and pid, the time, and `purpose`."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "unknown"
    since = time.strftime("%H:%M:%S UTC", time.gmtime())
    return " ".join(f"{user}@{socket.gethostname()} (pid {os.getpid()}, since {since}) for {purpose[:150]}".split())


def list_waiters(folder: str) -> str:
    """A script that prints the device's host name, and then the ticket of each process that waits for its lease."""
    return f'X={quote(folder)}; [ -d "$X" ] && X=$X/npu; cat /proc/sys/kernel/hostname "$X".wanted.* 2>/dev/null'


def waiting_pids(listing: str) -> set[int]:
    """Those waiters in the output of `list_waiters` that run on the device itself."""
    host, _, tickets = listing.partition("\n")
    return {int(pid) for pid in re.findall(rf"@{re.escape(host)} \(pid (\d+), since ", tickets)}


class _Keeper:
    """The conversation with one keeper shell: numbered heartbeats go out, and it echoes each while it has the lease."""

    def __init__(self, shell: Shell, script: str) -> None:
        self._timeout = shell.quick_timeout + 3
        self._beats: queue.SimpleQueue[bool] = queue.SimpleQueue()
        """True sends a heartbeat at once, and False ends the keeper's input."""
        self._lines: list[str] = []
        self._unfinished = b""
        self.sent = self.answered = 0
        self._pace = min(HEARTBEAT_SECONDS, shell.timeout / 8)
        self.wakefulness = Wakefulness(min(_SILENT_SECONDS, shell.timeout / 4))
        self._sent_at: dict[int, float] = {}
        self._held_at = math.inf
        self.command = shell.start(script, self._input(), self._output)

    def _input(self) -> Iterator[bytes]:
        """Yield a heartbeat at a steady pace and whenever one is asked for, until told to end."""
        while True:
            try:
                if not self._beats.get(timeout=self._pace):
                    return
            except queue.Empty:
                pass
            self._sent_at[self.sent + 1] = time.monotonic()
            self.sent += 1
            yield b"%d\n" % self.sent

    def _output(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for raw in lines:
            line = raw.decode(errors="replace")
            if line.startswith("beat "):
                self._take_answer(int(line.removeprefix("beat ")))
            else:
                self._lines.append(line)
                self._held_at = time.monotonic()

    def _take_answer(self, beat: int) -> None:
        now = time.monotonic()
        # One that was sent while a stale lease was being taken over has only waited for that.
        waited = now - max(self._sent_at.pop(beat, now), self._held_at)
        self.wakefulness.take_answer(now, waited)
        self.answered = beat

    def said(self, word: str) -> str | None:
        """The keeper's first line that begins with this word, if it has said one."""
        for line in self._lines:
            if line.split(" ")[0] == word:
                return line
        return None

    def holds(self, beat: int = 0) -> bool:
        """Wait until the keeper has the lease and has answered `beat`. Return False if it ends instead.

        Raise `LinkError` if it does neither in time.
        """
        deadline = time.monotonic() + self._timeout
        while not self.command.done.is_set() and time.monotonic() < deadline:
            if self.said("held") and self.answered >= beat:
                return True
            interrupts.wait(self.command.done, 0.002)
        self._beats.put(False)
        self.command.wait(0.001)
        return False

    def still_holds(self) -> bool:
        """Send a heartbeat now, and return whether the keeper answers it."""
        beat = self.sent + 1
        self._beats.put(True)
        return self.holds(beat)

    def end(self, wait: bool) -> None:
        """End the keeper's input, which frees the lease."""
        self._beats.put(False)
        try:
            self.command.wait(self._timeout if wait else 0)
        except LinkError:
            return  # then it ends when the device notices, or is taken over


class Lease:
    """One process's claim to a device. Shared leases can be held side by side, and keep off only unshared ones."""

    def __init__(self, shell: Shell, folder: str, is_shared: bool = False) -> None:
        self._shell = shell
        self.is_shared = is_shared
        self._locate = f'X={quote(folder)}; (umask 0; mkdir "$X") 2>/dev/null; [ -d "$X" ] && X=$X/npu\n'
        self._keeper: _Keeper | None = None
        self._lock = threading.Lock()
        self._seen: tuple[str, str] | None = None
        """The other holder's token and latest heartbeat, which have not changed since `_seen_since`."""
        self._seen_since = 0.0
        self._stale = ""
        """The token of a holder from whom the next try may take the lease."""
        self._ticket = ""
        """Our place in the queue, if we have one."""
        self.token = ""
        """What the lease file calls us. Each try has a new one."""
        self.owner = ""
        """The token of whoever had the lease when a try last failed."""

    @property
    def variables(self) -> str:
        """Lines of shell that set L to the lease file and T to our token, for scripts that run under the lease."""
        suffix = f"-{self.token}-shared" if self.is_shared else ""
        return f"{self._locate}T={self.token} L=$X{suffix}\n"

    def try_acquire(self, purpose: str) -> str | None:
        """Try to take the lease. Return None if it is ours, or else who has it.

        After a failure, we keep a place in its queue until `leave_queue`.
        """
        self.token = secrets.token_hex(8)
        mine = f"WHO={quote(holder_description(purpose))} STALE={quote(self._stale)} TICKET={quote(self._ticket)}"
        keeper = _Keeper(self._shell, f"{self.variables}{mine} PATIENCE={_TICKET_SECONDS}{_KEEPER}")
        try:
            if keeper.holds():
                self._keeper = keeper
                self._stale = self._ticket = ""
                return None
        except BaseException:
            keeper.end(wait=False)
            raise
        fields = (keeper.said("busy") or "").split(" ", 5)
        if len(fields) < 6:
            raise InfrastructureError(f"Could not write the lease file: {keeper.command.wait(1).complaint}.")
        _, self._ticket, self.owner, state, beat, who = fields
        self._watch_owner(state, beat)
        return who or "an unknown holder"

    def _watch_owner(self, state: str, beat: str) -> None:
        """Mark the owner as stale once its heartbeat has not changed for too long.

        `state` says whether its keeper is "here" or "gone", or is "queue" if there is no owner to watch.
        """
        if self._seen != (self.owner, beat) or state == "queue":
            self._seen = (self.owner, beat)
            self._seen_since = time.monotonic()
        patience = STALE_SECONDS_WITHOUT_KEEPER if state == "gone" else STALE_SECONDS
        silent_seconds = time.monotonic() - self._seen_since
        self._stale = self.owner if silent_seconds > patience else ""

    def confirm(self) -> None:
        """Raise `LinkError` unless the keeper answers a new heartbeat, and so still has the lease."""
        with self._lock:
            if not (self._keeper and self._keeper.still_holds()):
                raise LinkError("the lease was lost, so what ran since it was last confirmed is discarded")

    def was_silent_since(self, moment: float) -> bool:
        """Whether the device has stood still since then, as far as the latest `confirm` shows."""
        keeper = self._keeper
        return keeper is None or keeper.wakefulness.stood_still(moment, time.monotonic())

    def release(self, link_is_up: bool = True) -> None:
        """Give up the lease. If the link is down, do not wait for the device to confirm that."""
        keeper, self._keeper = self._keeper, None
        if keeper:
            keeper.end(wait=link_is_up)
            if not link_is_up:
                self._stale = self.token  # what is left of it after a reboot is ours to take back at once

    def leave_queue(self) -> None:
        """Remove our ticket, so that later waiters need not wait for it to run out."""
        ticket, self._ticket = self._ticket, ""
        if ticket:
            with suppress(LinkError):  # then it runs out by itself
                self._shell.run(f'{self._locate}rm -f "$X".wanted.{quote(ticket)}', interrupts.CLEAN_UP_SECONDS)
