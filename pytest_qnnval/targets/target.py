"""One device: connected, leased, and brought back after a fault for a bounded number of times."""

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


class DeviceAway(InfrastructureError):
    """Retries and the recovery hook have failed, so the device is not tried again in this run."""


@dataclass(frozen=True)
class Site:
    """What the targets of one process share."""

    hooks: Any
    progress: Callable[[str], None]
    away_folder: Path
    """Where the processes of a run note the devices that stayed away."""


class Target:
    def __init__(self, config: DeviceConfig, partner: DeviceConfig | None, site: Site) -> None:
        """`partner` is the entry whose lease this one shares."""
        self.config = config
        self.events: list[str] = []
        self.generation = 0
        """Counts the faults, each of which let go of the device for a while."""
        self._site = site
        self._away_note = site.away_folder / config.name.encode().hex()[:200]
        self._connections = [
            Connection(entry, site.hooks, may_share=not partner) for entry in (partner, config) if entry
        ]
        self._leases: list[Lease] = []
        self._store: Store | None = None
        self._purpose: str | None = None
        self._lock = threading.RLock()
        self._running: WeakSet[Guarded] = WeakSet()
        self._was_reached = False
        self._folders_in_use = 0
        self._spent: list[str] = []
        """Small folders that are left for the next launch to remove, or for the end of the lease."""

    @property
    def shell(self) -> Shell:
        return self._connections[-1].shell

    @property
    def facts(self) -> Facts:
        return self._connections[-1].facts

    @property
    def store(self) -> Store:
        if self._store is None:
            kind = LocalStore if self.config.transport == "local" else Store
            self._store = kind(self.shell, self.facts, self.config.store_limit_mb * 1e6)
        return self._store

    @property
    def is_held(self) -> bool:
        return bool(self._leases)

    def try_hold(self, purpose: str) -> str | None:
        """None once the device is ours, or else who has it."""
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
        """All of the leases or none, so that two waiters cannot block each other."""
        assert self._purpose
        for connection in self._connections:
            holder = connection.try_acquire(self._purpose)
            self._was_reached = self._was_reached or connection.is_probed
            if holder is None:
                self._leases.append(connection.lease)
            elif not (self._leases and connection.is_probed and connection.lease.owner == self._leases[0].token):
                self._let_go(link_is_up=True)
                return holder
        self._leave_queues()  # two entries of one system have just queued behind each other
        root = quote(self.facts.root)
        # In a shared temporary folder, someone else could have made ours first and filled it with programs.
        ours = (
            "true" if self.config.workdir else f'[ -O {root} ] || {{ echo "it belongs to another user" >&2; exit 1; }}'
        )
        if self._leases[0].is_shared:  # the newer folders may be other holders'
            tidy = removal_of_runs(self.facts, "-mtime +0")
        elif self._folders_in_use:  # our own results, not yet pulled, survive a fault
            tidy = "true"
        else:
            tidy = removal_of_abandoned_runs(self.facts)
        script = f"mkdir -p {root} || exit; {ours}; {tidy}; mkdir -p {root}/store {root}/runs"
        self.shell.check(script, f"use the work folder {self.facts.root} on {self.config.name}", self.shell.timeout)
        self.store.forget_hashing()
        return None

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
        deadline, holder = time.monotonic() + self.config.lease_timeout, None
        try:
            while self._purpose and not self._leases and (holder := self._try_leases()):
                if time.monotonic() > deadline:
                    raise InfrastructureError(f"Device {self.config.name!r} was lost to {holder}.")
                interrupts.sleep(POLL_SECONDS)
        except (Exception, KeyboardInterrupt, SystemExit):
            raise
        except BaseException as stop:  # as pytest-timeout ends a test
            if holder is None:
                raise
            raise InfrastructureError(
                f"The test was ended while it waited for device {self.config.name!r}, held by {holder}: {stop}"
            ) from None

    def _with_retries(self, step: Callable[[], T]) -> T:
        name, failures, recovered = self.config.name, 0, False
        while not self._away_note.exists():
            generation = self.generation
            try:
                return step()
            except LinkError as error:
                fault = error
            with self._lock:
                if generation == self.generation:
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
        self.events.append(event)
        self._site.progress(event)

    def progress(self, line: str) -> None:
        self._site.progress(line)

    def confirm_lease(self) -> None:
        if not self._leases:
            raise LinkError("the lease was lost")
        for lease in list(self._leases):
            lease.confirm()

    def require_awake_since(self, moment: float) -> None:
        """Call it just after `confirm_lease`. What ran while the device stood still shows nothing, and runs again."""
        if any(lease.was_silent_since(moment) for lease in list(self._leases)):
            raise LinkError("the device stopped answering during the run, as when it is suspended")

    def _let_go(self, link_is_up: bool) -> None:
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
        self._purpose = None
        if self._store:
            self._store.forget_test()
        try:
            self.step_aside()
        finally:
            self._leave_queues()

    def close(self) -> None:
        self.release()
        for connection in self._connections:
            connection.close()

    def new_folder(self) -> str:
        """A path that no earlier run has used, so that no stale file can pass for a result."""
        return f"{self.facts.root}/runs/{secrets.token_hex(8)}"

    @contextmanager
    def cleaning(self, folders: list[str], are_small: bool = False) -> Iterator[None]:
        """Remove, at the end, whatever folders the list holds by then. Small ones are not worth a round trip."""
        self._folders_in_use += 1
        timeout, can_wait = self.config.timeout, False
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
        """Without the lock, which a thread can hold for as long as it waits for the lease."""
        spent = []
        with suppress(IndexError):
            while True:
                spent.append(self._spent.pop())
        return spent

    def _remove(self, folders: list[str], timeout: float) -> None:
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
        """Write `files` into `folder`, run `script` there under guard, and then `follow_ups`, all in one command."""
        contents = {f"{name}.sh": f"cd {quote(folder)} || exit\n{script}\n", **(files or {})}
        setup = [f"rm -rf {words(spent)}"] if (spent := self._take_spent()) else []
        setup.append(f"mkdir -p {quote(folder)} && cd {quote(folder)} || exit")
        for file, text in contents.items():
            # printf may be a program, and then one argument cannot be longer than 128 KB.
            parts = (quote(text[start : start + 20_000]) for start in range(0, len(text), 20_000))
            setup.append(f"{{ true{''.join(f' && printf %s {part}' for part in parts)}; }} >{quote(file)} || exit")
        if not self._leases:
            raise LinkError("the lease was lost")
        setup.append(self._leases[-1].variables)
        has_setsid = "setsid" in self.facts.tools
        running = Guarded(self.shell, "\n".join(setup), folder, f"{name}.sh", has_setsid, follow_ups, talks)
        self._running.add(running)
        return running
