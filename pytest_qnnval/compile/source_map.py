"""Which ONNX node each QNN op came from, by the converter's own trace."""

import re
from collections.abc import Sequence

import msgspec

from ..artifacts.manifest import Op
from .conversion import Conversion

QDQ = ("QuantizeLinear", "DequantizeLinear")


def source_nodes(conversion: Conversion) -> dict[str, list[Op]]:
    """For each QNN op, the model's own nodes that went into it, in the trace's order."""
    nodes = {node.name: node for node in conversion.nodes}

    def original(name: str) -> Op | None:
        # The layout pass replaces a node with a copy called NAME_token_N. Nodes that it adds are named
        # in the same way after their type, and those are not the model's.
        copied = nodes.get(re.sub(r"_token_\d+$", "", name))
        return nodes.get(name) or (copied if copied and copied.type not in (*QDQ, "Transpose") else None)

    return {op: list(filter(None, map(original, names))) for op, names in conversion.op_sources.items()}


def with_sources(ops: Sequence[Op], conversion: Conversion) -> tuple[Op, ...]:
    sources = source_nodes(conversion)

    def main_node(op: Op) -> str | None:
        return next(
            (node.name for node in sources.get(op.name, ()) if node.type not in QDQ or node.name == op.name), None
        )

    return tuple(msgspec.structs.replace(op, source=main_node(op)) for op in ops)
