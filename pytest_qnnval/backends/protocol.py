"""What a backend has to do, and the build that it gives to a check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from ..artifacts.declarations import Binary, BuiltBinary, Model, Recipe
from ..artifacts.manifest import GraphNotes, Manifest, layers_of
from ..artifacts.onnx_files import digest_with, external_data
from ..artifacts.programs import Program, output_specs
from ..config.device import DeviceConfig
from ..config.sdk import Sdk
from ..config.settings import Settings
from ..errors import UsageError
from ..host.digests import file_digest
from ..host.files import PathLike
from ..host.handover import Made, Need, Supply
from ..runners import Launch, Runner

T = TypeVar("T")
Subject = Binary | Model | PathLike
"""The model or binary that a check is given."""


def as_binary(subject: Subject) -> Binary:
    """A binary as it is, and a path as the binary there."""
    return subject if isinstance(subject, Binary) else Binary(subject)  # type: ignore[arg-type]


@dataclass(frozen=True)
class BuildSite:
    """What building and loading need. None of it contacts the device."""

    settings: Settings
    device: DeviceConfig
    folders: Sequence[Path]
    """Where relative paths are looked up."""
    progress: Callable[[str], None]
    other_sdk: Sdk | None = None
    """The SDK to build with in place of the run's own."""
    supply: Supply | None = None
    """The folder of `--qnn-builds`, if there is one."""

    @property
    def sdk(self) -> Sdk:
        return self.other_sdk or self.settings.build_sdk()

    def provide(self, need: Callable[[], Need], kind: type[T], make: Callable[[], Made[T]]) -> Made[T]:
        """Make some files and a value of type `kind`, or take them from the folder of `--qnn-builds`.

        All that takes a compiler, a converter or a vendor's library goes through here, for a host that has none.
        """
        return self.supply.provide(need(), kind, make) if self.supply else make()

    def provide_value(self, need: Callable[[], Need], kind: type[T], make: Callable[[], T]) -> T:
        """`provide`, for a value that comes without files."""
        _, value = self.provide(need, kind, lambda: ((), make()))
        return value

    def need_from(self, models: Sequence[Path], what: str, key: object, sources: object = None) -> Need:
        """A need that is made from model files. Only the build host can read where those keep their weights."""

        def digest_of(path: Path) -> str:
            need = Need(what, ("weights", path.name), file_digest(path))
            external = self.provide_value(lambda: need, list[str], lambda: external_data(path, self.settings.cache))
            return digest_with(path, external)

        names = [path.name for path in models]
        digests = [digest_of(path) for path in models]
        return Need(what, key=(key, names), sources=(sources, digests))


@dataclass(frozen=True)
class Build:
    """A binary once it has been read and verified, with its twins and all that is known of how it was made."""

    backend: "Backend"
    binary: Binary
    shipped: Program
    """The binary that would be released, which gives only the final outputs."""
    twins: tuple[Program, ...] = ()
    """The same model and options, compiled to give its layers too. Empty unless they were asked for."""
    recipe: Recipe | None = None
    """None for a binary that was built elsewhere."""
    manifest: Manifest | None = None
    notes: GraphNotes = field(default_factory=GraphNotes)
    """What is known of its graph beyond the binary itself, such as the ops and the compiler's estimate."""
    other_graphs: tuple[str, ...] = ()
    """The graphs of the same file that this build leaves out."""
    files: tuple[Path, ...] = ()
    """The file that was named, which may be a container, and then those of its twins."""
    file_hashes: dict[str, str] = field(default_factory=dict)
    """The hashes of the named file whole and of each that goes with it, as they were when it was loaded."""

    def rebuilt(self, backend: "Backend", with_twins: bool, **changes: Any) -> "Build":
        """Build and load the same recipe, or one with `changes`, on this or another backend."""
        assert self.recipe
        layers = self.recipe.layers if with_twins else False
        recipe = replace(self.recipe, layers=layers, graph=self.binary.graph, **changes)
        return backend.load(backend.build(recipe), with_twins)

    def baseline(self, with_twins: bool = False) -> "Build | None":
        """The same build without P, if this one was built here at a P point."""
        if self.recipe and self.recipe.p:
            return self.rebuilt(self.backend, with_twins, p=0)
        return None

    @property
    def model_name(self) -> str:
        if self.manifest:
            return self.manifest.model
        return self.shipped.model or self.binary.path.stem

    @property
    def graph_alias(self) -> str:
        """Its graph's name as the user knows it: for one of several ONNX files, that file's."""
        name = self.shipped.graph.name
        return self.manifest.alias_of(name) if self.manifest else name

    @property
    def layer_count(self) -> int | None:
        """How many layers the graph has. None if its ops were not recorded."""
        return sum(len(op.outputs) for op in self.notes.ops) or None

    def layer_order(self) -> list[str]:
        """The names of the layers, in graph order.

        Without recorded ops the order is inferred: intermediates by id, then the shipped outputs.
        """
        final = [spec.name for spec in self.shipped.graph.outputs]
        recorded = layers_of(self.notes.ops)
        ids = {name: spec.id for name, spec in output_specs(self.twins).items() if name not in final}
        inferred = sorted(ids, key=ids.__getitem__)
        return list(dict.fromkeys(recorded + inferred + final))


