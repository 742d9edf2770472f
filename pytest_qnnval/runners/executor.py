"""The `Executor` protocol, which is all that a check knows of a device: outputs, timings, sensors and facts."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from ..artifacts.inputs import InputSet
from ..artifacts.programs import Program
from ..config.device import DeviceConfig
from ..config.sdk import Runtime
from .protocol import Launch

Hashes = dict[str, str]
"""The digests of one inference's outputs, by tensor name."""
Key = tuple[int, str]
"""One output of one inference: the number of the input, and the tensor's name."""
Chooser = Callable[[dict[int, Hashes]], Iterable[Key]]
"""Given a batch's hashes by input number, the tensors to pull before the batch is deleted."""


def pull_nothing(batch: dict[int, Hashes]) -> Iterable[Key]:
    """A `Chooser` for a caller that needs only hashes."""
    return ()


def pull_everything(batch: dict[int, Hashes]) -> Iterable[Key]:
    """A `Chooser` of every output of every input."""
    keys = []
    for number, hashes in batch.items():
        keys += [(number, name) for name in hashes]
    return keys


@dataclass
class Outputs:
    """The hash of each output for each input, and the host's copies of those that were pulled."""

    algorithm: str = "sha256"
    hashes: list[Hashes] = field(default_factory=list)
    files: dict[Key, Path] = field(default_factory=dict)


Step = Callable[[Program, InputSet], Outputs]
"""Runs one graph on one input, and brings all of its outputs to the host."""


@dataclass(frozen=True)
class Queue:
    """How a device is timed if each launch is a job that waits for any one of several like boards."""

    launches: int
    """The default number of launches in a measurement."""
    samples: int
    """The default number of inferences in a launch."""
    at_once: int
    """How many jobs may be under way together."""


NO_TURNS = "jobs may run on different boards, so two builds cannot be timed in turns on one"


class Executor(Protocol):
    """Runs programs on one device that is held, with one runner and one runtime. What it returns is complete.

    The runner is the tool that executes a program there, such as qnn-net-run. The runtime is the QNN libraries that it
    loads. `ShellExecutor` implements this for adb, SSH and the local shell, and `ai_hub/` for hosted boards.

    A crash or hang of a program raises `LaunchError`, and any other fault of the device `InfrastructureError`.
    """

    device: DeviceConfig
    runner_name: str
    runtime: Runtime
    runtime_build: str | None
    """The runtime's release, as the latest launch reported it."""
    parallel_runs: int
    """How many untimed runs may go on at once."""
    warnings: list[str]
    queue: Queue | None
    """None if launches run one after the other on one board."""

    @property
    def interruptions(self) -> int:
        """How often the device has been lost and taken again."""

    def environment(self) -> str:
        """A key for all that is known of where a program runs: the device, its system, the runner and the runtime."""

    def check(self, program: Program) -> None:
        """Refuse a program that cannot run here, without running it."""

    def outputs(self, program: Program, inputs: Sequence[InputSet], choose: Chooser = pull_nothing) -> Outputs:
        """Run each input once, and bring to the host the tensors that `choose` names."""

    def timings(
        self, program: Program, inputs: Sequence[InputSet], count: int, profile: Literal["basic", "detailed"] = "basic"
    ) -> Launch:
        """Time `count` inferences in one process. A queue may give fewer."""

    def launch(self, program: Program, inputs: Sequence[InputSet], count: int, seconds: float = 0) -> Launch:
        """Run the program and discard its outputs, as a heat soak does. The launch has its log."""

    def sensors(self) -> tuple[dict[str, float], int | None]:
        """The NPU's temperatures by zone, in degrees Celsius, and Android's thermal status, where they are shown."""

    def under_load(self, command: str) -> AbstractContextManager[None]:
        """Keep a command running on the device for the whole block. Doubts that it did any work go to `warnings`."""

    def require_intact_files(self) -> None:
        """Raise if a file that was sent to the device has since been damaged, before a build is blamed for that."""


class CountedLoad(Protocol):
    """A program that runs in the background."""

    inferences: int
    """How many it made beside the timed launches. It is known once the program has been stopped."""

    def counting(self) -> AbstractContextManager[None]:
        """Count the inferences that it makes during the block, which holds one timed launch."""


@runtime_checkable
class RunsBeside(Protocol):
    """An executor that may be able to run one program while another is timed."""

    def repeating(self, program: Program, inputs: Sequence[InputSet]) -> AbstractContextManager[CountedLoad]:
        """Keep a program making inferences for the whole block. If it stops, that error replaces any other."""


@runtime_checkable
class KeepsLoaded(Protocol):
    """An executor that may be able to keep a binary loaded between the steps of a loop."""

    def can_stay_loaded(self, program: Program) -> bool:
        """Whether `loaded` works for this program."""

    def loaded(self, program: Program) -> AbstractContextManager[Step]:
        """Keep this program's file loaded for the block, and yield a function that runs any of its graphs."""
