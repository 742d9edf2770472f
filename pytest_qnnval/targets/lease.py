"""One holder per device, kept by a shell on the device that lives for as long as its input stays open.

A killed holder's connection closes, and the shell frees the lease. A holder that vanishes without closing it stops
sending heartbeats, and the next waiter takes over. Only plain files are used: QNX's /tmp may have no folders.
"""

import getpass
import os
import queue
import secrets
import socket
import threading
import time
from collections.abc import Iterator

from ..errors import InfrastructureError, LinkError
from ..host import interrupts
from ..transports.shell import Shell, quote

HEARTBEAT_SECONDS = 2.0
STALE_SECONDS = 30.0
STALE_SECONDS_WITHOUT_KEEPER = 5.0
POLL_SECONDS = 0.2

_KEEPER = r"""
trap '' HUP PIPE; umask 0
mine() { read -r owner rest 2>/dev/null <"$L" && [ "$owner" = "$T" ]; }
claim() { printf '%s %s %s\n' "$T" $$ "$WHO" >"$L" || { rm -f "$L"; exit 1; }; }
if (set -C; true >"$L") 2>/dev/null; then claim
elif [ ! -e "$L" ]; then true >"$L.wanted" && echo "busy - here 0 someone who has just left"; exit
else
  read -r owner keeper who <"$L"
  if [ "${owner:--}" = "$STALE" ]; then
    claim; rm -f "$L.$owner".*
    sleep 2  # the old holder's runner looks at the lease every second, and ends itself
  fi
  if ! mine; then
    true >"$L.wanted"; read -r beat 2>/dev/null <"$L.$owner.beat"
    case $(kill -0 "$keeper" 2>&1) in *"o such"*) state=gone;; *) state=here;; esac
    printf 'busy %s %s %s %s\n' "${owner:--}" $state "${beat:-0}" "$who"; exit 0
  fi
fi
rm -f "$L.wanted"; echo held
while read -r beat && mine; do printf '%s\n' "$beat" >"$L.$T.beat"; echo "beat $beat"; done
for try in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; do
  set -- "$L.$T.run"*; [ -e "$1" ] || break
  sleep 0.2 2>/dev/null || sleep 1
done
[ -e "$L.wanted" ] && echo wanted
rm -f "$L.$T".*  # first: whoever takes over a lease clears these, but without the lease nobody would
! mine || rm -f "$L"
"""


def holder_description(purpose: str) -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "unknown"
    since = time.strftime("%H:%M:%S UTC", time.gmtime())
    return " ".join(f"{user}@{socket.gethostname()} (pid {os.getpid()}, since {since}) for {purpose[:150]}".split())


class _Keeper:
    """The conversation with one keeper shell."""

    def __init__(self, shell: Shell, script: str) -> None:
        self._timeout = shell.quick_timeout + 3
        self._beats: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._lines: list[str] = []
        self._unfinished = b""
        self.sent = self.answered = 0
        self.command = shell.start(script, self._input(), self._output)

    def _input(self) -> Iterator[bytes]:
        while True:
            try:
                if not self._beats.get(timeout=HEARTBEAT_SECONDS):
                    return
            except queue.Empty:
                pass
            self.sent += 1
            yield b"%d\n" % self.sent

    def _output(self, data: bytes) -> None:
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        for line in (line.decode(errors="replace") for line in lines):
            if line.startswith("beat "):
                self.answered = int(line[5:])
            else:
                self._lines.append(line)

    def said(self, word: str) -> str | None:
        return next((line for line in self._lines if line.split(" ")[0] == word), None)

    def holds(self, beat: int = 0) -> bool:
        """Wait until the keeper has the lease and has answered `beat`, or has ended."""
        deadline = time.monotonic() + self._timeout
        while not self.command.done.is_set() and time.monotonic() < deadline:
            if self.said("held") and self.answered >= beat:
                return True
            interrupts.wait(self.command.done, 0.002)
        self._beats.put(False)
        self.command.wait(0.001)
        return False

    def still_holds(self) -> bool:
        beat = self.sent + 1
        self._beats.put(True)
        return self.holds(beat)

    def end(self, wait: bool) -> None:
        self._beats.put(False)
        try:
            self.command.wait(self._timeout if wait else 0)
        except LinkError:
            return  # then it ends when the device notices, or is taken over


class Lease:
    def __init__(self, shell: Shell, folder: str) -> None:
        self._shell = shell
        self._locate = f'L={quote(folder)}; (umask 0; mkdir "$L") 2>/dev/null; [ -d "$L" ] && L=$L/npu\n'
        self._keeper: _Keeper | None = None
        self._lock = threading.Lock()
        self._seen: tuple[str, str] | None = None
        self._seen_since = 0.0
        self._stale = ""
        self._not_before = 0.0
        self.token = ""
        self.owner = ""

    @property
    def variables(self) -> str:
        """Sets L to the lease file and T to this holder's token, for scripts that run under the lease."""
        return f"{self._locate}T={self.token}\n"

    def try_acquire(self, purpose: str) -> str | None:
        """None once the lease is held, or else who has it."""
        time.sleep(max(0.0, self._not_before - time.monotonic()))
        self.token = secrets.token_hex(8)
        script = f"{self.variables}WHO={quote(holder_description(purpose))} STALE={quote(self._stale)}{_KEEPER}"
        keeper = _Keeper(self._shell, script)
        try:
            if keeper.holds():
                self._keeper, self._stale = keeper, ""
                return None
        except BaseException:
            keeper.end(wait=False)
            raise
        fields = (keeper.said("busy") or "").split(" ", 4)
        if len(fields) < 5:
            raise InfrastructureError(f"Could not write the lease file: {keeper.command.wait(1).complaint}.")
        _, self.owner, state, beat, who = fields
        if self._seen != (self.owner, beat):
            self._seen, self._seen_since = (self.owner, beat), time.monotonic()
        patience = STALE_SECONDS_WITHOUT_KEEPER if state == "gone" else STALE_SECONDS
        self._stale = self.owner if time.monotonic() - self._seen_since > patience else ""
        return who or "an unknown holder"

    def confirm(self) -> None:
        with self._lock:
            if not (self._keeper and self._keeper.still_holds()):
                raise LinkError("the lease was lost, so what ran since it was last confirmed is discarded")

    def release(self, link_is_up: bool = True) -> None:
        keeper, self._keeper = self._keeper, None
        if keeper:
            keeper.end(wait=link_is_up)
            if not link_is_up:
                self._stale = self.token  # what is left of it after a reboot is ours to take back at once
            if keeper.said("wanted"):
                self._not_before = time.monotonic() + 2 * POLL_SECONDS  # a waiter's turn
