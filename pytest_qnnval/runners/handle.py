"""What a test's run needs of a device, whether or not that has a shell: to hold it, and to get executors for it."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..config.device import DeviceConfig
from ..config.sdk import Sdk
from .executor import Executor
from .protocol import Runner


@dataclass(frozen=True)
class System:
    """What a device turned out to be once it was reached."""

    emulated: bool
    os: str
    build: str
    identity: str


class DeviceHandle(Protocol):
    """One entry of devices.toml, as one process reaches it."""

    config: DeviceConfig
    events: list[str]
    """Retries and the like, for the record. Whoever takes them clears the list."""

    @property
    def system(self) -> System:
        """What the device is. It is known once the device has been held."""

    def try_hold(self, purpose: str) -> str | None:
        """Try to take the device for `purpose`, which waiters see. Return None if it is ours, or else who has it."""

    def require_configured_soc(self) -> None:
        """Raise `UsageError` if the device reports another SoC than its entry states."""

    def executor(self, runner: Runner | None, sdk: Sdk | None, scratch: Path, logs: Path) -> Executor:
        """Make an executor with this runner and this SDK's runtime. For either, None means the device's own.

        Pulled tensors go into the host's folder `scratch`, and the logs of failed launches into `logs`.
        """

    def set_aside(self) -> AbstractContextManager[None]:
        """Let go for the block, so that waiting for a second device cannot deadlock with another test."""

    def release(self) -> None:
        """Let go of the device at the end of a test, and keep its connection."""

    def close(self) -> None:
        """Let go of the device and disconnect, at the end of the run."""
