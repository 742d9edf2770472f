"""The result of holding a binary to a reference."""

from typing import Self

import msgspec

from ...accuracy.closeness import Distance, Thresholds
from ...wording import counted, some
from ..divergences import Pair
from ..result import Caption, Change, Hashed, RecordPair


class LayerDistance(msgspec.Struct, frozen=True, kw_only=True):
    """How far one tensor is from the reference's."""

    layer: str
    pair: Pair
    position: int
    reference: str
    """What the reference calls it."""
    source: str | None
    distance: Distance
    """The worst over all inputs."""
    within: bool | None

    @property
    def figures(self) -> str:
        found = self.distance
        steps = "" if found.steps is None else f", up to {found.steps:g} steps"
        return f"SQNR {found.sqnr_db:.1f} dB, cosine {found.cosine:.5f}{steps}"


class Closeness(Hashed, kw_only=True, tag="closeness"):
    """How near each layer is to a reference. `entry` is the layer at which the error of a failure enters."""

    reference: str
    thresholds: Thresholds
    layers: list[LayerDistance] = []
    unmapped: list[str] = []
    entry: str | None = None

    def describe(self, caption: Caption, layer_count: int | None) -> None:
        """`layer_count` is how many layers the graph has, if that is known."""
        assert self.setup
        judged = [layer for layer in self.layers if layer.within is not None]
        inner = len({layer.layer for layer in judged if layer.pair == "layers"})
        total = layer_count or inner + len(self.unmapped)
        layers = f"{inner:,} of {total:,} layers" if "layers" in self.hashes else "no layers"
        outputs = counted(sum(layer.pair == "outputs" for layer in judged), "shipped output")
        covered = f"{layers}, {counted(self.setup.input_count, 'input')}, {outputs}{caption.graphs}"
        lowest = min(judged, key=lambda layer: layer.distance.sqnr_db)
        if self.unmapped:
            self.warnings.append(
                f"{counted(len(self.unmapped), 'layer')} could not be mapped: {some(self.unmapped, 10)}."
            )
        if self:
            self.summary = f"{caption.label} is close to {self.reference}: {covered}, {caption.place}"
            self.details = [f"lowest: {lowest.layer!r}, {lowest.figures}"]
            return
        failing = [layer for layer in judged if not layer.within]
        entry = next(layer for layer in self.layers if layer.layer == self.entry)
        node = f", node {entry.source}" if entry.source else ""
        self.summary = (
            f"{caption.label} is not close to {self.reference}: the error enters at {entry.layer!r} "
            f"(tensor {entry.reference}{node}), {caption.place}"
        )
        limits = msgspec.structs.asdict(self.thresholds).items()
        asked = ", ".join(f"{key} {value:g}" for key, value in limits if value is not None)
        self.details = [
            f"there: {entry.figures}; asked for: {asked}",
            f"{counted(len(failing), 'tensor')} out of bounds, first {failing[0].layer!r} ({failing[0].figures})",
            f"lowest: {lowest.layer!r}, {lowest.figures}",
            f"covered: {covered}",
            "next: check that layer's quantization range, or give it more bits",
        ]

    def diff(self, old: Self, records: RecordPair) -> Change:
        return records.tensors(old, self)
