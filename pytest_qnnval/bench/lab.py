"""One process's share of a run: its settings, folders and connections."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config.device import DeviceConfig
from ..config.sdk import Sdk
from ..config.settings import Choice, Settings
from ..errors import CheckFailed, UsageError
from ..host.cache import Cache, key_of
from ..targets.pool import hold_any
from ..targets.preflight import check_soc
from ..targets.target import Site, Target


def scratch_of(run_folder: Path) -> Path:
    return run_folder / ".scratch"


def remove_scratch(run_folder: Path) -> None:
    shutil.rmtree(scratch_of(run_folder), ignore_errors=True)
    with suppress(OSError):
        run_folder.rmdir()  # if the run left nothing else


@dataclass
class Lab:
    settings: Settings
    hooks: Any
    run_folder: Path
    progress: Callable[[str], None]
    keep_golden: bool = False
    upgrade_from: Sdk | None = None

    def __post_init__(self) -> None:
        self._targets: dict[str, Target] = {}
        self._site = Site(self.hooks, self.progress, scratch_of(self.run_folder) / "away")

    def target(self, device: DeviceConfig) -> Target:
        if device.name not in self._targets:
            partner = self.settings.device(device.lease) if device.lease not in (None, device.name) else None
            if partner and partner.lease not in (None, partner.name):
                raise UsageError(
                    f"Device {device.name!r} shares the lease of {partner.name!r}, which shares another's."
                )
            self._targets[device.name] = Target(device, partner, self._site)
        return self._targets[device.name]

    def hold(self, choice: Choice, purpose: str) -> Target:
        return hold_any([self.target(member) for member in choice.members], purpose, self.progress)

    def admit(self, choice: Choice, target: Target) -> None:
        """Refuse a device that is not what the run asked for."""
        check_soc(target.config, target.facts)
        if self.settings.require_hardware and target.facts.emulated:
            raise CheckFailed(f"Hardware is required, and device {target.config.name!r} is emulated.")
        if len(choice.members) > 1:
            self._require_like_members(choice, target)

    def _require_like_members(self, pool: Choice, target: Target) -> None:
        """What only a probe shows must be as on the member that this run reached first, in whichever process."""
        mine = (target.config.name, "the emulator" if target.facts.emulated else f"{target.facts.os} hardware")
        seen = Cache(scratch_of(self.run_folder))
        first = seen.entry("pools", key_of(pool.name), tuple[str, str], lambda _: mine)[1]
        if first[1] != mine[1]:
            raise UsageError(
                f"The members of the pool {pool.name!r} are not alike: {first[0]} is {first[1]}, and {mine[0]} is "
                f"{mine[1]}. A test's verdict would depend on which one is free, so give each its own pool."
            )

    def take_events(self) -> list[str]:
        events = [event for target in self._targets.values() for event in target.events]
        for target in self._targets.values():
            target.events.clear()
        return events

    def close(self) -> None:
        while self._targets:
            self._targets.popitem()[1].close()
