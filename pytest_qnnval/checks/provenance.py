"""What a result says of the binary that it is about, and of how that was run."""

from collections.abc import Sequence

from ..artifacts.inputs import InputSet, digest_of, plain_digest_of
from ..artifacts.sizes import Sizes, sizes_of
from ..artifacts.tensors import TensorSpec
from ..backends.protocol import Build
from ..records.results import BinaryFacts, Caption, Setup
from ..runners.executor import Executor
from ..wording import some
from .context import Context


def facts_of(build: Build) -> BinaryFacts:
    """What a record keeps of a build: its hashes, its options, and the tools that made it."""
    program, manifest = build.shipped, build.manifest
    graph_names = tuple(graph.name for graph in program.info.graphs)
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
        share_weights=_sharing_of(build),
        p=manifest.options.p if manifest else None,
        model_sha256=manifest.model_sha256 if manifest else None,
        converter=manifest.converter if manifest else None,
        compiler=manifest.compiler if manifest else None,
        estimate=build.notes.estimate,
        graphs=graph_names if len(graph_names) > 1 else (),
        own_graphs=program.own_graphs,
        files=tuple(map(str, build.files)),
        file_hashes=build.file_hashes,
        dims=_dims_of(build),
        sizes=sizes_of_build(build),
        shapes=tuple(map(_name_and_shape, program.graph.inputs)),
        op_packages=tuple(dict.fromkeys(package.library.name for package in program.op_packages)),
        extras_digest=(manifest.extras_digest or "") if manifest else None,
    )


def _name_and_shape(spec: TensorSpec) -> str:
    shape = "x".join(map(str, spec.shape))
    return f"{spec.name} {shape}"


def _sharing_of(build: Build) -> bool | None:
    """Whether the binary's graphs share their weights. None if that is not known, or there is only one."""
    info = build.shipped.info
    if build.manifest and build.manifest.options.shares_weights:
        return True
    if len(info.graphs) < 2 or any(graph.shared_weights_bytes is None for graph in info.graphs):
        return None
    return info.shares_weights


def sizes_of_build(build: Build) -> Sizes | None:
    """A build's file size and the memory that it states. None unless it is a context binary."""
    program = build.shipped
    if not (build.backend.compiles and program.path.exists()):
        return None
    return sizes_of(program.info, program.path.stat().st_size)


def _dims_of(build: Build) -> dict[str, int]:
    if build.recipe:
        return dict(build.recipe.model.dims)
    if build.manifest and build.manifest.source:
        return dict(build.manifest.source.dims)
    return {}


def setup_of(executor: Executor, input_sets: Sequence[InputSet]) -> Setup:
    """What a record keeps of how a binary was run: the runner, the runtime and the inputs."""
    return Setup(
        runner=executor.runner_name,
        runtime_build=executor.runtime_build,
        perf_profile=executor.device.perf_profile,
        inputs_digest=digest_of(input_sets),
        input_count=len(input_sets),
        plain_digest=plain_digest_of(input_sets),
        loop=input_sets[0].loop if input_sets else None,
    )


def caption_of(context: Context, build: Build) -> Caption:
    """The words with which a summary names a build, its device, and the graphs that were left out."""
    others = build.other_graphs
    graphs = f", graph {build.shipped.graph.name!r} only (not {some(others)})" if others else ""
    return Caption(build.shipped.label, context.place, graphs, context.is_emulated)


def why_no_estimate(build: Build) -> str:
    """The reason to give where a build lacks an estimate."""
    if build.manifest:
        return "the compiler gave no such estimate for this SoC and SDK"
    return "no manifest holds an estimate"
