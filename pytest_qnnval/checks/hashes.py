"""Leaving hashes of a binary's tensors in its result, for a later diff."""

from collections.abc import Mapping

from ..artifacts.programs import Program
from ..host.cache import key_of
from ..records import golden
from ..records.results import Golden, Hashed, Pair
from ..runners.executor import Outputs
from .context import Context


def leave_hashes(
    context: Context,
    result: Hashed,
    pair: Pair,
    program: Program,
    outputs: Outputs,
    order: Mapping[str, int] | None = None,
) -> None:
    """Add one program's tensors to a result. In a run that keeps golden tensors, all of them must have been pulled."""
    result.hash_algorithm = outputs.algorithm
    hashes = result.hashes.setdefault(pair, {})
    for spec in program.graph.outputs:
        description = (spec.dtype, spec.shape, spec.quantization)
        hashes.setdefault(spec.name, key_of(description, [each[spec.name] for each in outputs.hashes]))
        if context.keep_golden:
            files = (outputs.files[number, spec.name] for number in range(len(outputs.hashes)))
            kept = Golden(spec, [golden.keep(context.folders.results, file) for file in files])
            result.golden.setdefault(pair, {}).setdefault(spec.name, kept)
    if order:
        result.hashes[pair] = {name: hashes[name] for name in sorted(hashes, key=order.__getitem__)}
