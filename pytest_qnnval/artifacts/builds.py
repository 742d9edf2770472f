"""A `Binary` once it has been read and verified: its graph, its twins and its manifest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..config.sdk import Sdk
from ..errors import UsageError
from ..host.cache import Cache
from ..host.digests import file_digest
from ..host.files import locate
from ..native.abi import HTP_BACKEND
from ..wording import did_you_mean, some
from .declarations import Binary
from .info import BinaryInfo, GraphInfo, read_info
from .manifest import GraphNotes, Manifest, manifest_of_twin, manifest_path, read_manifest
from .onnx_files import ep_contexts
from .op_packages import OpPackage, read_op_packages


@dataclass(frozen=True)
class Program:
    """One graph of one file, which is what a runner runs."""

    path: Path
    sha256: str
    info: BinaryInfo
    graph: GraphInfo
    label: str
    op_packages: tuple[OpPackage, ...] = ()
    model: str | None = None
    exposes_all: bool = False
    """For a model that is composed as it is run, which is when its layers are exposed."""

    def stated(self) -> dict[str, object]:
        return {
            "SDK build": self.info.sdk_build,
            "soc_model": self.info.soc_model,
            "arch": self.info.arch,
            "O": self.graph.o,
            "VTCM MB": self.graph.vtcm_mb,
        }

    def stated_difference(self, other: "Program") -> str | None:
        """The first setting that both state, and state differently."""
        theirs = other.stated()
        for key, mine in self.stated().items():
            if None not in (mine, theirs[key]) and mine != theirs[key]:
                return f"{key} is {mine} in {self.label} and {theirs[key]} in {other.label}"
        return None


@dataclass(frozen=True)
class Build:
    binary: Binary
    shipped: Program
    twins: tuple[Program, ...]
    manifest: Manifest | None
    own_notes: GraphNotes | None = None

    @property
    def notes(self) -> GraphNotes:
        if self.own_notes:
            return self.own_notes
        return self.manifest.graphs.get(self.shipped.graph.name, GraphNotes()) if self.manifest else GraphNotes()

    @property
    def model_name(self) -> str:
        return self.manifest.model if self.manifest else self.shipped.model or self.binary.path.stem

    @property
    def layer_count(self) -> int | None:
        return sum(len(op.outputs) for op in self.notes.ops) or None

    def layer_order(self) -> list[str]:
        """Graph order. Without recorded ops it is inferred: intermediates by id, then the shipped outputs."""
        final = [spec.name for spec in self.shipped.graph.outputs]
        recorded = [name for op in self.notes.ops for name in op.outputs]
        ids = {spec.name: spec.id for twin in self.twins for spec in twin.graph.outputs if spec.name not in final}
        return list(dict.fromkeys([*recorded, *sorted(ids, key=ids.__getitem__), *final]))


@dataclass(frozen=True)
class Loader:
    sdk: Sdk
    cache: Cache
    folders: Sequence[Path]

    def contexts(self, path: Path) -> list[tuple[str | None, Path, BinaryInfo]]:
        """Each context in a file, with the name of its EPContext node if it has one."""
        if path.is_dir():
            raise UsageError(f"{path} is a folder, not a context binary.")
        files = ep_contexts(path, self.cache).items() if path.suffix.lower() == ".onnx" else [(None, path)]
        return [(node, file, read_info(file, self.sdk, self.cache)) for node, file in files]

    def load(self, binary: Binary, with_twins: bool = True) -> Build:
        path = locate(binary.path, self.folders, "binary")
        recipe = binary._recipe
        packages = read_op_packages(recipe.model.op_packages if recipe else (), self.folders)
        label = (
            path.name if recipe is None else f"{recipe.model.name} " + (f"P={recipe.p}" if recipe.p else "without P")
        )
        manifest = read_manifest(path)
        if manifest and manifest.is_mcp:
            raise UsageError(
                f"{label} was built for the HTP MCP backend, whose binaries can be built here but not run."
            )
        shipped = self._program(path, binary.graph, label, packages)
        if manifest and manifest.sha256 != shipped.sha256:
            raise UsageError(
                f"{path} is not the binary that {manifest_path(path).name} describes: it was changed or replaced "
                "after the build. Build it again, or delete the manifest to have it checked as declared."
            )
        twins = []
        listed = [path.with_name(Path(twin.file).name) for twin in manifest.twins] if manifest else []
        for written in (binary.layers or listed) if with_twins else ():
            file = locate(written, self.folders, f"twin of {path.name},")
            twin_label = f"the twin of {label}" if recipe else file.name
            twin = self._program(file, shipped.graph.name, twin_label, packages, or_only=True)
            _check_twin(shipped, twin, file, manifest)
            twins.append(twin)
        return Build(binary, shipped, tuple(twins), manifest)

    def _program(
        self, path: Path, wanted: str | None, label: str, packages: tuple[OpPackage, ...], or_only: bool = False
    ) -> Program:
        file, info, graph = pick_graph(path, self.contexts(path), wanted, or_only)
        if info.backend != HTP_BACKEND:
            raise UsageError(f"{path} was built for QNN backend {info.backend}, and only HTP binaries can be run.")
        return Program(file, file_digest(file), info, graph, label, packages)


def pick_graph(
    path: Path, contexts: Sequence[tuple[str | None, Path, BinaryInfo]], wanted: str | None, or_only: bool = False
) -> tuple[Path, BinaryInfo, GraphInfo]:
    """By a graph's name or its EPContext node's. With `or_only`, a file's only graph serves whatever its name."""
    graphs = [(node, file, info, graph) for node, file, info in contexts for graph in info.graphs]
    names = [graph.name for *_, graph in graphs]
    if wanted is not None and not (or_only and len(graphs) == 1):
        graphs = [g for g in graphs if g[3].name == wanted] or [g for g in graphs if g[0] == wanted]
        if not graphs:
            raise UsageError(f"{path} has no graph {wanted!r}. {did_you_mean(wanted, names)}")
    if len(graphs) != 1:
        raise UsageError(f"{path} holds {len(graphs)} graphs: {some(names, 12)}. Pick one with graph= or --graph.")
    return graphs[0][1:]


def _check_twin(shipped: Program, twin: Program, file: Path, manifest: Manifest | None) -> None:
    stranger = f"{file} is not a twin of {shipped.label}"
    owner = manifest_of_twin(file, twin.sha256)
    if (owner and owner.sha256 == shipped.sha256) or (manifest and twin.sha256 in [t.sha256 for t in manifest.twins]):
        return
    if owner or manifest:
        raise UsageError(
            f"{stranger}: the manifests show that it comes from another build. Use the twin built with it."
        )
    if difference := shipped.stated_difference(twin):
        raise UsageError(f"{stranger}: {difference}.")
    theirs = {spec.name: spec for spec in (*twin.graph.inputs, *twin.graph.outputs)}
    if {spec.name for spec in shipped.graph.inputs} != {spec.name for spec in twin.graph.inputs}:
        raise UsageError(f"{stranger}: its inputs are {some(spec.name for spec in twin.graph.inputs)}.")
    for spec in (*shipped.graph.inputs, *shipped.graph.outputs):
        if problem := spec.disagreement(theirs[spec.name]) if spec.name in theirs else "no counterpart":
            raise UsageError(f"{stranger}: the tensor {spec.name!r} has {problem}.")
    if len(twin.graph.outputs) <= len(shipped.graph.outputs):
        raise UsageError(f"{stranger}: it outputs no intermediate tensor.")
