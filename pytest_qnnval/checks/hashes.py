"""Leaving hashes of a binary's tensors in its result, for a later diff.

"Plain" here is random data that follows from types and shapes alone, as against data fitted to a model's ranges.
"""

from collections.abc import Mapping, Sequence

from ..artifacts.inputs import InputSet
from ..artifacts.programs import Program
from ..backends.protocol import Build
from ..host.cache import RunningKey
from ..records import golden
from ..records.results import Golden, Hashed, Pair
from ..runners.executor import Executor, Outputs, pull_everything, pull_nothing
from .blame import run_or_blame
from .context import Context


class TensorHashes:
    """One hash for each of a program's outputs, over one batch of inputs after another."""

    def __init__(self, context: Context, program: Program) -> None:
        specs = program.graph.outputs
        self._results = context.folders.results
        self._algorithm: str | None = None
        self._keys = {spec.name: RunningKey((spec.dtype, spec.shape, spec.quantization)) for spec in specs}
        self._golden = {spec.name: Golden(spec, []) for spec in specs} if context.keep_golden else {}

    def add(self, outputs: Outputs) -> None:
        """Add one batch's outputs. In a run that keeps golden tensors, all of them must have been pulled."""
        self._algorithm = outputs.algorithm
        for name, key in self._keys.items():
            key.extend(each[name] for each in outputs.hashes)
        for name, kept in self._golden.items():
            for number in range(len(outputs.hashes)):
                kept.sha256.append(golden.keep(self._results, outputs.files[number, name]))

    def leave_in(
        self, result: Hashed, pair: Pair, order: Mapping[str, int] | None = None, is_plain: bool = False
    ) -> None:
        """Put the hashes and golden tensors in a result, under `pair`. Those that it has already are kept.

        `order` gives each tensor's place. With `is_plain`, they are filed as those for plain random data.
        """
        result.hash_algorithm = self._algorithm
        all_hashes = result.plain_hashes if is_plain else result.hashes
        all_golden = result.plain_golden if is_plain else result.golden
        hashes = all_hashes.setdefault(pair, {})
        for name, key in self._keys.items():
            hashes.setdefault(name, str(key))
        for name, kept in self._golden.items():
            all_golden.setdefault(pair, {}).setdefault(name, kept)
        if order:
            all_hashes[pair] = {name: hashes[name] for name in sorted(hashes, key=order.__getitem__)}


def leave_hashes(
    context: Context,
    result: Hashed,
    pair: Pair,
    program: Program,
    outputs: Outputs,
    order: Mapping[str, int] | None = None,
    plain: Outputs | None = None,
) -> None:
    """Put the hashes of one batch of outputs in a result, and those of `plain` if `plain_outputs` gave any."""
    hashes = TensorHashes(context, program)
    hashes.add(outputs)
    hashes.leave_in(result, pair, order)
    if plain:
        hashes = TensorHashes(context, program)
        hashes.add(plain)
        hashes.leave_in(result, pair, order, is_plain=True)


def plain_outputs(
    context: Context, build: Build, program: Program, executor: Executor, inputs: Sequence[InputSet], outputs: Outputs
) -> Outputs | None:
    """Run a program on plain random data wherever its inputs are fitted random data. None if none are.

    Returns a copy of `outputs` with the new results in those places. Fitted data changes with a model's ranges, and
    earlier releases had none, so a diff needs these too.
    """
    plain = {number: each.plain for number, each in enumerate(inputs) if each.plain}
    if not plain:
        return None
    choose = pull_everything if context.keep_golden else pull_nothing
    ran = run_or_blame(context, build, program, lambda each: executor.outputs(each, list(plain.values()), choose))
    merged = Outputs(outputs.algorithm, list(outputs.hashes), dict(outputs.files))
    numbers = list(plain)
    for number, hashes in zip(numbers, ran.hashes, strict=True):
        merged.hashes[number] = hashes
    for (place, name), file in ran.files.items():
        merged.files[numbers[place], name] = file
    return merged
