"""What makes a pass show less than it seems to: spoilt inputs, dead outputs, and graphs that did not run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..accuracy.liveness import Flatness, flatness, flatness_by_hash, has_non_finite, should_vary
from ..artifacts.builds import Build, Program
from ..artifacts.inputs import Sample
from ..artifacts.tensors import TensorSpec
from ..host.files import locate
from ..records.results import Result
from ..runners.executor import Outputs
from ..targets.files import hash_algorithm
from ..wording import counted, some
from .context import Context


def bytes_of(path: Path) -> Any:
    return np.memmap(path, np.uint8, "r") if path.stat().st_size else b""


def ignores_inputs(samples: Sequence[Sample], outputs: Outputs) -> bool:
    return len({sample.digest for sample in samples}) > 1 and all(each == outputs.hashes[0] for each in outputs.hashes)


def hollow_reasons(context: Context, program: Program, samples: Sequence[Sample], outputs: Outputs) -> list[str]:
    """Why a shipped program's run shows little. Outputs that were not pulled are judged by their hashes."""
    algorithm = hash_algorithm(context.target.facts)

    def flatness_of(spec: TensorSpec, number: int) -> Flatness | None:
        if file := outputs.files.get((number, spec.name)):
            return flatness(spec, bytes_of(file))
        return flatness_by_hash(spec, outputs.hashes[number][spec.name], algorithm)

    specs, labels = program.graph.outputs, [sample.label for sample in samples]
    reasons = [*_non_finite_inputs(program, samples), *_non_finite_outputs(specs, labels, flatness_of)]
    if ignores_inputs(samples, outputs):
        return [*reasons, f"The outputs are the same for all {len(samples)} inputs: the model may be ignoring them."]
    unmoved = [spec for spec in specs if should_vary(spec) and len({each[spec.name] for each in outputs.hashes}) == 1]
    if len({sample.digest for sample in samples}) == 1:
        return [*reasons, *constant_outputs([spec.name for spec in unmoved if flatness_of(spec, 0) == "constant"])]
    if names := [repr(spec.name) for spec in unmoved if flatness_of(spec, 0) != "not finite"]:
        reasons.append(
            f"The output {some(names)} is constant: it is the same for all {len(samples)} inputs, so it could hide a "
            "fault. Add an input that changes it."
        )
    return reasons


def _non_finite_inputs(program: Program, samples: Sequence[Sample]) -> list[str]:
    specs = [spec for spec in program.graph.inputs if spec.is_float]
    spoilt = [
        f"{sample.label} ({spec.name!r})"
        for sample in samples
        for spec in specs
        if has_non_finite(spec, bytes_of(sample.files[spec.name]))
    ]
    reason = f"There is NaN or infinity in the input {some(spoilt)}, which can make different models agree."
    return [f"{reason} Use finite inputs."] if spoilt else []


def _non_finite_outputs(
    specs: Sequence[TensorSpec], labels: Sequence[str], flatness_of: Callable[[TensorSpec, int], Flatness | None]
) -> list[str]:
    dead = [
        f"{spec.name!r} for {label}"
        for spec in specs
        for number, label in enumerate(labels)
        if spec.is_float and flatness_of(spec, number) == "not finite"
    ]
    return [f"There is nothing but NaN or infinity in the output {some(dead)}."] if dead else []


def constant_outputs(names: Sequence[str]) -> list[str]:
    reason = f"The output {some(map(repr, names))} is constant: all of its elements have one value"
    return [f"{reason}, so it could hide a fault. Add an input that changes it."] if names else []


def graphs_left_out(context: Context, build: Build) -> list[str]:
    """The binary's other graphs, those in the other contexts of an EPContext model included."""
    program = build.shipped
    contexts: Sequence[tuple[str | None, Path, Any]] = [(None, program.path, program.info)]
    if build.binary.path.suffix.lower() == ".onnx":
        contexts = context.loader.contexts(locate(build.binary.path, context.folders, "binary"))
    return [
        repr(graph.name) + (f" (context {node!r})" if node not in (None, graph.name) and len(contexts) > 1 else "")
        for node, file, info in contexts
        for graph in info.graphs
        if (file, graph.name) != (program.path, program.graph.name)
    ]


def graph_coverage(context: Context, build: Build) -> str:
    """The end of a summary's coverage: empty unless a graph was left out."""
    others = graphs_left_out(context, build)
    return f", graph {build.shipped.graph.name!r} only (not {some(others)})" if others else ""


def warn_of_gaps(context: Context, result: Result, build: Build, samples: Sequence[Sample]) -> None:
    """Gaps that a pass must own to, although they do not make it hollow."""
    if others := graphs_left_out(context, build):
        result.warnings.append(
            f"Only the graph {build.shipped.graph.name!r} of {build.shipped.label} was checked. "
            f"Left out: {some(others, 50)}. Check each with graph= or --graph."
        )
    if repeated := len(samples) - len({sample.digest for sample in samples}):
        result.warnings.append(
            f"The {len(samples):,} inputs hold only {counted(len(samples) - repeated, 'distinct input')}: "
            "the rest are copies, and check nothing more."
        )
