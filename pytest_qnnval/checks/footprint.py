"""Is a binary within its budgets for file size and memory?"""

import copy
from typing import Any

from ..artifacts.declarations import Binary
from ..artifacts.manifest import HTP_CONFIG, manifest_path
from ..artifacts.sizes import sizes_of, total_of
from ..backends.protocol import Build, Subject
from ..errors import UsageError, Verdict
from ..records.results import Footprint
from .context import Context
from .graphs import unpicked_graphs, with_graph
from .provenance import facts_of
from .timing.arguments import positive


def _contexts(context: Context, binary: Subject) -> list[Build]:
    """One build for each context of the file. All are loaded, whichever graph is picked."""
    if isinstance(binary, Binary):
        binary = copy.copy(binary)
        binary.graph = None
    graphs = unpicked_graphs(context, binary)
    if not graphs:
        return [context.load(binary)]
    builds: dict[str, Build] = {}
    for graph in graphs:
        build = context.load(with_graph(binary, graph))
        builds.setdefault(build.shipped.sha256, build)
    return list(builds.values())


def _file_bytes(build: Build) -> int:
    """The size of the binary's file and of those that it names. What an archive holds counts as it is packed."""
    named = build.files[0]
    metadata_files = (manifest_path(named).name, HTP_CONFIG)
    paths = [named.parent / name for name in build.file_hashes if name not in metadata_files]
    return sum(path.stat().st_size for path in paths if path.is_file())


def check_footprint(context: Context, binary: Subject, max_file_mb: Any, max_memory_mb: Any) -> Footprint:
    """Hold a binary's file size, and the memory that it states, to their budgets. Nothing is run."""
    if max_file_mb is None and max_memory_mb is None:
        raise UsageError("assert_footprint has no budget to assert. Give max_file_mb or max_memory_mb.")
    backend = context.backend(binary)
    if not backend.compiles:
        raise UsageError(f"A footprint is stated by an HTP context binary, and this model runs on {backend.title}.")
    builds = _contexts(context, binary)
    first = builds[0]
    result = Footprint(
        verdict=Verdict.NOT_JUDGED,
        summary="",
        sizes=total_of([sizes_of(build.shipped.info, None) for build in builds], _file_bytes(first)),
        max_file_mb=positive(context, max_file_mb, "max_file_mb"),
        max_memory_mb=positive(context, max_memory_mb, "max_memory_mb"),
        binary=facts_of(first),
        binaries=[facts_of(build) for build in builds],
    )
    result.describe(first.shipped.label)
    return result
