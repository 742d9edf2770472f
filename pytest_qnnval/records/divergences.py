"""A tensor that differs between two runs, and the words for it."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from ..accuracy.difference import Difference
from ..wording import counted, some

_WORST = 5
_ROLES = {True: ", origin", False: ", downstream", None: ""}
Pair = Literal["outputs", "layers"]
"""The shipped binaries' final outputs, or their twins' layers."""


class Divergence(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One tensor that differs between a candidate and its baseline.

    Attributes:
        layer: The tensor's name.
        pair: "outputs" for a final output of the shipped binaries, and "layers" for a tensor of their twins.
        position: Its place in graph order, from 1.
        op: The type of the op that gives it, or None if the graph's ops are not known.
        source: The name of that op's node, or None likewise.
        problem: Why the bytes could not be compared at all, or None if they could.
        only_in: The one side that has this tensor, or None if both do.
        input: The label of the input that `difference` is about, or None if no one input is named.
        step: The first step of a loop in which it differs, or None if there was no loop.
        inputs_affected: For how many inputs it differs.
        origin: Whether it differs although its op's inputs match. None if the graph's edges are not known, and for a
            final output.
        difference: How many elements differ, and by how much. None if the values were not at hand.
        waiver: The reason of the waiver that accepts it, or None if none does.
        graph: Its graph, in a result that covers several. Otherwise None.
    """

    layer: str
    pair: Pair
    position: int
    op: str | None = None
    source: str | None = None
    problem: str | None = None
    only_in: Literal["baseline", "candidate"] | None = None
    input: str | None = None
    step: int | None = None
    inputs_affected: int = 0
    origin: bool | None = None
    difference: Difference | None = None
    waiver: str | None = None
    graph: str | None = None


def at_step(step: int | None) -> str:
    """The words that name a loop's step at the end of a phrase, or nothing."""
    return "" if step is None else f" at step {step}"


def name_of(divergence: Divergence) -> str:
    """The tensor's name in quotes, with its op and node if they are known."""
    made_by = f" ({divergence.op}, node {divergence.source})" if divergence.op else ""
    return f"{divergence.layer!r}{made_by}"


def explain(divergence: Divergence) -> list[str]:
    """Lines that show what was observed against what was expected, for the divergence that leads a report."""
    if divergence.problem:
        return [f"{divergence.layer!r} {divergence.problem}"]
    if divergence.step is None:
        where, other = f"input {divergence.input}", "other input"
    else:
        where, other = f"{divergence.input}", "other step"
    if divergence.inputs_affected > 1:
        where += f" (and {counted(divergence.inputs_affected - 1, other)})"
    found = divergence.difference
    if found is None:
        return [f"{where}: the bytes differ"]
    return [
        f"{where}, element {list(found.element)}: expected {found.expected}, got {found.observed}",
        f"{found.count:,} of {found.size:,} elements differ, by at most {found.extent}",
    ]


def layers_or_outputs(divergences: Sequence[Divergence]) -> list[Divergence]:
    """The divergences of the twins' layers or, if there are none, those of the final outputs."""
    layers = [divergence for divergence in divergences if divergence.pair == "layers"]
    return layers or list(divergences)


def overview(divergences: Sequence[Divergence]) -> list[str]:
    """Lines that name the layers where differences begin, those that cannot be compared, and the worst few."""
    layers = layers_or_outputs(divergences)
    lines = []
    origins = [each.layer for each in layers if each.origin]
    if origins:
        downstream = sum(each.origin is False for each in layers)
        lines.append(f"diverging although their inputs match: {some(origins)}; merely downstream: {downstream:,}")
    problems = [f"{each.layer!r} {each.problem}" for each in layers[1:] if each.problem]
    if problems:
        lines.append(f"not comparable: {some(problems)}")
    return lines + _worst_layers(layers)


def _worst_layers(layers: Sequence[Divergence]) -> list[str]:
    measured = [(each.difference, each) for each in layers if each.difference]
    if len(measured) < 2:
        return []
    measured.sort(key=lambda item: item[0].sqnr_db)
    lines = ["worst layers, by SQNR:"]
    for found, divergence in measured[:_WORST]:
        size = f"{found.sqnr_db:.1f} dB, up to {found.extent}, {counted(found.count, 'element')}"
        lines.append(f"  {divergence.layer}: {size}{_ROLES[divergence.origin]}")
    return lines
