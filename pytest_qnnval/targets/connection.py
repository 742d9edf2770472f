"""One entry of devices.toml, reached through its transport. Users' hooks are called from here."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..config.device import DeviceConfig
from ..errors import InfrastructureError, QnnvalError, UsageError
from ..host.command_log import CommandLog
from ..transports.protocol import Transport
from ..transports.shell import QUICK_SECONDS, Shell
from ..wording import did_you_mean
from .labgrid import Place
from .lease import Lease
from .probe import Facts, probe

if TYPE_CHECKING:
    from ..transports.ssh_config import Endpoint


def call_hook(hooks: Any, name: str, device: DeviceConfig, **arguments: Any) -> Any:
    """Call the hook `name` for a device. An exception that is not the plugin's own becomes infrastructure."""
    try:
        return getattr(hooks, name)(device=device, **arguments)
    except QnnvalError:
        raise
    except Exception as error:
        raise InfrastructureError(f"{name} failed for device {device.name!r}: {error!r}.") from error


def _endpoint(device: DeviceConfig) -> "Endpoint":
    """Where and how to log in over SSH: the user's SSH config, overridden by the device's own keys."""
    from ..transports.ssh_config import resolve

    if device.key_file and not os.path.isfile(device.key_file):
        raise UsageError(f"The key_file of device {device.name!r}, {device.key_file}, does not exist.")
    endpoint = resolve(device.host or "", device.port, device.user)
    return replace(
        endpoint,
        key_files=[device.key_file] if device.key_file else endpoint.key_files,
        known_hosts=[device.known_hosts] if device.known_hosts else endpoint.known_hosts,
        password=device.password,
        accept_any_key=device.accept_new_host_key,
    )


def _built_in_transport(device: DeviceConfig) -> Transport:
    if device.transport == "local":
        from ..transports.local import LocalTransport

        return LocalTransport()
    timeout = min(device.timeout, QUICK_SECONDS) / 2  # so that the cause is known before the shell gives up
    if device.transport == "adb":
        from ..transports.adb import AdbTransport

        return AdbTransport(device.serial or os.environ.get("ANDROID_SERIAL"), device.server, timeout)
    if device.transport == "ssh":
        from ..transports.ssh import SshTransport

        return SshTransport(_endpoint(device), timeout)
    hint = did_you_mean(device.transport, ("local", "adb", "ssh"))
    raise UsageError(f"Device {device.name!r} has the transport {device.transport!r}, which nothing provides. {hint}")


class Connection:
    """The shell, the facts and the lease of one entry of devices.toml, each made when it is first needed."""

    def __init__(self, config: DeviceConfig, hooks: Any, may_share: bool) -> None:
        """Connect to nothing yet. `may_share` lets an untimed local emulator be held by several tests at once."""
        self._config = config
        self._may_share = may_share
        self._hooks = hooks
        self._shell: Shell | None = None
        self._facts: Facts | None = None
        self._lease: Lease | None = None
        self._place = Place(config) if config.labgrid_place else None
        self._is_set_up = False

    @property
    def shell(self) -> Shell:
        if self._shell is None:
            device = self._place.addressed() if self._place else self._config
            if not self._is_set_up:
                call_hook(self._hooks, "pytest_qnn_device_setup", device)
                self._is_set_up = True
            transport = call_hook(self._hooks, "pytest_qnn_transport", device)
            if not transport:
                transport = _built_in_transport(device)
            log = CommandLog(device.name, device.secrets)
            self._shell = Shell(transport, device.timeout, path=str(device.env.get("PATH", "")), log=log)
        return self._shell

    @property
    def is_probed(self) -> bool:
        return self._facts is not None

    @property
    def facts(self) -> Facts:
        if self._facts is None:
            self._facts = probe(self.shell, self._config)
        return self._facts

    @property
    def lease(self) -> Lease:
        if self._lease is None:
            device = self._config
            is_untimed_emulator = device.transport == "local" and self.facts.emulated and device.latency != "measured"
            is_shared = is_untimed_emulator and self._may_share and not device.lease
            self._lease = Lease(self.shell, self.facts.lease_folder, is_shared)
        return self._lease

    def try_acquire(self, purpose: str) -> str | None:
        """Try to take the labgrid place, if any, and then the lease. Return None if they are ours, or else a holder."""
        if self._place:
            holder = self._place.try_acquire()
            if holder:
                return holder
        return self.lease.try_acquire(purpose)

    def release(self, link_is_up: bool) -> None:
        """Give up the lease and the labgrid place. If the link is down, drop that and keep the place."""
        if self._lease:
            self._lease.release(link_is_up)
        if self._shell and not link_is_up:
            self._shell.transport.close()
        if self._place and link_is_up:
            self._place.release()

    def leave_queue(self) -> None:
        """Give up our place among those who wait for the lease."""
        if self._lease:
            self._lease.leave_queue()

    def recover(self, error: Exception) -> bool:
        """Call the recovery hook, and return whether it says that the device is worth trying again."""
        return bool(call_hook(self._hooks, "pytest_qnn_device_recover", self._config, error=error))

    def close(self) -> None:
        """Disconnect, and call the teardown hook if the setup hook was called."""
        if self._shell:
            self._shell.transport.close()
        if self._is_set_up:
            self._is_set_up = False
            call_hook(self._hooks, "pytest_qnn_device_teardown", self._config)
