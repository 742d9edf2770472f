"""What makes a pass show less than it seems to: spoilt inputs, dead outputs, and graphs that did not run."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..accuracy.liveness import Flatness, flatness, flatness_by_hash, has_non_finite, should_vary
from ..artifacts.inputs import InputSet
from ..artifacts.programs import Program
from ..artifacts.tensors import TensorSpec, converter_name
from ..backends.protocol import Build
from ..records.results import Result
from ..runners.executor import Hashes, Outputs
from ..wording import counted, some
from .clipping import ClipWatch, stale_encodings
from .ends import outputs_of


def bytes_of(path: Path) -> Any:
    """A file's bytes, mapped and not read. An empty file cannot be mapped."""
    return np.memmap(path, np.uint8, "r") if path.stat().st_size else b""


def ignores_inputs(input_sets: Sequence[InputSet], outputs: Outputs) -> bool:
    """Whether different inputs all gave the very same outputs."""
    inputs_vary = len({input_set.digest for input_set in input_sets}) > 1
    return inputs_vary and all(hashes == outputs.hashes[0] for hashes in outputs.hashes)


def hollow_reasons(program: Program, input_sets: Sequence[InputSet], outputs: Outputs) -> list[str]:
    """Why a run that was made in one batch shows little, if it does."""
    watch = HollowWatch(program)
    watch.add(input_sets, outputs)
    return watch.reasons()


def distinct_hollow_reasons(results: Iterable[Result]) -> list[str]:
    """The hollow reasons of all these results, in order and each once."""
    reasons = []
    for result in results:
        reasons += result.hollow
    return list(dict.fromkeys(reasons))


def distinct_warnings(results: Iterable[Result]) -> list[str]:
    """The warnings of all these results, in order and each once."""
    warnings = []
    for result in results:
        warnings += result.warnings
    return list(dict.fromkeys(warnings))


def _flatness_of(outputs: Outputs, spec: TensorSpec, number: int) -> Flatness | None:
    """How one output is flat for one input, judged by its file if that was pulled and else by its hash."""
    file = outputs.files.get((number, spec.name))
    if file:
        return flatness(spec, bytes_of(file))
    return flatness_by_hash(spec, outputs.hashes[number][spec.name], outputs.algorithm)


class HollowWatch:
    """Finds why a shipped program's run shows little, from one batch of inputs after another.

    Outputs that were not pulled are judged by their hashes.
    """

    def __init__(self, program: Program) -> None:
        self._graph = program.graph
        self._count = 0
        self._first_input = ""
        self._inputs_vary = False
        self._unmoved: Hashes = {}
        """The outputs that have been the same for every input so far."""
        self._first_flatness: dict[str, Flatness | None] = {}
        self._spoilt_inputs: list[str] = []
        self._dead_outputs: list[str] = []
        self.clipped = ClipWatch()

    def add(self, input_sets: Sequence[InputSet], outputs: Outputs) -> None:
        """Take in one more batch of inputs, and what the program gave for them."""
        self._track_sameness(input_sets, outputs)
        self._count += len(input_sets)
        self.clipped.add(input_sets)
        self._find_non_finite(input_sets, outputs)

    def _track_sameness(self, input_sets: Sequence[InputSet], outputs: Outputs) -> None:
        is_first_batch = self._count == 0
        if is_first_batch:
            self._first_input = input_sets[0].digest
            self._unmoved = {spec.name: outputs.hashes[0][spec.name] for spec in self._graph.outputs}
        self._inputs_vary |= any(input_set.digest != self._first_input for input_set in input_sets)
        for hashes in outputs.hashes:
            self._unmoved = {name: first for name, first in self._unmoved.items() if hashes[name] == first}
        if is_first_batch:
            unmoved = (spec for spec in self._graph.outputs if spec.name in self._unmoved and should_vary(spec))
            self._first_flatness = {spec.name: _flatness_of(outputs, spec, 0) for spec in unmoved}

    def _find_non_finite(self, input_sets: Sequence[InputSet], outputs: Outputs) -> None:
        for input_set in input_sets:
            for spec in self._graph.inputs:
                if spec.is_float and has_non_finite(spec, bytes_of(input_set.files[spec.name])):
                    self._spoilt_inputs.append(f"{input_set.label} ({spec.name!r})")
        for spec in self._graph.outputs:
            for number, input_set in enumerate(input_sets):
                if spec.is_float and _flatness_of(outputs, spec, number) == "not finite":
                    self._dead_outputs.append(f"{spec.name!r} for {input_set.label}")

    def reasons(self) -> list[str]:
        """Every reason why a pass on the inputs so far would be hollow, as messages."""
        reasons = self.clipped.hollow_reasons()
        if self._spoilt_inputs:
            reasons.append(
                f"There is NaN or infinity in the input {some(self._spoilt_inputs)}, which can make different models "
                "agree. Use finite inputs."
            )
        if self._dead_outputs:
            reasons.append(f"There is nothing but NaN or infinity in the output {some(self._dead_outputs)}.")
        return reasons + self._sameness()

    def _sameness(self) -> list[str]:
        """The reason, if any, that lies in outputs that never change."""
        if self._inputs_vary and len(self._unmoved) == len(self._graph.outputs):
            return [f"The outputs are the same for all {self._count} inputs: the model may be ignoring them."]
        unmoved = {name: flat for name, flat in self._first_flatness.items() if name in self._unmoved}
        if not self._inputs_vary:
            return constant_outputs([name for name, flat in unmoved.items() if flat == "constant"])
        names = [repr(name) for name, flat in unmoved.items() if flat != "not finite"]
        if not names:
            return []
        reason = f"The output {some(names)} is constant: it is the same for all {self._count} inputs"
        return [f"{reason}, so it could hide a fault. Add an input that changes it."]


