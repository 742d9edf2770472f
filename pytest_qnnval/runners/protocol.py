"""What a runner is given and gives back. The executor verifies what comes back, whichever runner it is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from ..artifacts.inputs import InputSet
from ..artifacts.programs import Program
from ..config.sdk import Runtime
from ..targets.files import RemoteFile
from ..targets.target import Target


@dataclass(frozen=True)
class Job:
    """One process that runs `count` inferences, cycling through `inputs`, and goes on until `seconds` have passed."""

    target: Target
    runtime: Runtime
    program: Program
    inputs: Sequence[InputSet]
    folder: str
    """A path on the target that does not exist yet."""
    logs: Path
    """Where the logs of a failure go on the host."""
    count: int
    seconds: float = 0
    keep_outputs: bool = False
    profile: Literal["basic", "detailed"] | None = None


@dataclass(frozen=True)
class Launch:
    completed: int
    outputs: list[dict[str, RemoteFile]] = field(default_factory=list)
    execute_us: list[float] = field(default_factory=list)
    accelerator_us: list[float] = field(default_factory=list)
    load_us: float | None = None
    op_cycles: dict[str, int] = field(default_factory=dict)
    runtime_build: str | None = None
    log: str = ""


class Runner(Protocol):
    name: str

    def launch(self, job: Job) -> Launch: ...
