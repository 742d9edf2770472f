"""What a check has at hand: one test's device, SDK and folders."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeGuard, TypeVar

from ..artifacts.builds import Build, Loader, Program
from ..artifacts.declarations import Binary, Model, Recipe, only_file
from ..artifacts.inputs import Sample, digest_of, prepare_inputs
from ..artifacts.tflite_files import read_tflite
from ..compile.builder import Builder
from ..compile.cpu import build_for_cpu, load_for_cpu
from ..config.sdk import Sdk
from ..config.settings import Settings
from ..errors import LaunchError, UsageError
from ..host.files import locate
from ..records.results import BinaryFacts, Setup
from ..runners.choice import choose_runner, choose_runtime, runtime_of
from ..runners.delegate import DelegateRunner
from ..runners.executor import Executor
from ..targets.target import Target
from .blame import blame

T = TypeVar("T")


@dataclass
class Context:
    settings: Settings
    hooks: Any
    target: Target
    folders: Sequence[Path]
    """Where relative paths are looked up."""
    results: Path
    scratch: Path
    """Shared by the processes of this run, and deleted at its end."""
    evidence: Path
    """This test's own folder, for tensors and logs."""
    progress: Callable[[str], None]
    visiting: Callable[[str], AbstractContextManager["Context"]]
    """Holds another device, by name, in place of this one."""
    keep_golden: bool = False
    _executors: dict[Sdk | Program | None, Executor] = field(default_factory=dict)

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.settings.build_sdk(), self.settings.cache, self.folders)

    def builder(self, sdk: Sdk | None = None) -> Builder:
        chip = self.target.config.chip
        return Builder(self.settings, sdk or self.settings.build_sdk(), chip, self.folders, self.progress)

    def executor(self, sdk: Sdk | None = None) -> Executor:
        """For the device's own runtime, or that of `sdk`."""
        if sdk not in self._executors:
            runner = choose_runner(self.target, self.settings, self.hooks)
            runtime = runtime_of(sdk, self.settings) if sdk else choose_runtime(self.target, self.settings)
            self._executors[sdk] = Executor(self.target, runner, runtime, self.scratch / "pulled", self.evidence)
        return self._executors[sdk]

    def take_warnings(self) -> list[str]:
        found = [warning for executor in self._executors.values() for warning in executor.warnings]
        for executor in self._executors.values():
            executor.warnings.clear()
        return list(dict.fromkeys(found))

    @property
    def is_estimated(self) -> bool:
        default = "estimated" if self.target.facts.emulated else "measured"
        return (self.target.config.latency or default) == "estimated"

    @property
    def place(self) -> str:
        device = self.target.config
        return f"on {device.name} ({device.chip.name}{', emulated' if self.target.facts.emulated else ''})"

    def build(self, recipe: Recipe) -> Binary:
        return (
            build_for_cpu(self.builder(), recipe)
            if self.target.config.backend == "cpu"
            else self.builder().build(recipe)
        )

    def load(self, binary: Any, with_twins: bool = False) -> Build:
        if is_tflite(binary):
            return self._load_tflite(binary)
        binary = binary if isinstance(binary, Binary) else Binary(binary)
        if self.target.config.backend == "cpu":
            runtime = self.executor().runtime.sdk or self.settings.build_sdk()
            return load_for_cpu(self.builder(), runtime, binary, with_twins)
        return self.loader.load(binary, with_twins)

    def _load_tflite(self, model: Model) -> Build:
        program = read_tflite(locate(only_file(model, "The delegate"), self.folders, "model"), model.name)
        runner, runtime = DelegateRunner(model.delegate_options), choose_runtime(self.target, self.settings)
        self._executors[program] = Executor(self.target, runner, runtime, self.scratch / "pulled", self.evidence)
        return Build(Binary(program.path, inputs=model.inputs), program, (), None)

    def executor_for(self, build: Build) -> Executor:
        """The delegate's for a TFLite model, and else the device's own."""
        return self._executors.get(build.shipped) or self.executor()

    def baseline_of(self, candidate: Build, with_twins: bool = False) -> Build | None:
        """The same build without P, if the candidate was built here at a P point."""
        recipe = candidate.binary._recipe
        if recipe is None or not recipe.p:
            return None
        baseline = self.build(Recipe(recipe.model, 0, recipe.o, with_twins and recipe.layers, candidate.binary.graph))
        return self.load(baseline, with_twins)

    def run_or_blame(self, build: Build, program: Program, job: Callable[[Program], T]) -> T:
        """Do `job` with one of a build's programs. A crash is the model's only if the baseline's survives the job."""

        def counterpart() -> Program | None:
            is_shipped = program is build.shipped
            found = self.baseline_of(build, with_twins=not is_shipped)
            if found is None:
                return None
            # A twin that exposes fewer layers has a lighter job, and its survival would show nothing.
            names = {spec.name for spec in program.graph.outputs}
            twins = (twin for twin in found.twins if names <= {spec.name for spec in twin.graph.outputs})
            return found.shipped if is_shipped else next(twins, None)

        try:
            return job(program)
        except LaunchError as error:
            raise blame(error, self.executor_for(build), counterpart, job) from None

    def samples(self, inputs: Any, *builds: Build, default: str | None = None) -> list[Sample]:
        source = next((s for s in (inputs, *(build.binary.inputs for build in builds), default) if s is not None), None)
        if source is None:
            raise UsageError(
                f"There are no inputs for {builds[0].shipped.label}. Give inputs to the check, the Model or the "
                'Binary; "random" is seeded random data.'
            )
        return prepare_inputs(source, builds[0].shipped.graph.inputs, self.folders, self.scratch / "inputs")


def is_tflite(model: Any) -> TypeGuard[Model]:
    return isinstance(model, Model) and model.path.suffix.lower() == ".tflite"


def require_model(model: Any) -> Model:
    if isinstance(model, Binary):
        raise UsageError(f"{model} is already compiled, and this needs a Model.")
    return model if isinstance(model, Model) else Model(model)


def facts_of(build: Build) -> BinaryFacts:
    program, manifest = build.shipped, build.manifest
    return BinaryFacts(
        model=build.model_name,
        sha256=program.sha256,
        graph=program.graph.name,
        twins=tuple(twin.sha256 for twin in build.twins),
        sdk_build=program.info.sdk_build,
        soc_model=program.info.soc_model,
        arch=program.info.arch,
        o=program.graph.o,
        vtcm_mb=program.graph.vtcm_mb,
        hvx_threads=program.graph.hvx_threads,
        p=manifest.options.p if manifest else None,
        model_sha256=manifest.model_sha256 if manifest else None,
        converter=manifest.converter if manifest else None,
        compiler=manifest.compiler if manifest else None,
        estimate=build.notes.estimate,
    )


def setup_of(executor: Executor, samples: Sequence[Sample]) -> Setup:
    return Setup(
        runner=executor.runner_name,
        runtime_build=executor.runtime_build,
        perf_profile=executor.target.config.perf_profile,
        inputs_digest=digest_of(samples),
        input_count=len(samples),
    )
