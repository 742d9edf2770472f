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
    return run_folder / ".scratch"


def remove_scratch(run_folder: Path) -> None:
    shutil.rmtree(scratch_of(run_folder), ignore_errors=True)
    with suppress(OSError):
        run_folder.rmdir()  # if the run left nothing else


OpenDevice = Callable[[DeviceConfig, Settings, Site], DeviceHandle]


def _open_device(config: DeviceConfig, settings: Settings, site: Site) -> DeviceHandle:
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
    upgrade_from: Sdk | None = None
    open_device: OpenDevice = _open_device
    supply: Supply | None = None

    def __post_init__(self) -> None:
        self._handles: dict[str, DeviceHandle] = {}
        self._site = Site(self.hooks, self.progress, scratch_of(self.run_folder) / "away")

    def handle(self, device: DeviceConfig) -> DeviceHandle:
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
        """What only a probe shows must be as on the member that this run reached first, in whichever process."""
        mine = (handle.config.name, "the emulator" if handle.system.emulated else f"{handle.system.os} hardware")
        seen = Cache(scratch_of(self.run_folder))
        first = seen.entry("pools", key_of(pool.name), tuple[str, str], lambda _: mine)[1]
        if first[1] != mine[1]:
            raise UsageError(
                f"The members of the pool {pool.name!r} are not alike: {first[0]} is {first[1]}, and {mine[0]} is "
                f"{mine[1]}. A test's verdict would depend on which one is free, so give each its own pool."
            )

    def take_events(self) -> list[str]:
        events = [event for handle in self._handles.values() for event in handle.events]
        for handle in self._handles.values():
            handle.events.clear()
        return events

    def close(self) -> None:
        with closing(self.settings.cache):
            while self._handles:
                self._handles.popitem()[1].close()
