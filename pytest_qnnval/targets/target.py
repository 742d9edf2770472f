"""One device: connected, leased, and brought back after a fault for a bounded number of times.

The lease is a lock that is kept on the device, so that runs from any host take turns on it (`lease.py`).
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

from ..config.device import DeviceConfig
from ..errors import InfrastructureError, LinkError
from ..host import interrupts
from ..host.files import write_atomically
from ..transports.shell import Shell, quote, words
from .connection import Connection
from .files import removal_of_abandoned_runs, removal_of_runs
from .guard import Guarded
from .lease import POLL_SECONDS, Lease
from .probe import Facts
from .store import LocalStore, Store

T = TypeVar("T")
PAUSES_BEFORE_CONTACT = (0.5, 2.0)
PAUSES_AFTER_CONTACT = (0.5, 2.0, 15.0, 45.0)  # long enough for a reboot
_CHARACTERS_PER_PRINTF = 20_000  # printf may be a program, and then one argument cannot be longer than 128 KB


class DeviceAway(InfrastructureError):
    """Retries and the recovery hook have failed, so the device is not tried again in this run."""


@dataclass(frozen=True)
class Site:
    """What the targets of one process share."""

    hooks: Any
    progress: Callable[[str], None]
    away_folder: Path
    """Where the processes of a run note the devices that no retry could reach, so that none tries them again."""


def _writing(file: str, text: str) -> str:
    """A line of shell that writes a text into a file, or else exits."""
    commands = ["true"]
    for start in range(0, len(text), _CHARACTERS_PER_PRINTF):
        commands.append(f"printf %s {quote(text[start : start + _CHARACTERS_PER_PRINTF])}")
    return f"{{ {' && '.join(commands)}; }} >{quote(file)} || exit"


class Target:
    """A device with a shell, as one process uses it.

    A test takes it with `try_hold`, does each step on it through `retrying`, and gives it back with `release`. A fault
    of the link lets go of the lease, and the next step takes that back.
    """

    def __init__(self, config: DeviceConfig, partner: DeviceConfig | None, site: Site) -> None:
        """Connect to nothing yet. `partner` is the entry whose lease this one shares, if any."""
        self.config = config
        self.events: list[str] = []
        self.generation = 0
        """Counts the faults, each of which let go of the device for a while."""
        self._site = site
        self._away_note = site.away_folder / config.name.encode().hex()[:200]
        entries = [partner, config] if partner else [config]
        self._connections = [Connection(entry, site.hooks, may_share=not partner) for entry in entries]
        """In the order in which their leases are taken. The last one is the device's own."""
        self._leases: list[Lease] = []
        self._store: Store | None = None
        self._purpose: str | None = None
        """What a test wants the device for. It stays set while a fault has the lease, and is None between tests."""
        self._lock = threading.RLock()
        self._running: WeakSet[Guarded] = WeakSet()
        self._was_reached = False
        self._folders_in_use = 0
        self._spent: list[str] = []
        """Small folders that are left for the next launch to remove, or for the end of the lease."""

    @property
    def shell(self) -> Shell:
        """The device's shell."""
        return self._connections[-1].shell

    @property
    def facts(self) -> Facts:
        """What the device is and which tools it has. The first use probes it."""
        return self._connections[-1].facts

    @property
    def store(self) -> Store:
        """The files that have been pushed to the device."""
        if self._store is None:
            kind = LocalStore if self.config.transport == "local" else Store
            self._store = kind(self.shell, self.facts, self.config.store_limit_mb * 1e6)
        return self._store

    @property
    def is_held(self) -> bool:
        """Whether we have the lease, as far as is known without asking the device."""
        return bool(self._leases)

    def try_hold(self, purpose: str) -> str | None:
        """Try to take the device for `purpose`, which waiters see. Return None if it is ours, or else who has it."""
        self._purpose = purpose
        try:
            holder = self._with_retries(self._try_leases)
        except BaseException:
            self.release()
            raise
        if holder:
            self._purpose = None
        return holder

    def _try_leases(self) -> str | None:
        """Take all of the leases and return None, or keep none and return who has one.

        If a waiter kept some, two waiters could block each other.
        """
        assert self._purpose
        for connection in self._connections:
            holder = connection.try_acquire(self._purpose)
            if connection.is_probed:
                self._was_reached = True
            if holder is None:
                self._leases.append(connection.lease)
            elif not self._is_held_through_partner(connection):
                self._let_go(link_is_up=True)
                return holder
        self._leave_queues()  # two entries of one system have just queued behind each other
        self._prepare_work_folder()
        self.store.forget_hashing()
        return None

    def _is_held_through_partner(self, connection: Connection) -> bool:
        """Whether a lease is busy only because the partner is the same system, and we have just taken it there."""
        if not self._leases or not connection.is_probed:
            return False
        return connection.lease.owner == self._leases[0].token

    def _prepare_work_folder(self) -> None:
        """Make the plugin's folder on the device, and clear what earlier holders have left in it."""
        root = quote(self.facts.root)
        if self.config.workdir:
            ours = "true"
        else:  # in a shared temporary folder, someone else could have made ours first and filled it with programs
            ours = f'[ -O {root} ] || {{ echo "it belongs to another user" >&2; exit 1; }}'
        if self._leases[0].is_shared:  # the newer folders may be other holders'
            tidy = removal_of_runs(self.facts, "-mtime +0")
        elif self._folders_in_use:  # our own results, not yet pulled, survive a fault
            tidy = "true"
        else:
            tidy = removal_of_abandoned_runs(self.facts)
        script = f"mkdir -p {root} || exit; {ours}; {tidy}; mkdir -p {root}/store {root}/runs"
        self.shell.check(script, f"use the work folder {self.facts.root} on {self.config.name}", self.shell.timeout)

    def retrying(self, step: Callable[[], T]) -> T:
        """Run a step under the lease, and again after a transport fault. Steps must not nest."""

        def under_lease() -> T:
            with self._lock:
                self._wait_for_lease()
                if not self._purpose:
                    raise InfrastructureError(f"Device {self.config.name!r} is used after its test has ended.")
            return step()

        return self._with_retries(under_lease)

    def _wait_for_lease(self) -> None:
        """Take back a lease that a fault or `step_aside` gave up."""
        deadline = time.monotonic() + self.config.lease_timeout
        holder = None
        try:
            while self._purpose and not self._leases:
                holder = self._try_leases()
                if not holder:
                    return
                if time.monotonic() > deadline:
                    raise InfrastructureError(f"Device {self.config.name!r} was lost to {holder}.")
                interrupts.sleep(POLL_SECONDS)
        except (Exception, KeyboardInterrupt, SystemExit):
            raise  # so that the next clause gets only what is none of these
        except BaseException as stop:  # as pytest-timeout ends a test
            if holder is None:
                raise
            raise InfrastructureError(
                f"The test was ended while it waited for device {self.config.name!r}, held by {holder}: {stop}"
            ) from None

    def _with_retries(self, step: Callable[[], T]) -> T:
        """Run a step, and after each `LinkError` drop the connections, pause and run it again.

        When the pauses are used up, the recovery hook can grant one more series. After that the device is noted as
        away, for every process of the run, and `DeviceAway` is raised.
        """
        name = self.config.name
        failures = 0
        recovered = False
        while not self._away_note.exists():
            generation = self.generation
            try:
                return step()
            except LinkError as error:
                fault = error
            with self._lock:
                if generation == self.generation:  # or another thread has already acted on this fault
                    self.generation += 1
                    self._let_go(link_is_up=False)
            pauses = PAUSES_AFTER_CONTACT if self._was_reached else PAUSES_BEFORE_CONTACT
            if not self._purpose:
                raise fault
            if failures < len(pauses):
                self.note(f"{name}: {fault}; retry {failures + 1} of {len(pauses)}")
                interrupts.sleep(min(pauses[failures], self.config.timeout / 10))
                failures += 1
            elif not recovered and self._connections[-1].recover(fault):
                self.note(f"{name}: {fault}; recovered by pytest_qnn_device_recover")
                failures, recovered = 0, True
            else:
                message = f"Device {name!r} stayed away after {failures} retries: {fault}. Check it with qnnval doctor."
                write_atomically(self._away_note, message.encode())
        raise DeviceAway(self._away_note.read_text(encoding="utf-8"))

    def note(self, event: str) -> None:
        """Keep an event, such as a retry, for the test's record, and show it as progress."""
        self.events.append(event)
        self._site.progress(event)

    def progress(self, line: str) -> None:
        """Show a line of progress."""
        self._site.progress(line)

    def confirm_lease(self) -> None:
        """Ask the device whether the lease is still ours, and raise `LinkError` if it is not."""
        if not self._leases:
            raise LinkError("the lease was lost")
        for lease in list(self._leases):
            lease.confirm()

    def require_awake_since(self, moment: float) -> None:
        """Raise `LinkError` if the device has stood still since `moment`, a `time.monotonic()`.

        Call it just after `confirm_lease`. What ran while the device stood still shows nothing, and runs again.
        """
        if any(lease.was_silent_since(moment) for lease in list(self._leases)):
            raise LinkError("the device stopped answering during the run, as when it is suspended")

    def _let_go(self, link_is_up: bool) -> None:
        """Stop all that runs on the device, and give up the leases. If the link is down, drop the connections too."""
        for running in list(self._running):
            running.stop()
        self._leases.clear()
        for connection in reversed(self._connections):
            connection.release(link_is_up)

    def _leave_queues(self) -> None:
        for connection in self._connections:
            connection.leave_queue()

    def step_aside(self) -> None:
        """Let go until the next step, so that waiting for a second device cannot deadlock with another test."""
        try:
            self._remove([], interrupts.CLEAN_UP_SECONDS)
        finally:
            self._let_go(link_is_up=True)

    def release(self) -> None:
        """Give the device back at the end of a test. The connections stay open."""
        self._purpose = None
        if self._store:
            self._store.forget_test()
        try:
            self.step_aside()
        finally:
            self._leave_queues()

    def close(self) -> None:
        """Give the device back, disconnect and call the teardown hook."""
        self.release()
        for connection in self._connections:
            connection.close()

    def new_folder(self) -> str:
        """A path for a launch that no earlier one has used, so that no stale file can pass for a result."""
        return f"{self.facts.root}/runs/{secrets.token_hex(8)}"

    @contextmanager
    def cleaning(self, folders: list[str], are_small: bool = False) -> Iterator[None]:
        """Remove from the device, at the end of the block, whatever folders the list holds by then.

        Small ones are not worth a round trip, so if the block ends well they go with the next launch or the lease.
        """
        self._folders_in_use += 1
        timeout = self.config.timeout
        can_wait = False
        try:
            yield
            can_wait = are_small and self.config.transport != "local"
        except KeyboardInterrupt:
            timeout = interrupts.CLEAN_UP_SECONDS
            raise
        finally:
            self._folders_in_use -= 1
            if can_wait:
                self._spent.extend(folders)
            else:
                self._remove(folders, timeout)

    def _take_spent(self) -> list[str]:
        """Empty the list of spent folders, and return what it held."""
        # This does without the lock, which a thread can hold for as long as it waits for the lease.
        spent = []
        with suppress(IndexError):
            while True:
                spent.append(self._spent.pop())
        return spent

    def _remove(self, folders: list[str], timeout: float) -> None:
        """Remove these folders and the spent ones. Without the lease or the link, keep them all as spent."""
        folders = [*folders, *self._take_spent()]
        if folders and self._leases:
            with suppress(LinkError):
                self.shell.run(f"rm -rf {words(folders)}", timeout)
                return
        self._spent.extend(folders)  # for our next launch, or else for a later holder

    def start(
        self,
        folder: str,
        script: str,
        files: Mapping[str, str] | None = None,
        name: str = "run",
        follow_ups: Sequence[str] = (),
        talks: bool = False,
    ) -> Guarded:
        """Write `files` into `folder`, run `script` there under guard, and then `follow_ups`, all in one command.

        The script is saved as `name`.sh. The follow-ups run only if it succeeds. If it `talks`, it can exchange data
        with the host through descriptors 5 and 6.
        """
        script_name = f"{name}.sh"
        contents = {script_name: f"cd {quote(folder)} || exit\n{script}\n"}
        if files:
            contents.update(files)
        setup = []
        spent = self._take_spent()
        if spent:
            setup.append(f"rm -rf {words(spent)}")
        setup.append(f"mkdir -p {quote(folder)} && cd {quote(folder)} || exit")
        setup += [_writing(file, text) for file, text in contents.items()]
        if not self._leases:
            raise LinkError("the lease was lost")
        setup.append(self._leases[-1].variables)
        running = Guarded(
            self.shell,
            setup="\n".join(setup),
            folder=folder,
            name=script_name,
            has_setsid="setsid" in self.facts.tools,
            follow_ups=follow_ups,
            talks=talks,
        )
        self._running.add(running)
        return running
