"""Leaving hashes of a binary's tensors in its result, for a later diff."""

from collections.abc import Mapping

from ..artifacts.programs import Program
from ..host.cache import RunningKey
from ..records import golden
from ..records.results import Golden, Hashed, Pair
from ..runners.executor import Outputs
from .context import Context


class TensorHashes:
    """One hash for each of a program's outputs, over one batch of inputs after another."""

    def __init__(self, context: Context, program: Program) -> None:
        specs = program.graph.outputs
        self._results = context.folders.results
        self._algorithm: str | None = None
        self._keys = {spec.name: RunningKey((spec.dtype, spec.shape, spec.quantization)) for spec in specs}
        self._golden = {spec.name: Golden(spec, []) for spec in specs if context.keep_golden}

    def add(self, outputs: Outputs) -> None:
        """In a run that keeps golden tensors, all of them must have been pulled."""
        self._algorithm = outputs.algorithm
        for name, key in self._keys.items():
            key.extend(each[name] for each in outputs.hashes)
        for name, kept in self._golden.items():
            kept.sha256.extend(golden.keep(self._results, outputs.files[n, name]) for n in range(len(outputs.hashes)))

    def leave_in(self, result: Hashed, pair: Pair, order: Mapping[str, int] | None = None) -> None:
        result.hash_algorithm = self._algorithm
        hashes = result.hashes.setdefault(pair, {})
        for name, key in self._keys.items():
            hashes.setdefault(name, str(key))
        for name, kept in self._golden.items():
            result.golden.setdefault(pair, {}).setdefault(name, kept)
        if order:
            result.hashes[pair] = {name: hashes[name] for name in sorted(hashes, key=order.__getitem__)}


def leave_hashes(
    context: Context,
    result: Hashed,
    pair: Pair,
    program: Program,
    outputs: Outputs,
    order: Mapping[str, int] | None = None,
) -> None:
    hashes = TensorHashes(context, program)
    hashes.add(outputs)
    hashes.leave_in(result, pair, order)
