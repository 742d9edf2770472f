"""The `Runner` protocol, with the `Job` that a runner is given and the `Launch` that it returns."""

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
    """A request to a runner: run one program on a target for some inferences.

    The runner makes `count` inferences, cycling through `inputs`, and goes on until `seconds` have passed. The plugin
    makes jobs. A job is frozen, so a runner that wraps another passes on a changed copy.

    Attributes:
        target: The device, whose lease is held. `target.config` is its entry of `devices.toml`.
        runtime: The QNN runtime to use. Its `sdk` is `None` if that is the one installed on the device.
        program: What to run: `path` is the file on the host, `graph` the graph in it, and `label` its name in messages.
        inputs: The input sets. Each inference takes one, whose `files` map tensor names to raw files on the host.
        folder: A path on the target that does not exist yet, for the launch's files. The plugin removes it afterwards.
        logs: The folder on the host for the logs of a failure.
        count: How many inferences to make: exactly this many, or with `seconds` at least this many.
        seconds: For how many seconds to keep making inferences, as in a heat soak. The default, 0, stops at `count`.
        keep_outputs: Whether to leave each input's outputs on the target, and list them in `Launch.outputs`. The
            default is `False`.
        profile: `"basic"` to time each inference, or `"detailed"` to count each op's cycles as well. The default,
            `None`, asks for no timings.

    Example:
        ::

            def launch(self, job):
                print(f"{job.count} inferences of {job.program.label} on {job.target.config.name}")
                return self.default.launch(dataclasses.replace(job, logs=job.logs / "wrapped"))
    """

    target: Target
    runtime: Runtime
    program: Program
    inputs: Sequence[InputSet]
    folder: str
    logs: Path
    count: int
    seconds: float = 0
    keep_outputs: bool = False
    profile: Literal["basic", "detailed"] | None = None


@dataclass(frozen=True)
class Launch:
    """A runner's answer to a `Job`: how many inferences it made, with their outputs or timings.

    The plugin verifies every launch. One that is not a whole answer to its job is an infrastructure error. Only
    `completed` is required: the other fields default to empty or `None`.

    Attributes:
        completed: How many inferences were made. It must equal the job's `count`, or may exceed that if the job has
            `seconds`.
        outputs: If the job has `keep_outputs`, one mapping for each of its inputs, from the name of every output of the
            graph to a `RemoteFile(folder, path, size, digest)`. The file must really be on the target. Its size is in
            bytes, and its digest in lower-case hex, by the target's hash algorithm.
        execute_us: The duration of each inference as its caller saw it, in microseconds. A job with a `profile` needs
            `count` of them, and none may be 0.
        accelerator_us: The time that each inference took on the accelerator, in microseconds: `count` of them, or none.
        load_us: The time that it took to load the program, in microseconds.
        op_cycles: The cycles of each op in one inference, by the op's name, for a `"detailed"` profile.
        runtime_build: The build id that the runtime reported. If the job's runtime is an SDK, it must be that release.
        log: What the program printed. Up to three of its error lines become warnings.

    Example:
        ::

            Launch(completed=3, execute_us=[812.0, 790.5, 801.2], load_us=15_300.0)
    """

    completed: int
    outputs: list[dict[str, RemoteFile]] = field(default_factory=list)
    execute_us: list[float] = field(default_factory=list)
    accelerator_us: list[float] = field(default_factory=list)
    load_us: float | None = None
    op_cycles: dict[str, int] = field(default_factory=dict)
    runtime_build: str | None = None
    log: str = ""


class Runner(Protocol):
    """A way to run programs on a target with a shell. The hook `pytest_qnn_runner` returns one.

    Any object with these two members will do, and it often wraps the runner that the hook gets as `default`.

    Attributes:
        name: What messages and records call the runner.

    Example:
        ::

            class Logging:
                def __init__(self, default):
                    self.default = default
                    self.name = default.name

                def launch(self, job):
                    launch = self.default.launch(job)
                    print(job.program.label, launch.log)
                    return launch


            def pytest_qnn_runner(device, default):
                return Logging(default) if default else None
    """

    name: str

    def launch(self, job: Job) -> Launch:
        """Run a job on its target, and wait for it to end.

        On an emulated target, several threads may call this at once. Any exception that is not one of the plugin's own
        becomes an `InfrastructureError`.

        Args:
            job: What to run, on which inputs, and what to keep.

        Returns:
            The number of inferences that were made, with the outputs or timings that the job asks for.

        Raises:
            LaunchError: The program crashed or hung. That is the model's failure if its baseline runs.
            LinkError: The connection dropped or froze. The job is tried again, in a new folder.
            InfrastructureError: The device failed in another way.
            UsageError: This runner cannot run the job as it is configured.
        """
