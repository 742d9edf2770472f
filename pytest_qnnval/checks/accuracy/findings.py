"""From pairs that have run to a list of divergences and evidence files."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...accuracy.difference import Difference, measure_difference
from ...accuracy.locate import origins
from ...artifacts.manifest import Op
from ...artifacts.tensors import TensorSpec, file_name, to_array
from ...records.results import Divergence
from .pairs import ProgramPair


def mapped(path: Path) -> Any:
    return np.memmap(path, np.uint8, "r")


def differences_of(pair: ProgramPair, layer: str, numbers: Sequence[int]) -> dict[int, Difference]:
    """For those of the inputs whose tensors were pulled."""
    pulled = {n: (pair.baseline_files.get((n, layer)), pair.observed.files.get((n, layer))) for n in numbers}
    measured = {
        n: measure_difference(pair.specs[layer], mapped(a), mapped(b)) for n, (a, b) in pulled.items() if a and b
    }
    return {number: difference for number, difference in measured.items() if difference}


class Findings:
    """The divergences of some pairs, by step and in graph order, with a size where their tensors were pulled."""

    def __init__(self, pairs: Sequence[ProgramPair], ops: Sequence[Op]) -> None:
        self._producers = {name: op for op in ops for name in op.outputs}
        self._sources: dict[tuple[str, str], tuple[ProgramPair, int]] = {}
        self.measured: dict[tuple[str, str], list[Difference]] = {}
        found: dict[tuple[str, str], Divergence] = {}
        starts = _origins([pair for pair in pairs if pair.pair == "layers"], ops)
        for pair in pairs:
            for layer, problem in pair.problems.items():
                unlike = found.setdefault((pair.pair, layer), self._divergence(pair, layer))
                unlike.problem, unlike.only_in = problem, pair.only_side_with(layer)
            affected: dict[str, list[int]] = {}
            for number, layers in sorted(pair.differing.items()):
                for layer in layers:
                    affected.setdefault(layer, []).append(number)
            for layer, numbers in affected.items():
                measured = differences_of(pair, layer, numbers)
                self.measured.setdefault((pair.pair, layer), []).extend(measured.values())
                if (pair.pair, layer) in found:
                    continue
                shown = next(iter(measured), numbers[0])
                self._sources[pair.pair, layer] = (pair, shown)
                divergence = found[pair.pair, layer] = self._divergence(pair, layer)
                divergence.input, divergence.inputs_affected = pair.input_sets[shown].label, len(numbers)
                divergence.step = pair.input_sets[numbers[0]].step
                divergence.difference = measured.get(shown)
                divergence.origin = layer in starts if ops and pair.pair == "layers" else None
        self.divergences = sorted(found.values(), key=lambda d: (d.step or 0, d.position, d.pair == "outputs"))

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
        if divergence.difference is None:
            return []
        pair, number = self._sources[divergence.pair, divergence.layer]
        key = (number, divergence.layer)
        return save_tensors(pair.specs[divergence.layer], pair.baseline_files[key], pair.observed.files[key], folder)


def _origins(pairs: Sequence[ProgramPair], ops: Sequence[Op]) -> set[str]:
    observed = {name for pair in pairs for name in pair.specs}
    unlike = {name for pair in pairs for name in pair.problems}
    per_input = {
        frozenset(name for pair in pairs for name in pair.differing.get(number, ()))
        for number in {number for pair in pairs for number in pair.differing}
    }
    return {name for differing in per_input for name in origins(ops, observed, differing | unlike)}


def save_tensors(spec: TensorSpec, baseline: Path, candidate: Path, folder: Path) -> list[str]:
    folder /= secrets.token_hex(3)
    folder.mkdir(parents=True)
    paths = [folder / f"{file_name(spec.name)}.{side}.npy" for side in ("baseline", "candidate")]
    for path, source in zip(paths, (baseline, candidate), strict=True):
        np.save(path, to_array(spec, mapped(source)))
    return list(map(str, paths))
