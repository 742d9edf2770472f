"""Cutting some layers out of a build's ONNX model, with the values that the device gave them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from ...artifacts.interface import Ends
from ...artifacts.manifest import ModelFile, SourceTensor
from ...artifacts.tensors import Array, TensorSpec
from ...backends.protocol import Build
from ...compile.conversion import WORKER
from ...compile.open_axes import input_shapes
from ...errors import UsageError
from ...host import child
from ..accuracy.integer_tensors import Encoding
from ..accuracy.references import as_source_tensor, real_tensor
from ..context import Context

Tensors = Mapping[str, tuple[TensorSpec, Path]]
"""What the device was given and what it gave for one input, by the graph's names."""


class CutInput(msgspec.Struct, frozen=True):
    """One input of a cut."""

    name: str
    given: int
    """Its place among the tensors that the worker was given to cut at."""
    dtype: str
    shape: tuple[int, ...]
    encoding: tuple[float, ...]
    """The scale and zero point, if the cut takes quantized integers."""


class CutFacts(msgspec.Struct, frozen=True):
    """What the worker says of the cut that it has written."""

    inputs: list[CutInput]
    nodes: list[tuple[str, str]]
    """Type and name."""
    constants: list[tuple[str, list[int]]]
    """Name and shape."""
    inner: list[str]
    """The tensors between its nodes, in order."""
    is_whole: bool
    """Whether it has every op of the model."""
    node_count: int
    """With those in subgraphs and functions."""
    functions: list[str]

    @property
    def ops(self) -> list[tuple[str, str]]:
        """Its nodes, without constants and those that only quantize or dequantize."""
        return [node for node in self.nodes if node[0] not in ("QuantizeLinear", "DequantizeLinear", "Constant")]


@dataclass(frozen=True)
class Cutter:
    """Cuts an ONNX model by the layers of one build: that build's model, or another with the same tensor names."""

    context: Context
    build: Build
    source: ModelFile
    tensors: Tensors
    as_floats: bool
    """Whether a quantized cut begins before its Q nodes, and so takes real values."""

    @property
    def traced(self) -> dict[str, SourceTensor]:
        """The graph's inputs, and then the layers whose values are at hand, in graph order."""
        notes = self.build.notes
        inputs = Ends(self.build.shipped.graph.inputs, notes.source_inputs, notes.sources).by_source_name()
        found = {own: SourceTensor((name,)) for name, own in inputs.items() if own}
        layers = (name for name in self.build.layer_order() if name in self.tensors and name in notes.sources)
        return found | {name: notes.sources[name] for name in layers}

    def _given(self, last: str, inside: Collection[str]) -> list[str]:
        """The tensors before `last` that may feed a cut.

        The nearest layers come first, so that a copy which the device rounded stands for its tensor.
        """
        names = list(self.traced)
        return [name for name in reversed(names[: names.index(last)]) if name not in inside]

    def cut(self, model: Path, last: str, inside: Collection[str], file: Path, end: str | None = None) -> CutFacts:
        """Write the model of the layers `inside`, whose output is `last`, or else the ONNX tensor `end`."""
        own, traced, settings = Path(self.source.path), self.traced, self.context.settings
        request = {
            "action": "cut",
            "model": str(model),
            "file": str(file),
            "shapes": input_shapes([own], self.source.dims, settings.cache)[own],
            "given": [traced[name].names for name in self._given(last, inside)],
            "output": [end] if end else traced[last].names,
            "as_floats": self.as_floats,
        }
        try:
            return msgspec.convert(child.call(request, settings.build_timeout, WORKER), CutFacts)
        except child.ChildError as error:
            raise UsageError(f"{model.name} cannot be cut there: {error.with_log()}.") from None

    def inputs(self, facts: CutFacts, last: str, inside: Collection[str]) -> dict[str, Array]:
        """The device's values for each input of a cut, in the cut's own type and shape."""
        given, traced = self._given(last, inside), self.traced
        arrays = {}
        for each in facts.inputs:
            layer, dtype = given[each.given], np.dtype(each.dtype)
            spec, file = self.tensors[layer]
            if each.encoding:
                held = Encoding(*each.encoding).integers(real_tensor(spec, file), dtype)
            else:
                held = as_source_tensor(spec, file, dtype)
            arrays[each.name] = np.array(traced[layer].restore(held, each.shape), order="C")
        return arrays
