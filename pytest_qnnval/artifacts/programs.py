"""`Program`: one graph of one file, as a backend hands it to a runner."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ..host.cache import key_of
from ..host.digests import file_digest
from .info import BinaryInfo, GraphInfo
from .op_packages import OpPackage
from .tensors import TensorSpec


@dataclass(frozen=True)
class Program:
    """One graph of one file, which is what a runner runs."""

    path: Path
    sha256: str
    info: BinaryInfo
    graph: GraphInfo
    label: str
    library: str | None = "libQnnHtp.so"
    """The QNN backend library that runs it, or None if its runner chooses one."""
    is_context: bool = True
    """Whether the file is a compiled context, and not a model that is composed as it is loaded."""
    op_packages: tuple[OpPackage, ...] = ()
    model: str | None = None
    exposes_all: bool = False
    """Whether the runner is to output every layer. A model that is composed as it is run has no twin for that."""
    options: tuple[tuple[str, str], ...] = ()
    """Settings for its runner, such as the delegate's."""
    own_graphs: tuple[str, ...] = ()
    """The graphs that its container runs, if the context also holds the graphs of other models."""

    @property
    def identity(self) -> str:
        """A key for all that the program's results depend on, apart from the device and the inputs."""
        packages = [package.argument(file_digest(package.library)) for package in self.op_packages]
        return key_of(self.sha256, self.graph, self.library, self.options, packages)

    def stated(self) -> dict[str, object]:
        """The build settings that the binary states, by the names that messages use. None is one that it does not."""
        return {
            "SDK build": self.info.sdk_build,
            "soc_model": self.info.soc_model,
            "arch": self.info.arch,
            "O": self.graph.o,
            "VTCM MB": self.graph.vtcm_mb,
            "share_weights": self.info.shares_weights if len(self.info.graphs) > 1 else None,
        }

    def stated_difference(self, other: "Program") -> str | None:
        """The first setting that both programs state, and state differently, in words."""
        theirs = other.stated()
        for key, mine in self.stated().items():
            if None not in (mine, theirs[key]) and mine != theirs[key]:
                return f"{key} is {mine} in {self.label} and {theirs[key]} in {other.label}"
        return None


def output_specs(programs: Iterable[Program]) -> dict[str, TensorSpec]:
    """The outputs of all these programs, by name. Of several with one name, the last program's is kept."""
    specs = {}
    for program in programs:
        for spec in program.graph.outputs:
            specs[spec.name] = spec
    return specs
