"""What a check has at hand: one test's device, backends, executors and folders."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from ..backends import backend_for
from ..backends.protocol import Backend, Build, BuildSite, Subject
from ..compile.kept_reference import KeptReference
from ..config.device import DeviceConfig
from ..config.sdk import Sdk
from ..config.settings import Settings
from ..runners.executor import Executor
from .feedback import GivenOutputs


@dataclass(frozen=True)
class Folders:
    """Where a check writes."""

    results: Path
    scratch: Path
    """A folder that is shared by the processes of this run, and deleted at its end."""
    evidence: Path
    """This test's own folder, for tensors and logs."""


@dataclass(frozen=True)
class Context:
    """The surroundings of one test on one device."""

    site: BuildSite
    is_emulated: bool
    folders: Folders
    executor_of: Callable[[Backend, Sdk | None], Executor]
    """The executor for a backend's builds, on the device's own runtime or on an SDK's."""
    on_other_device: Callable[[str], AbstractContextManager["Context"]]
    """Holds another device, by name, in place of this one."""
    keep_golden: bool = False
    """Whether compared tensors are kept in the results folder, and not only their hashes."""
    given_outputs: GivenOutputs = field(default_factory=GivenOutputs)
    kept_reference: KeptReference | None = None
    """Set while a loop is rolled out on an ONNX reference."""

    @property
    def device(self) -> DeviceConfig:
        return self.site.device

    @property
    def settings(self) -> Settings:
        return self.site.settings

    @property
    def is_estimated(self) -> bool:
        """Whether latency comes from the compiler's estimates, and nothing is timed."""
        if self.device.latency:
            return self.device.latency == "estimated"
        return self.is_emulated

    @property
    def place(self) -> str:
        """Where a check ran, as words for its summary: "on phone (SM8650)"."""
        emulated = ", emulated" if self.is_emulated else ""
        return f"on {self.device.name} ({self.device.chip.name}{emulated})"

    def progress(self, line: str) -> None:
        """Tell the user what the check is doing now."""
        self.site.progress(line)

    def backend(self, subject: Subject) -> Backend:
        """The backend that builds and loads a model or binary for this device."""
        return backend_for(subject, self.site)

    def load(self, subject: Subject, with_twins: bool = False) -> Build:
        """Load a binary with its backend, and its twins too if they are asked for."""
        return self.backend(subject).load(subject, with_twins)

    def executor(self, build: Build, sdk: Sdk | None = None) -> Executor:
        """The executor that runs a build, on the device's own runtime or on that of `sdk`."""
        return self.executor_of(build.backend, sdk)
