"""The edges of a partial twin: layers whose inputs it does not expose, and which so may only pass a fault on."""

from collections.abc import Iterable

from ...accuracy.locate import behind_unseen
from ...artifacts.programs import Program, output_specs
from ...backends.protocol import Build


def edge_layers(build: Build, twins: Iterable[Program]) -> set[str]:
    """The layers that these twins expose, and that read a layer which they do not."""
    return behind_unseen(build.notes.ops, set(output_specs(twins)))


def may_start_earlier(build: Build, layer: str | None) -> list[str]:
    """A warning, if the layer that a failure names is on the edge."""
    if layer not in edge_layers(build, build.twins):
        return []
    return [f"The fault may lie before {layer!r}, whose inputs the twin does not expose. Build with more layers=."]
