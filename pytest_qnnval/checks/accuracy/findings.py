"""From pairs that have run to a list of divergences and evidence files."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...accuracy.difference import Difference, measure_difference
from ...accuracy.locate import origins
from ...artifacts.manifest import Op, producers_of
from ...artifacts.tensors import TensorSpec, file_name, to_array
from ...records.results import Divergence
from .pairs import ProgramPair


def mapped(path: Path) -> Any:
    """A file's bytes, mapped into memory."""
    return np.memmap(path, np.uint8, "r")


def _differences(pair: ProgramPair, layer: str, numbers: Sequence[int]) -> dict[int, Difference]:
    """The size of a layer's difference by input number, for those of the inputs whose tensors were pulled."""
    found = {}
    for number in numbers:
        expected, observed = pair.baseline_files.get((number, layer)), pair.observed.files.get((number, layer))
        if not (expected and observed):
            continue
        difference = measure_difference(pair.specs[layer], mapped(expected), mapped(observed))
        if difference:
            found[number] = difference
    return found


def _inputs_by_layer(pair: ProgramPair) -> dict[str, list[int]]:
    """For each layer that differs, the numbers of the inputs for which it does, in order."""
    affected: dict[str, list[int]] = {}
    for number, layers in sorted(pair.differing.items()):
        for layer in layers:
            affected.setdefault(layer, []).append(number)
    return affected


class _Place(NamedTuple):
    """A tensor of the twins, or of the shipped binaries."""

    pair: str
    layer: str


class Findings:
    """The divergences of some pairs, by step and in graph order, with a size where their tensors were pulled."""

    def __init__(self, pairs: Sequence[ProgramPair], ops: Sequence[Op]) -> None:
        self.measured: dict[tuple[str, str], list[Difference]] = {}
        """Every difference whose tensors were pulled, by kind of pair and layer."""
        self._ops = ops
        self._producers = producers_of(ops)
        self._starts = _origins([pair for pair in pairs if pair.pair == "layers"], ops)
        self._found: dict[_Place, Divergence] = {}
        self._shown: dict[_Place, tuple[ProgramPair, int]] = {}
        """The pair and the number of the input that each divergence shows."""
        for pair in pairs:
            self._add_problems(pair)
            for layer, numbers in _inputs_by_layer(pair).items():
                self._add_differing(pair, layer, numbers)
        self.divergences = sorted(
            self._found.values(), key=lambda each: (each.step or 0, each.position, each.pair == "outputs")
        )

    def _add_problems(self, pair: ProgramPair) -> None:
        """Add the tensors whose bytes cannot be compared."""
        for layer, problem in pair.problems.items():
            divergence = self._found.setdefault(_Place(pair.pair, layer), self._divergence(pair, layer))
            divergence.problem = problem
            divergence.only_in = pair.only_side_with(layer)

    def _add_differing(self, pair: ProgramPair, layer: str, numbers: Sequence[int]) -> None:
        """Add a layer whose bytes differ for these inputs. If several twins have it, the first gives its divergence."""
        place = _Place(pair.pair, layer)
        measured = _differences(pair, layer, numbers)
        self.measured.setdefault(place, []).extend(measured.values())
        if place in self._found:
            return
        shown = next(iter(measured), numbers[0])
        divergence = self._divergence(pair, layer)
        divergence.input = pair.input_sets[shown].label
        divergence.inputs_affected = len(numbers)
        divergence.step = pair.input_sets[numbers[0]].step
        divergence.difference = measured.get(shown)
        if self._ops and pair.pair == "layers":
            divergence.origin = layer in self._starts
        self._found[place] = divergence
        self._shown[place] = (pair, shown)

    def _divergence(self, pair: ProgramPair, layer: str) -> Divergence:
        op = self._producers.get(layer)
        return Divergence(
            layer=layer,
            pair=pair.pair,
            position=pair.order[layer] + 1,
            op=op.type if op else None,
            source=(op.source or op.name) if op else None,
        )

    def save(self, divergence: Divergence, folder: Path) -> list[str]:
        """Save both sides of a divergence under `folder`, if they were pulled, and return their paths."""
        if divergence.difference is None:
            return []
        pair, number = self._shown[_Place(divergence.pair, divergence.layer)]
        key = (number, divergence.layer)
        return save_tensors(pair.specs[divergence.layer], pair.baseline_files[key], pair.observed.files[key], folder)


def _origins(pairs: Sequence[ProgramPair], ops: Sequence[Op]) -> set[str]:
    """The layers at which a difference starts, for any one input."""
    observed: set[str] = set()
    unlike: set[str] = set()
    by_input: dict[int, set[str]] = {}
    for pair in pairs:
        observed.update(pair.specs)
        unlike.update(pair.problems)
        for number, layers in pair.differing.items():
            by_input.setdefault(number, set()).update(layers)
    found = set()
    for differing in {frozenset(layers) for layers in by_input.values()}:  # many inputs differ in the same layers
        found |= origins(ops, observed, differing | unlike)
    return found


def save_tensors(spec: TensorSpec, baseline: Path, candidate: Path, folder: Path) -> list[str]:
    """Save two raw tensors as .npy files in a new folder under `folder`, and return their paths."""
    folder /= secrets.token_hex(3)
    folder.mkdir(parents=True)
    paths = [folder / f"{file_name(spec.name)}.{side}.npy" for side in ("baseline", "candidate")]
    for path, source in zip(paths, (baseline, candidate), strict=True):
        np.save(path, to_array(spec, mapped(source)))
    return list(map(str, paths))
