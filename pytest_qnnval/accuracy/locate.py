"""Where in a graph a difference starts."""

from collections.abc import Collection, Iterable, Sequence

from ..artifacts.manifest import Op, layers_of
from ..artifacts.tensors import TensorSpec


def spec_differences(expected: Iterable[TensorSpec], observed: Iterable[TensorSpec]) -> dict[str, str]:
    """For each tensor whose bytes cannot be compared, the reason."""
    left, right = {spec.name: spec for spec in expected}, {spec.name: spec for spec in observed}
    problems = {name: "is missing from the candidate" for name in left if name not in right}
    for name, spec in right.items():
        if name not in left:
            problems[name] = "exists only in the candidate"
        elif disagreement := left[name].disagreement(spec):
            problems[name] = f"has {disagreement}"
    return problems


def nearest_ancestors(ops: Sequence[Op], among: Collection[str]) -> dict[str, list[str]]:
    """For each layer, those of `among` that feed it, directly or only through other layers."""
    found: dict[str, list[str]] = {}
    for op in ops:
        feeding: list[str] = []
        for name in op.inputs:
            if name in among:
                feeding.append(name)
            else:
                feeding += found.get(name, ())
        nearest = list(dict.fromkeys(feeding))
        found |= dict.fromkeys(op.outputs, nearest)
    return found


def copies_of(ops: Sequence[Op], tensor: str) -> set[str]:
    """A tensor, and the layers that only move or cast its values."""
    found = {tensor}
    for op in ops:
        if op.type in ("Transpose", "Reshape", "StridedSlice", "Split", "Cast") and found.intersection(op.inputs[:1]):
            found.update(op.outputs)
    return found


def behind_unseen(ops: Sequence[Op], observed: Collection[str]) -> set[str]:
    """The observed layers that are fed by a layer that is not, as at the edge of a partial twin."""
    unseen = set(layers_of(ops)).difference(observed)
    found: set[str] = set()
    for op in ops:
        if unseen.intersection(op.inputs):
            found.update(name for name in op.outputs if name in observed)
    return found


def unseen_before(ops: Sequence[Op], observed: Collection[str], layer: str) -> list[str]:
    """The layers that are not observed and feed this one, directly or through each other, in graph order."""
    feeding: set[str] = set()
    for op in reversed(ops):
        if layer in op.outputs or feeding.intersection(op.outputs):
            feeding.update(name for name in op.inputs if name not in observed)
    return [name for name in layers_of(ops) if name in feeding]


def origins(ops: Sequence[Op], observed: Collection[str], differing: Collection[str]) -> set[str]:
    """The differing layers whose nearest observed ancestors all match. The others are merely downstream."""
    tainted: set[str] = set()
    found = set()
    for op in ops:
        fed_a_difference = any(name in tainted for name in op.inputs)
        for name in op.outputs:
            if name in differing and not fed_a_difference:
                found.add(name)
            if name in differing or (fed_a_difference and name not in observed):
                tainted.add(name)
    return found