def constant_outputs(names: Sequence[str]) -> list[str]:
    """The hollow reason for outputs whose elements all have one value, if any are named."""
    if not names:
        return []
    reason = f"The output {some(map(repr, names))} is constant: all of its elements have one value"
    return [f"{reason}, so it could hide a fault. Add an input that changes it."]


def dropped_outputs(build: Build) -> list[str]:
    """A warning if the converter dropped outputs of the source model."""
    dropped = some(map(repr, outputs_of(build).dropped), 10)
    if not dropped:
        return []
    lost = f"The converter dropped the output {dropped}, as it does one that is constant"
    return [f"{lost}: the binary does not give it, and it was not checked."]


def _casts_of_bytes(build: Build) -> list[str]:
    """A warning if the build casts a uint8 input to float by way of int32.

    That is the one way in which a build departs from what ONNX Runtime's QNN provider would make.
    """
    as_bytes = {spec.name for spec in build.shipped.graph.inputs if spec.dtype == "uint8"}
    names = [
        name
        for name, use in build.notes.input_uses.items()
        if use.is_cast_to_float and not use.is_index and converter_name(name) in as_bytes
    ]
    if not (names and build.backend.compiles):
        return []
    return [
        f"The model casts the uint8 input {some(map(repr, names))} straight to float, so it was built with a cast "
        "to int32 in between. Without that, as ONNX Runtime builds it, the HTP emulator turns every value but 0 into "
        "1. If you deploy another build than this one, add that cast to the model."
    ]


def _barely_tried(input_sets: Sequence[InputSet]) -> list[str]:
    """A warning if random data gave an integer input only 0 and 1 throughout.

    Real data beside the random data tries the other values.
    """
    names = list(input_sets[0].barely_tried) if input_sets else []
    for input_set in input_sets:
        names = [name for name in names if name in input_set.barely_tried]
    if not names:
        return []
    return [
        f"Random data gave the integer input {', '.join(map(repr, names))} only 0 and 1, so a fault that other values "
        "would show, as in the later rows of an embedding table, goes unseen. Give inputs with real ids."
    ]


def warn_of_gaps(result: Result, build: Build, input_sets: Sequence[InputSet]) -> None:
    """Add warnings of the gaps that a pass must own to, although they do not make it hollow."""
    checked = [repr(graph) for graph in input_sets[0].checked_graphs] if input_sets else []
    others = [graph for graph in build.other_graphs if graph not in checked]
    if others:
        result.warnings.append(
            f"Only the graph {build.shipped.graph.name!r} of {build.shipped.label} was checked. "
            f"Left out: {some(others, 50)}. Check each with graph= or --graph."
        )
    result.warnings += dropped_outputs(build) + ClipWatch(input_sets).warnings() + _casts_of_bytes(build)
    result.warnings += _barely_tried(input_sets) + stale_encodings(build.model_name, build.notes.clipped_weights)
    distinct = len({input_set.digest for input_set in input_sets})
    if distinct < len(input_sets):
        result.warnings.append(
            f"The {len(input_sets):,} inputs hold only {counted(distinct, 'distinct input')}: "
            "the rest are copies, and check nothing more."
        )
