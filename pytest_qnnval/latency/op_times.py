"""Time by node of the source model, from the cycles that a detailed profile gives for each op."""

import re
from collections.abc import Mapping, Sequence

from ..artifacts.manifest import Op

_DECORATION = re.compile(r"(:OpId_\d+)?( \(cycles\))?$")


def time_by_node(op_cycles: Mapping[str, int], total_ms: float, ops: Sequence[Op]) -> dict[str, float]:
    """Milliseconds by node, slowest first. Ops overlap on the chip, so each is given its share of the cycles.

    An op whose node is not known, such as the copying of an input, keeps its own name.
    """
    nodes = {op.name: op.source or op.name for op in ops}
    total_cycles = sum(op_cycles.values())
    times: dict[str, float] = {}
    for event, cycles in op_cycles.items():
        if cycles:
            name = _DECORATION.sub("", event, count=1)
            node = nodes.get(name, name)
            times[node] = times.get(node, 0) + total_ms * cycles / total_cycles
    return dict(sorted(times.items(), key=lambda item: -item[1]))


def growth(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, float]:
    """The milliseconds that each node has gained, most first. Nodes that gained none are left out."""
    gains = {node: time - before.get(node, 0) for node, time in after.items() if time > before.get(node, 0)}
    return dict(sorted(gains.items(), key=lambda item: -item[1]))
