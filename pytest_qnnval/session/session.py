"""A process's devices, and the scratch folder that the processes of a run share."""

import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config.device import HOSTED, DeviceConfig
from ..config.sdk import Sdk
from ..config.settings import DeviceGroup, Settings
from ..errors import UsageError
from ..host.cache import Cache, key_of
from ..host.handover import Supply
from ..runners.ai_hub.device import HubDevice
from ..runners.handle import DeviceHandle
from ..runners.shell_device import ShellDevice
from ..targets.target import Site
from . import gate
from .waiting import hold_any


def scratch_of(run_folder: Path) -> Path:
    """The folder that the processes of a run share, and that is deleted at its end."""
    return run_folder / ".scratch"


def remove_scratch(run_folder: Path) -> None:
    """Delete a run's scratch folder, and the run's own folder if that leaves it empty."""
    shutil.rmtree(scratch_of(run_folder), ignore_errors=True)
    with suppress(OSError):
        run_folder.rmdir()  # if the run left nothing else


OpenDevice = Callable[[DeviceConfig, Settings, Site], DeviceHandle]


def _open_device(config: DeviceConfig, settings: Settings, site: Site) -> DeviceHandle:
    """The handle for a device with a shell, as over adb or SSH, or else for one that AI Hub hosts."""
    if config.transport != HOSTED:
        return ShellDevice(config, settings, site)
    settings.require_named(config.name)
    return HubDevice(config, settings, site.progress)


@dataclass
class Session:
    """One process's share of a run: its settings, its folders, and a handle for each device that it has used."""

    settings: Settings
    hooks: Any
    run_folder: Path
    progress: Callable[[str], None]
    keep_golden: bool = False
    """Whether compared tensors are kept in the results folder, and not only their hashes."""
    upgrade_from: Sdk | None = None
    """The old SDK of `--qnn-upgrade-from`."""
    open_device: OpenDevice = _open_device
    supply: Supply | None = None
    """The folder of `--qnn-builds`, if there is one."""

    def __post_init__(self) -> None:
        self._handles: dict[str, DeviceHandle] = {}
        self._site = Site(self.hooks, self.progress, scratch_of(self.run_folder) / "away")

    def handle(self, device: DeviceConfig) -> DeviceHandle:
        """This process's one handle for a device, which is opened on first use."""
        if device.name not in self._handles:
            self._handles[device.name] = self.open_device(device, self.settings, self._site)
        return self._handles[device.name]

    def hold(self, group: DeviceGroup, purpose: str, test_limit: float | None = None) -> DeviceHandle:
        """Wait for the first free device of a group, for no longer than the test's own time limit."""
        return hold_any([self.handle(member) for member in group.members], purpose, self.progress, test_limit)

    def admit(self, group: DeviceGroup, handle: DeviceHandle) -> None:
        """Refuse a device that is not what the run asked for."""
        handle.require_configured_soc()
        gate.admit_device(self.settings, handle.config.name, handle.system.emulated)
        if len(group.members) > 1:
            self._require_like_members(group, handle)

    def _require_like_members(self, pool: DeviceGroup, handle: DeviceHandle) -> None:
        """Refuse a pool's member whose system differs from that of the first one reached, in whichever process.

        Only a probe shows the system, so the configuration cannot be checked for this.
        """
        name = handle.config.name
        system = "the emulator" if handle.system.emulated else f"{handle.system.os} hardware"
        shared = Cache(scratch_of(self.run_folder))
        _, first = shared.entry("pools", key_of(pool.name), tuple[str, str], lambda _: (name, system))
        first_name, first_system = first
        if first_system != system:
            raise UsageError(
                f"The members of the pool {pool.name!r} are not alike: {first_name} is {first_system}, and {name} is "
                f"{system}. A test's verdict would depend on which one is free, so give each its own pool."
            )

    def take_events(self) -> list[str]:
        """What has happened to the devices since the last call, such as retries."""
        events: list[str] = []
        for handle in self._handles.values():
            events += handle.events
            handle.events.clear()
        return events

    def close(self) -> None:
        """Close every device, and then the cache."""
        with closing(self.settings.cache):
            while self._handles:
                _, handle = self._handles.popitem()
                handle.close()
