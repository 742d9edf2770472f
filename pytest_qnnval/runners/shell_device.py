"""The handle of a device with a shell."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..config.device import DeviceConfig
from ..config.sdk import Sdk
from ..config.settings import Settings
from ..errors import UsageError
from ..targets.preflight import check_soc
from ..targets.target import Site, Target
from .choice import choose_runner, choose_runtime, runtime_of
from .handle import System
from .protocol import Runner
from .shell_executor import ShellExecutor


def _lease_partner(config: DeviceConfig, settings: Settings) -> DeviceConfig | None:
    """The other device whose lease this one shares, if its `lease` key names one."""
    if not config.lease or config.lease == config.name:
        return None
    partner = settings.device(config.lease)
    if partner.lease not in (None, partner.name):
        raise UsageError(f"Device {config.name!r} shares the lease of {partner.name!r}, which shares another's.")
    return partner


class ShellDevice:
    """The `DeviceHandle` of a target behind the local, adb, SSH or a third party's transport."""

    def __init__(self, config: DeviceConfig, settings: Settings, site: Site) -> None:
        self.config = config
        self.target = Target(config, _lease_partner(config, settings), site)
        self.events = self.target.events
        self._settings = settings
        self._hooks = site.hooks

    @property
    def system(self) -> System:
        facts = self.target.facts
        return System(emulated=facts.emulated, os=facts.os, build=facts.build or facts.release, identity=facts.identity)

    def try_hold(self, purpose: str) -> str | None:
        return self.target.try_hold(purpose)

    def require_configured_soc(self) -> None:
        check_soc(self.config, self.target.facts)

    def executor(self, runner: Runner | None, sdk: Sdk | None, scratch: Path, logs: Path) -> ShellExecutor:
        if not runner:
            runner = choose_runner(self.target, self._settings, self._hooks)
        runtime = runtime_of(sdk, self._settings) if sdk else choose_runtime(self.target, self._settings)
        return ShellExecutor(self.target, runner, runtime, scratch, logs)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        self.target.step_aside()
        try:
            yield
        finally:
            self.target.retrying(self.target.confirm_lease)

    def release(self) -> None:
        self.target.release()

    def close(self) -> None:
        self.target.close()
