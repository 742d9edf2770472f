"""From pairs that have run to a list of divergences, evidence files and the words of a failure."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..accuracy.difference import Difference, measure_difference
from ..accuracy.locate import origins
from ..artifacts.manifest import Op
from ..artifacts.tensors import TensorSpec, file_name, to_array
from ..records.results import Divergence
from ..wording import counted, some
from .pairs import Match

_WORST = 5


def mapped(path: Path) -> Any:
    return np.memmap(path, np.uint8, "r")


def differences_of(match: Match, layer: str, numbers: Sequence[int]) -> dict[int, Difference]:
    """For those of the inputs whose tensors were pulled."""
    pulled = {n: (match.baseline_files.get((n, layer)), match.observed.files.get((n, layer))) for n in numbers}
    measured = {
        n: measure_difference(match.specs[layer], mapped(a), mapped(b)) for n, (a, b) in pulled.items() if a and b
    }
    return {number: difference for number, difference in measured.items() if difference}


class Findings:
    def __init__(self, matches: Sequence[Match], ops: Sequence[Op]) -> None:
        self._producers = {name: op for op in ops for name in op.outputs}
        self._sources: dict[tuple[str, str], tuple[Match, int]] = {}
        self.measured: dict[tuple[str, str], list[Difference]] = {}
        found: dict[tuple[str, str], Divergence] = {}
        starts = _origins([match for match in matches if match.pair == "layers"], ops)
        for match in matches:
            for layer, problem in match.problems.items():
                found.setdefault((match.pair, layer), self._divergence(match, layer)).problem = problem
            affected: dict[str, list[int]] = {}
            for number, layers in sorted(match.differing.items()):
                for layer in layers:
                    affected.setdefault(layer, []).append(number)
            for layer, numbers in affected.items():
                measured = differences_of(match, layer, numbers)
                self.measured.setdefault((match.pair, layer), []).extend(measured.values())
                if (match.pair, layer) in found:
                    continue
                shown = next(iter(measured), numbers[0])
                self._sources[match.pair, layer] = (match, shown)
                divergence = found[match.pair, layer] = self._divergence(match, layer)
                divergence.input, divergence.inputs_affected = match.samples[shown].label, len(numbers)
                divergence.difference = measured.get(shown)
                divergence.origin = layer in starts if ops and match.pair == "layers" else None
        self.divergences = sorted(found.values(), key=lambda d: (d.position, d.pair == "outputs"))

    def _divergence(self, match: Match, layer: str) -> Divergence:
        op = self._producers.get(layer)
        return Divergence(
            layer=layer,
            pair=match.pair,
            position=match.order[layer] + 1,
            op=op.type if op else None,
            source=(op.source or op.name) if op else None,
        )

    def save(self, divergence: Divergence, folder: Path) -> list[str]:
        if divergence.difference is None:
            return []
        match, number = self._sources[divergence.pair, divergence.layer]
        key = (number, divergence.layer)
        return save_tensors(match.specs[divergence.layer], match.baseline_files[key], match.observed.files[key], folder)


def _origins(matches: Sequence[Match], ops: Sequence[Op]) -> set[str]:
    observed = {name for match in matches for name in match.specs}
    unlike = {name for match in matches for name in match.problems}
    per_input = {
        frozenset(name for match in matches for name in match.differing.get(number, ()))
        for number in {number for match in matches for number in match.differing}
    }
    return {name for differing in per_input for name in origins(ops, observed, differing | unlike)}


def save_tensors(spec: TensorSpec, baseline: Path, candidate: Path, folder: Path) -> list[str]:
    folder /= secrets.token_hex(3)
    folder.mkdir(parents=True)
    paths = [folder / f"{file_name(spec.name)}.{side}.npy" for side in ("baseline", "candidate")]
    for path, source in zip(paths, (baseline, candidate), strict=True):
        np.save(path, to_array(spec, mapped(source)))
    return list(map(str, paths))


def name_of(divergence: Divergence) -> str:
    made_by = f" ({divergence.op}, node {divergence.source})" if divergence.op else ""
    return f"{divergence.layer!r}{made_by}"


def explain(divergence: Divergence) -> list[str]:
    """Observed against expected, for the divergence that leads a report."""
    if divergence.problem:
        return [f"{divergence.layer!r} {divergence.problem}"]
    others = (
        f" (and {counted(divergence.inputs_affected - 1, 'other input')})" if divergence.inputs_affected > 1 else ""
    )
    if (found := divergence.difference) is None:
        return [f"input {divergence.input}{others}: the bytes differ"]
    return [
        f"input {divergence.input}{others}, element {list(found.element)}: "
        f"expected {found.expected}, got {found.observed}",
        f"{found.count:,} of {found.size:,} elements differ, by at most {counted(found.largest, found.unit)}",
    ]


def overview(divergences: Sequence[Divergence]) -> list[str]:
    """Which layers are origins, and the worst few."""
    layers = [d for d in divergences if d.pair == "layers"] or list(divergences)
    lines = []
    if starts := [d.layer for d in layers if d.origin]:
        downstream = sum(d.origin is False for d in layers)
        lines.append(f"diverging although their inputs match: {some(starts)}; merely downstream: {downstream:,}")
    if unlike := [d for d in layers[1:] if d.problem]:
        lines.append("not comparable: " + some(f"{d.layer!r} {d.problem}" for d in unlike))
    measured = sorted(((d.difference, d) for d in layers if d.difference), key=lambda item: item[0].sqnr_db)
    if len(measured) > 1:
        lines.append("worst layers, by SQNR:")
        for found, d in measured[:_WORST]:
            role = {True: ", origin", False: ", downstream", None: ""}[d.origin]
            lines.append(
                f"  {d.layer}: {found.sqnr_db:.1f} dB, up to {counted(found.largest, found.unit)}, "
                f"{counted(found.count, 'element')}{role}"
            )
    return lines
