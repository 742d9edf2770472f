"""Which of a build's tensors `layers=` and `exclude=` leave out of a closeness check."""

import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from ...backends.protocol import Build
from ...errors import UsageError
from ...wording import did_you_mean


def exclusions(exclude: object) -> tuple[str, ...]:
    patterns = [exclude] if isinstance(exclude, str) else () if exclude is None else exclude
    if not (isinstance(patterns, list | tuple) and all(isinstance(pattern, str) for pattern in patterns)):
        raise UsageError(f"exclude must be name patterns, not {exclude!r}.")
    return tuple(patterns)


def _aliases(build: Build, origins: Mapping[str, str]) -> dict[str, list[str]]:
    """All that each layer answers to: its own name, its source tensor's and its source node's."""
    names = {layer: [layer, origins.get(layer, layer)] for layer in build.layer_order()}
    for op in build.notes.ops:
        for layer in op.outputs:
            names[layer].append(op.source or op.name)
    for layer in names.keys() & build.notes.sources.keys():
        names[layer] += build.notes.sources[layer].names
    return names


def _matching(argument: str, patterns: Sequence[str], aliases: Mapping[str, Collection[str]]) -> set[str]:
    chosen: set[str] = set()
    for pattern in patterns:
        converted = re.sub(r"[^\w*?]", "_", pattern)
        matches = {
            layer
            for layer, names in aliases.items()
            if fnmatchcase(layer, converted) or any(name == pattern or fnmatchcase(name, pattern) for name in names)
        }
        if not matches:
            known = (name for names in aliases.values() for name in names)
            raise UsageError(f"The {argument} pattern {pattern!r} matches no layer. {did_you_mean(pattern, known)}")
        chosen |= matches
    return chosen


def left_out(
    build: Build, origins: Mapping[str, str], layers: bool | Sequence[str], exclude: Sequence[str]
) -> list[str]:
    """In graph order. `layers` picks among the inner layers, so only `exclude` can leave out a final output."""
    aliases, finals = _aliases(build, origins), {spec.name for spec in build.shipped.graph.outputs}
    exposed = finals | {spec.name for twin in build.twins for spec in twin.graph.outputs}
    unwanted = _matching("exclude", exclude, aliases) & exposed
    if not isinstance(layers, bool):
        if not build.twins:
            raise UsageError(f"layers picks among a twin's layers, and {build.shipped.label} has no twin.")
        unwanted |= exposed - finals - _matching("layers", layers, {k: v for k, v in aliases.items() if k in exposed})
    if unwanted == exposed:
        raise UsageError("Every layer and output is left out, so there is nothing to judge. Exclude less.")
    return [layer for layer in aliases if layer in unwanted]