@dataclass(frozen=True)
class LaunchSummary:
    """All that a tool tells of a launch if it gives no time for each inference."""

    median_us: float | None
    first_us: float | None
    load_us: float | None
    dropped: int
    """How many inferences the tool ran first, as warm-up."""


@dataclass(frozen=True)
class Partition:
    """How much of a model the HTP takes. An island is a connected part that it takes."""

    islands: int
    delegated: int
    nodes: int
    on_cpu: list[tuple[str, str]] = field(default_factory=list)
    """The name and type of each node that is left, where they are known."""
    island_ends: list[tuple[int, str]] = field(default_factory=list)
    """The size and last node of each island, where they are known."""
    model_sha256: str = ""
    converter: str | None = None
    refusals: list[str] = field(default_factory=list)
    """Lines that say why nodes are left, where that is known."""


class Backend(Protocol):
    """Owns how a model is built, loaded and run. Checks ask it what it can do, and never what it is."""

    name: ClassVar[str]
    title: ClassVar[str]
    """How a sentence names it."""
    compiles: ClassVar[bool] = False
    """Whether the build SDK compiles its models, so that they have P points, can be saved, and change with the SDK."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """The SDK library that runs its programs, and then those that qnn-net-run needs beside it."""
    runner: ClassVar[Runner | None] = None
    """The runner that it needs in place of the device's own."""
    gives_samples: ClassVar[bool] = True
    """Whether its runner times each inference. If not, `summarise` reads what it tells instead."""
    site: BuildSite

    def __init__(self, site: BuildSite) -> None:
        self.site = site

    @classmethod
    def claims(cls, subject: Subject, site: BuildSite) -> bool:
        """Whether this model or binary is its to run on the site's device."""

    def build(self, recipe: Recipe, workers: int | None = None) -> BuiltBinary:
        """Make the file that this backend runs for a recipe."""

    def load(self, subject: Subject, with_twins: bool = False) -> Build:
        """Read and verify a binary, and its twins if they are asked for."""

    def graph_names(self, subject: Subject) -> tuple[str, ...]:
        """Names that each pick one graph of a binary, or none where a binary cannot hold several."""
        return ()

    def partition(self, model: Model, launch: Callable[[Build], Launch]) -> Partition:
        """How much of a model the HTP takes.

        `launch` runs a build once on the device, for a backend that cannot tell otherwise.
        """
        raise UsageError(f"{self.title.capitalize()} does not partition models.")

    def summarise(self, launch: Launch) -> LaunchSummary:
        """Read the timings out of a launch, for a backend whose runner gives no samples."""
        raise UsageError(f"The runner of {self.title} gives no summary of a launch.")

    def config_of(self, recipe: Recipe, graphs: Sequence[str]) -> dict[str, Any] | None:
        """The config file with which the vendor's own tools would build the same, if there is such a thing."""
        return None

    def with_sdk(self, sdk: Sdk) -> "Backend":
        """The same backend, building with another SDK."""
        return type(self)(replace(self.site, other_sdk=sdk))

    def require_no_p(self, recipe: Recipe) -> None:
        """Refuse a recipe with a P point, for a backend that has none."""
        if recipe.p:
            raise UsageError(
                f"P={recipe.p} is a setting of the HTP compiler, and {recipe.model.name} runs on {self.title}."
            )
