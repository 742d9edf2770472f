"""What `qnnval inspect` prints."""

from collections.abc import Iterator

import msgspec

from ..artifacts.info import BinaryInfo
from ..artifacts.manifest import Estimate, Manifest
from ..artifacts.sizes import sizes_of
from ..config.socs import describe_soc_model


def _or_unknown(value: object, template: str = "{}") -> str:
    return "unknown" if value is None else template.format(value)


def estimate_lines(estimate: Estimate | None) -> Iterator[str]:
    """A line with the compiler's estimate and, if there are several cores, one with each core's traffic."""
    if estimate is None:
        return
    figures = (estimate.cycles, "{:,} cycles"), (estimate.us, "{:,} us"), (estimate.ddr_mb, "{:.4g} MB of DDR traffic")
    yield "estimate: " + ", ".join(template.format(value) for value, template in figures if value is not None)
    if len(estimate.traffic) < 2:
        return
    for traffic in estimate.traffic:
        sizes = msgspec.structs.asdict(traffic)
        del sizes["core"]
        words = [f"{name.replace('_', ' ')} {size:,} B" for name, size in sizes.items()]
        yield f"  core {traffic.core}: {', '.join(words)}"


def binary_fields(info: BinaryInfo) -> dict[str, object]:
    """What `qnnval inspect --json` gives of a context."""
    return {**msgspec.structs.asdict(info), "memory_mb": sizes_of(info, None).memory_mb}


def binary_lines(info: BinaryInfo, manifest: Manifest | None) -> Iterator[str]:
    """What `qnnval inspect` prints of a context and its graphs."""
    yield f"SDK build: {_or_unknown(info.sdk_build)}"
    yield f"SoC: {describe_soc_model(info.soc_model)}"
    yield f"arch: {_or_unknown(info.arch, 'v{}')}"
    yield f"P: {manifest.options.p} (from its manifest)" if manifest else "P: unknown (a binary does not state it)"
    if info.shares_weights:
        shared = max(graph.shared_weights_bytes or 0 for graph in info.graphs)
        yield f"shared weights: {shared:,} bytes"
    yield f"stated by the binary: {sizes_of(info, None)}"
    if info.other_ops:
        yield f"never run or checked: {info.describe_other_ops()}"
    for graph in info.graphs:
        yield f"graph {graph.name}"
        yield f"  O: {_or_unknown(graph.o)}"
        yield f"  VTCM: {_or_unknown(graph.vtcm_mb, '{} MB')}"
        yield f"  HVX threads: {_or_unknown(graph.hvx_threads)}"
        notes = manifest.graphs.get(graph.name) if manifest else None
        if notes:
            yield from (f"  {line}" for line in estimate_lines(notes.estimate))
        yield from (f"  input {spec.name}: {spec.describe()}" for spec in graph.inputs)
        yield from (f"  output {spec.name}: {spec.describe()}" for spec in graph.outputs)
