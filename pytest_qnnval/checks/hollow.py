"""What makes a pass show less than it seems to: spoilt inputs, dead outputs, and graphs that did not run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..accuracy.liveness import Flatness, flatness, flatness_by_hash, has_non_finite, should_vary
from ..artifacts.inputs import InputSet
from ..artifacts.programs import Program
from ..artifacts.tensors import TensorSpec
from ..backends.protocol import Build
from ..records.results import Result
from ..runners.executor import Outputs
from ..wording import counted, some
from .inputs import outputs_of


def bytes_of(path: Path) -> Any:
    return np.memmap(path, np.uint8, "r") if path.stat().st_size else b""


def ignores_inputs(input_sets: Sequence[InputSet], outputs: Outputs) -> bool:
    return len({input_set.digest for input_set in input_sets}) > 1 and all(
        each == outputs.hashes[0] for each in outputs.hashes
    )


def hollow_reasons(program: Program, input_sets: Sequence[InputSet], outputs: Outputs) -> list[str]:
    """Why a shipped program's run shows little. Outputs that were not pulled are judged by their hashes."""

    def flatness_of(spec: TensorSpec, number: int) -> Flatness | None:
        if file := outputs.files.get((number, spec.name)):
            return flatness(spec, bytes_of(file))
        return flatness_by_hash(spec, outputs.hashes[number][spec.name], outputs.algorithm)

    specs, labels = program.graph.outputs, [input_set.label for input_set in input_sets]
    reasons = [*_non_finite_inputs(program, input_sets), *_non_finite_outputs(specs, labels, flatness_of)]
    if ignores_inputs(input_sets, outputs):
        return [*reasons, f"The outputs are the same for all {len(input_sets)} inputs: the model may be ignoring them."]
    unmoved = [spec for spec in specs if should_vary(spec) and len({each[spec.name] for each in outputs.hashes}) == 1]
    if len({input_set.digest for input_set in input_sets}) == 1:
        return [*reasons, *constant_outputs([spec.name for spec in unmoved if flatness_of(spec, 0) == "constant"])]
    if names := [repr(spec.name) for spec in unmoved if flatness_of(spec, 0) != "not finite"]:
        reasons.append(
            f"The output {some(names)} is constant: it is the same for all {len(input_sets)} inputs, so it could "
            "hide a fault. Add an input that changes it."
        )
    return reasons


def _non_finite_inputs(program: Program, input_sets: Sequence[InputSet]) -> list[str]:
    specs = [spec for spec in program.graph.inputs if spec.is_float]
    spoilt = [
        f"{input_set.label} ({spec.name!r})"
        for input_set in input_sets
        for spec in specs
        if has_non_finite(spec, bytes_of(input_set.files[spec.name]))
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


def dropped_outputs(build: Build) -> list[str]:
    dropped = some(map(repr, outputs_of(build).dropped), 10)
    lost = f"The converter dropped the output {dropped}, as it does one that is constant"
    return [f"{lost}: the binary does not give it, and it was not checked."] if dropped else []


def warn_of_gaps(result: Result, build: Build, input_sets: Sequence[InputSet]) -> None:
    """Gaps that a pass must own to, although they do not make it hollow."""
    if others := build.other_graphs:
        result.warnings.append(
            f"Only the graph {build.shipped.graph.name!r} of {build.shipped.label} was checked. "
            f"Left out: {some(others, 50)}. Check each with graph= or --graph."
        )
    result.warnings += dropped_outputs(build)
    if repeated := len(input_sets) - len({input_set.digest for input_set in input_sets}):
        result.warnings.append(
            f"The {len(input_sets):,} inputs hold only {counted(len(input_sets) - repeated, 'distinct input')}: "
            "the rest are copies, and check nothing more."
        )
