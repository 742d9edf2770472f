"""Which of a build's tensors `layers=` and `exclude=` leave out of a closeness check."""

import re
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain

from ...artifacts.programs import output_specs
from ...backends.protocol import Build
from ...errors import UsageError
from ...wording import did_you_mean


def exclusions(exclude: object) -> tuple[str, ...]:
    """The user's `exclude=` as name patterns. It may be None, one pattern or several."""
    if exclude is None:
        return ()
    if isinstance(exclude, str):
        return (exclude,)
    if not (isinstance(exclude, list | tuple) and all(isinstance(pattern, str) for pattern in exclude)):
        raise UsageError(f"exclude must be name patterns, not {exclude!r}.")
    return tuple(exclude)


def _aliases(build: Build, origins: Mapping[str, str]) -> dict[str, list[str]]:
    """All that each layer answers to: its own name, its source tensor's and its source node's."""
    names = {layer: [layer, origins.get(layer, layer)] for layer in build.layer_order()}
    for op in build.notes.ops:
        for layer in op.outputs:
            names[layer].append(op.source or op.name)
    for layer in names.keys() & build.notes.sources.keys():
        names[layer] += build.notes.sources[layer].names
    return names


def _matches(pattern: str, layer: str, names: Collection[str]) -> bool:
    """Whether a pattern matches one of a layer's names or, spelt as a converter would spell it, the layer's own."""
    if fnmatchcase(layer, re.sub(r"[^\w*?]", "_", pattern)):
        return True
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def _matching(argument: str, patterns: Sequence[str], aliases: Mapping[str, Collection[str]]) -> set[str]:
    """The layers that the patterns of this `argument` match. Each pattern must match some."""
    chosen: set[str] = set()
    for pattern in patterns:
        matches = {layer for layer, names in aliases.items() if _matches(pattern, layer, names)}
        if not matches:
            known = chain.from_iterable(aliases.values())
            raise UsageError(f"The {argument} pattern {pattern!r} matches no layer. {did_you_mean(pattern, known)}")
        chosen |= matches
    return chosen


def left_out(
    build: Build, origins: Mapping[str, str], layers: bool | Sequence[str], exclude: Sequence[str]
) -> list[str]:
    """The layers and outputs that are not to be judged, in graph order.

    `layers` picks among the inner layers, so only `exclude` can leave out a final output.
    """
    aliases = _aliases(build, origins)
    finals = {spec.name for spec in build.shipped.graph.outputs}
    exposed = finals | set(output_specs(build.twins))
    unwanted = _matching("exclude", exclude, aliases) & exposed
    if not isinstance(layers, bool):
        if not build.twins:
            raise UsageError(f"layers picks among a twin's layers, and {build.shipped.label} has no twin.")
        exposed_aliases = {layer: names for layer, names in aliases.items() if layer in exposed}
        unwanted |= exposed - finals - _matching("layers", layers, exposed_aliases)
    if unwanted == exposed:
        raise UsageError("Every layer and output is left out, so there is nothing to judge. Exclude less.")
    return [layer for layer in aliases if layer in unwanted]
