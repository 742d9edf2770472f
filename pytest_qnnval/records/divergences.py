"""A tensor that differs between two runs, and the words for it."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from ..accuracy.difference import Difference
from ..wording import counted, some

_WORST = 5
Pair = Literal["outputs", "layers"]
"""The shipped binaries' final outputs, or their twins' layers."""


class Divergence(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One tensor that is not what its counterpart is."""

    layer: str
    pair: Pair
    position: int
    """In graph order, from 1."""
    op: str | None = None
    source: str | None = None
    problem: str | None = None
    """Why the bytes could not be compared at all."""
    only_in: Literal["baseline", "candidate"] | None = None
    input: str | None = None
    step: int | None = None
    """For the steps of a loop, the first in which it differs."""
    inputs_affected: int = 0
    origin: bool | None = None
    """Whether it diverges although its inputs match. None if the graph's edges are not known."""
    difference: Difference | None = None
    waiver: str | None = None
    graph: str | None = None
    """Set in a result that covers several graphs."""


def at_step(step: int | None) -> str:
    return "" if step is None else f" at step {step}"


def name_of(divergence: Divergence) -> str:
    made_by = f" ({divergence.op}, node {divergence.source})" if divergence.op else ""
    return f"{divergence.layer!r}{made_by}"


def explain(divergence: Divergence) -> list[str]:
    """Observed against expected, for the divergence that leads a report."""
    if divergence.problem:
        return [f"{divergence.layer!r} {divergence.problem}"]
    where, unit = (f"input {divergence.input}", "input") if divergence.step is None else (divergence.input, "step")
    if divergence.inputs_affected > 1:
        where = f"{where} (and {counted(divergence.inputs_affected - 1, f'other {unit}')})"
    if (found := divergence.difference) is None:
        return [f"{where}: the bytes differ"]
    return [
        f"{where}, element {list(found.element)}: expected {found.expected}, got {found.observed}",
        f"{found.count:,} of {found.size:,} elements differ, by at most {found.extent}",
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
                f"  {d.layer}: {found.sqnr_db:.1f} dB, up to {found.extent}, {counted(found.count, 'element')}{role}"
            )
    return lines
