"""Scoring each tensor of one run against the reference."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...accuracy.closeness import Distance, RestDistance, Thresholds, distance, rest_distances, worst_of
from ...accuracy.dead_channels import ChannelWatch, DeadChannels
from ...accuracy.ranges import Excess, find_excess
from ...artifacts.programs import Program, output_specs
from ...artifacts.tensors import Array, TensorSpec
from ...backends.protocol import Build
from ...records.kinds.closeness import Opening
from ...runners.executor import Outputs
from .references import Reference, real_tensor

_GRAVEST_FIRST = ("judged", "doubtful", "drowned")


@dataclass(frozen=True)
class Score:
    """How one tensor compares with the reference's, over all inputs."""

    distance: Distance | None
    """The worst over all inputs, or None if every value was left out."""
    excess: Excess
    dead: DeadChannels | None
    by_input: dict[int, Distance]
    rests: list[RestDistance]
    """The values beside huge ones, over all inputs. Those that can fail count in the distances too."""
    cumulative: Distance | None = None
    """For a layer that was judged alone, its distance from the reference that was run whole."""
    opening: Opening | None = None
    """The tie or random draw because of which it is not judged."""
    wrong_indices: tuple[int, ...] = ()
    """The numbers of the inputs for which the device's own scores refute it."""

    def meets(self, thresholds: Thresholds) -> bool | None:
        """Whether the tensor is within the thresholds. None if it is not judged."""
        if self.wrong_indices:
            return False
        return thresholds.met_by(self.distance) if self.distance else None

    def fails(self, thresholds: Thresholds) -> bool:
        return self.meets(thresholds) is False

    def first_failing_input(self, thresholds: Thresholds) -> int:
        """The number of the first input for which this tensor fails. There must be one."""
        missing = [number for number, each in self.by_input.items() if thresholds.met_by(each) is False]
        return min([*self.wrong_indices, *missing])

    def hidden(self, thresholds: Thresholds) -> RestDistance | None:
        """The worst of the rests that miss the thresholds, which huge values would have hidden."""
        missing = [rest for rest in self.rests if rest.misses(thresholds)]
        return min(missing, key=lambda rest: (_GRAVEST_FIRST.index(rest.standing), rest.distance.sqnr_db), default=None)


class _Values(NamedTuple):
    """One tensor for one input, in its own shape."""

    expected: Array
    observed: Array
    is_scored: Array
    excess: Excess


class _OtherShape(Exception):
    """The reference's tensor has another shape than the layer."""


def _before_dequantizing(build: Build) -> dict[str, TensorSpec]:
    """For each float tensor that only dequantizes an exposed layer, that layer, whose steps it has."""
    specs = output_specs(build.twins)
    found = {}
    for op in build.notes.ops:
        if op.type == "Dequantize" and op.inputs and op.inputs[0] in specs:
            found[op.outputs[0]] = specs[op.inputs[0]]
    return found


def _score(
    spec: TensorSpec, stepped: TensorSpec, reference: Reference, outputs: Outputs, is_shipped: bool, is_output: bool
) -> Score:
    """Score one tensor. `stepped` is the spec whose quantization gives its steps and range."""

    def scored_values() -> Iterator[_Values]:
        """Both sides for each input. What is left out is zero on both, which adds to neither signal nor error."""
        for number in range(len(outputs.hashes)):
            expected = reference.values(number, spec.name, is_shipped)
            if not (expected.shape == spec.shape or expected.size == spec.size == 1):
                raise _OtherShape
            expected, observed = expected.ravel(), real_tensor(spec, outputs.files[number, spec.name]).ravel()
            ignored, excess = find_excess(stepped, expected, observed, is_output)
            if excess.left_out:
                expected, observed = np.where(ignored, 0, expected), np.where(ignored, 0, observed)
            yield _Values(
                expected.reshape(spec.shape), observed.reshape(spec.shape), ~ignored.reshape(spec.shape), excess
            )

    distances: dict[int, Distance] = {}
    total = Excess()
    watch = ChannelWatch(stepped, len(outputs.hashes), is_output)
    rests: list[RestDistance] = []
    with np.errstate(invalid="ignore", over="ignore"):
        for number, (expected, observed, is_scored, excess) in enumerate(scored_values()):
            total += excess
            watch.add(observed)
            if excess.left_out < spec.size:
                whole = distance(stepped, expected.ravel(), observed.ravel())
                apart = rest_distances(stepped, expected[is_scored], observed[is_scored])
                distances[number] = worst_of([whole, *(rest.distance for rest in apart if rest.can_fail)])
                rests += apart
        dead = watch.dead(lambda: ((each.expected, each.observed) for each in scored_values()))
    worst = worst_of(list(distances.values())) if distances else None
    return Score(distance=worst, excess=total, dead=dead, by_input=distances, rests=rests)


def scores(build: Build, program: Program, reference: Reference, outputs: Outputs) -> dict[str, Score]:
    """Score each output of a program that the reference has.

    A layer whose shape is not the reference's gets no score, and so is listed as unmapped.
    """
    quantized = _before_dequantizing(build)
    finals = {spec.name for spec in build.shipped.graph.outputs}
    is_shipped = program is build.shipped
    found = {}
    for spec in program.graph.outputs:
        if spec.name not in reference.origins:
            continue
        stepped = quantized.get(spec.name, spec)
        if stepped.shape != spec.shape:
            stepped = spec
        with suppress(_OtherShape):
            found[spec.name] = _score(spec, stepped, reference, outputs, is_shipped, is_output=spec.name in finals)
    return found
