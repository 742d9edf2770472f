"""The HTP backend, whose models are compiled on the host into context binaries."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ..artifacts.containers import Contained, contexts_in, graph_names, name_in, other_graphs, own_graphs, pick_graph
from ..artifacts.declarations import Binary, BuiltBinary, Model, Recipe
from ..artifacts.manifest import GraphNotes, Manifest, manifest_path, read_manifest
from ..artifacts.op_packages import OpPackage, read_op_packages
from ..artifacts.packages import file_hashes
from ..artifacts.programs import Program
from ..artifacts.unpacking import cached_layout
from ..compile.requests import options_for
from ..errors import UsageError
from ..host.digests import file_digest
from ..host.files import PathLike, locate
from ..native.abi import HTP_BACKEND
from ..runners import Launch
from .htp_partition import partition_onnx
from .htp_supply import supplied_build, supplied_info
from .protocol import Backend, Build, BuildSite, Partition, Subject, as_binary
from .twins import require_own_twin


def _label(binary: Binary) -> str:
    return binary.recipe.label if isinstance(binary, BuiltBinary) else binary.path.name


def _twin_files(binary: Binary, path: Path, manifest: Manifest | None) -> Sequence[PathLike]:
    """The twins that the user named for the binary at `path`, or else those that its manifest lists beside it."""
    if binary.layers or not manifest:
        return binary.layers
    return [path.with_name(Path(twin.file).name) for twin in manifest.twins]


def _program(
    path: Path,
    contexts: Sequence[Contained],
    wanted: str | None,
    label: str,
    packages: tuple[OpPackage, ...],
    or_only: bool = False,
) -> Program:
    """The program that runs the `wanted` graph of a file. With `or_only`, its only graph serves by any name."""
    file, info, graph = pick_graph(path, contexts, wanted, or_only)
    if info.backend != HTP_BACKEND:
        raise UsageError(f"{path} was built for QNN backend {info.backend}, and only HTP binaries can be run.")
    if info.other_ops:
        # Every result names its program by the label, so none can seem to cover the whole file.
        label += f" (leaving out {info.describe_other_ops()})"
    own = own_graphs(contexts, file)
    return Program(file, file_digest(file), info, graph, label, op_packages=packages, own_graphs=own)


class HtpBackend(Backend):
    """Compiles models with the build SDK, and loads context binaries, bare or in a container."""

    name = "htp"
    title = "the HTP"
    compiles = True
    libraries = ("libQnnHtp.so", "libQnnHtpNetRunExtensions.so")

    @classmethod
    def claims(cls, subject: Subject, site: BuildSite) -> bool:
        return site.device.backend == cls.name

    def build(self, recipe: Recipe, workers: int | None = None) -> BuiltBinary:
        return supplied_build(self.site, recipe, workers)

    def config_of(self, recipe: Recipe, graphs: Sequence[str]) -> dict[str, Any]:
        chip = self.site.device.chip
        options, config = options_for(recipe, chip, self.site.settings, self.site.folders)
        return config.varied(options, chip, {name: name for name in graphs})

    def _contexts(self, path: Path, label: str) -> list[Contained]:
        """The context binaries in a file, each with its description."""
        site = self.site
        return contexts_in(path, lambda file, shown: supplied_info(site, file, label, shown), site.settings.cache)

    def graph_names(self, subject: Subject) -> tuple[str, ...]:
        """For each graph of a binary, in order, the name by which `graph=` picks it alone."""
        binary = as_binary(subject)
        path = locate(binary.path, self.site.folders, "binary")
        return graph_names(self._contexts(path, _label(binary)))

    def load(self, subject: Subject, with_twins: bool = False) -> Build:
        binary, folders = as_binary(subject), self.site.folders
        recipe = binary.recipe if isinstance(binary, BuiltBinary) else None
        if isinstance(binary, BuiltBinary) and binary.backend != self.name:
            raise UsageError(f"{binary.recipe.model.name} was built for another backend. Build it on this device.")
        path = locate(binary.path, folders, "binary")
        packages = read_op_packages(recipe.model.op_packages if recipe else (), folders)
        label = recipe.label if recipe else path.name
        manifest = read_manifest(path)
        if manifest and manifest.is_mcp:
            raise UsageError(
                f"{label} was built for the HTP MCP backend, whose binaries can be built here but not run."
            )
        contexts = self._contexts(path, label)
        graph = manifest.graph_called(binary.graph) if manifest else binary.graph
        shipped = _program(path, contexts, graph, label, packages)
        if manifest and manifest.sha256 != shipped.sha256:
            raise UsageError(
                f"{path} is not the binary that {manifest_path(path).name} describes: it was changed or replaced "
                "after the build. Build it again, or delete the manifest to have it checked as declared."
            )
        twins, files = [], [path]
        twin_files = _twin_files(binary, path, manifest) if with_twins else ()
        for written in twin_files:
            file = locate(written, folders, f"twin of {path.name},")
            files.append(file)
            twin_label = f"the twin of {label}" if recipe else file.name
            wanted = name_in(contexts, shipped.path, shipped.graph)
            theirs = self._contexts(file, twin_label)
            twin = _program(file, theirs, wanted, twin_label, packages, or_only=True)
            require_own_twin(shipped, twin, file, manifest)
            twins.append(twin)
        notes_by_graph = manifest.graphs if manifest else {}
        return Build(
            backend=self,
            binary=binary,
            shipped=shipped,
            twins=tuple(twins),
            recipe=recipe,
            manifest=manifest,
            notes=notes_by_graph.get(shipped.graph.name, GraphNotes()),
            other_graphs=other_graphs(contexts, shipped.path, shipped.graph.name),
            files=tuple(files),
            file_hashes=file_hashes(path, cached_layout(path, self.site.settings.cache)),
        )

    def partition(self, model: Model, launch: Callable[[Build], Launch]) -> Partition:
        return partition_onnx(model, self.site)
