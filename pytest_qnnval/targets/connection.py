"""One entry of devices.toml, reached through its transport. Users' hooks are called from here."""

from typing import Any

from ..config.device import DeviceConfig
from ..errors import InfrastructureError, QnnvalError, UsageError, did_you_mean
from ..transports.protocol import Transport
from ..transports.shell import Shell
from .lease import Lease
from .probe import Facts, probe


def call_hook(hooks: Any, name: str, device: DeviceConfig, **arguments: Any) -> Any:
    try:
        return getattr(hooks, name)(device=device, **arguments)
    except QnnvalError:
        raise
    except Exception as error:
        raise InfrastructureError(f"{name} failed for device {device.name!r}: {error!r}.") from error


def _built_in_transport(device: DeviceConfig) -> Transport:
    if device.transport == "local":
        from ..transports.local import LocalTransport

        return LocalTransport()
    hint = did_you_mean(device.transport, ("local", "adb", "ssh"))
    raise UsageError(f"Device {device.name!r} has the transport {device.transport!r}, which nothing provides. {hint}")


class Connection:
    def __init__(self, config: DeviceConfig, hooks: Any) -> None:
        self._config = config
        self._hooks = hooks
        self._shell: Shell | None = None
        self._facts: Facts | None = None
        self._lease: Lease | None = None
        self._is_set_up = False

    @property
    def shell(self) -> Shell:
        if self._shell is None:
            device = self._config
            if not self._is_set_up:
                call_hook(self._hooks, "pytest_qnn_device_setup", device)
                self._is_set_up = True
            transport = call_hook(self._hooks, "pytest_qnn_transport", device) or _built_in_transport(device)
            self._shell = Shell(transport, device.timeout, str(device.env.get("PATH", "")))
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
            self._lease = Lease(self.shell, self.facts.lease_folder)
        return self._lease

    def try_acquire(self, purpose: str) -> str | None:
        return self.lease.try_acquire(purpose)

    def release(self, link_is_up: bool) -> None:
        if self._lease:
            self._lease.release(link_is_up)
        if self._shell and not link_is_up:
            self._shell.transport.close()

    def recover(self, error: Exception) -> bool:
        return bool(call_hook(self._hooks, "pytest_qnn_device_recover", self._config, error=error))

    def close(self) -> None:
        if self._shell:
            self._shell.transport.close()
        if self._is_set_up:
            self._is_set_up = False
            call_hook(self._hooks, "pytest_qnn_device_teardown", self._config)
