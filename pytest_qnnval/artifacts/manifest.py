"""The file beside a binary that says what the binary cannot: its P, its twins, its ops and its estimates."""

import math
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ..errors import UsageError
from ..host.files import read_text
from .tensors import Array

FORMAT = 2
LIMIT_MB = 256
HTP_CONFIG = "htp_context.json"
"""Beside a binary in the cache or in an export: the config with which the vendor's generator builds the same."""


class Traffic(msgspec.Struct, frozen=True):
    """Estimated DDR bytes of one HTP core for one inference."""

    core: int
    input_fill: int = 0
    intermediate_fill: int = 0
    intermediate_spill: int = 0
    inter_htp_fill: int = 0
    inter_htp_spill: int = 0
    output_spill: int = 0

    @property
    def total_bytes(self) -> int:
        fills = self.input_fill + self.intermediate_fill + self.inter_htp_fill
        spills = self.intermediate_spill + self.inter_htp_spill + self.output_spill
        return fills + spills


class Estimate(msgspec.Struct, frozen=True, omit_defaults=True):
    """The compiler's own prediction. The lower and upper figures are not error bounds."""

    cycles: int | None = None
    cycles_lower: int | None = None
    cycles_upper: int | None = None
    us: int | None = None
    us_lower: int | None = None
    us_upper: int | None = None
    traffic: tuple[Traffic, ...] = ()

    @property
    def ddr_mb(self) -> float | None:
        """The DDR traffic of all cores for one inference, in millions of bytes. None if there is no estimate of it."""
        if not self.traffic:
            return None
        return sum(core.total_bytes for core in self.traffic) / 1e6


class Op(msgspec.Struct, frozen=True, omit_defaults=True):
    """One op of a graph, with the names of the tensors that it reads and writes."""

    name: str
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    perm: tuple[int, ...] | None = None
    source: str | None = None
    """The ONNX node that this op came from."""


def layers_of(ops: Iterable[Op]) -> list[str]:
    """The names of the tensors that these ops write, in the ops' order."""
    layers: list[str] = []
    for op in ops:
        layers += op.outputs
    return layers


def producers_of(ops: Iterable[Op]) -> dict[str, Op]:
    """The op that writes each tensor, by the tensor's name."""
    producers: dict[str, Op] = {}
    for op in ops:
        producers.update(dict.fromkeys(op.outputs, op))
    return producers


class SourceTensor(msgspec.Struct, frozen=True, omit_defaults=True):
    """The ONNX tensor that a layer holds, and how the layer is laid out from it.

    The layer is `onnx.transpose(perm)`, where `onnx` is the first of `names` that a reference model has.
    """

    names: tuple[str, ...]
    perm: tuple[int, ...] | None = None
    reshaped: bool = False
    """The layer has those elements in that order, but may have another shape."""

    def arrange(self, array: Array, layer_shape: tuple[int, ...]) -> Array:
        """The ONNX tensor's values as the layer holds them. If they do not fit, the shape is not `layer_shape`."""
        if self.perm and len(self.perm) != array.ndim:
            extra_axes = (1,) * (len(layer_shape) + 1)  # more than the layer has, so that the shapes cannot agree
            return array.reshape(array.shape + extra_axes)
        ordered = array.transpose(self.perm) if self.perm else array
        fits = ordered.size == math.prod(layer_shape) and (self.reshaped or ordered.size == 1)
        return ordered.reshape(layer_shape) if fits else ordered

    def restore(self, layer: Array, onnx_shape: tuple[int, ...]) -> Array:
        """The reverse of `arrange`: a layer's values as the ONNX tensor holds them."""
        perm = self.perm or tuple(range(len(onnx_shape)))
        undone = sorted(range(len(perm)), key=perm.__getitem__)
        return layer.reshape([onnx_shape[axis] for axis in perm]).transpose(undone)


class InputUse(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a model does with one of its inputs."""

    is_index: bool = False
    """Whether it serves as an index, a mask or a length."""
    is_mask: bool = False
    """Whether it serves as a mask alone, so that 0 and 1 are all its values."""
    is_cast_to_float: bool = False
    """Whether it is cast straight to a float type before any other use."""
    quantized_to: tuple[float, float] | None = None
    """The lowest and highest value that are kept, if the graph itself quantizes it before any other use."""


class GraphNotes(msgspec.Struct, frozen=True):
    """What a manifest says of one graph: its ops, the compiler's estimate, and how it maps to its ONNX model."""

    ops: tuple[Op, ...] = ()
    estimate: Estimate | None = None
    sources: dict[str, SourceTensor] = {}
    empty_inputs: dict[str, list[int]] = {}
    """The shapes of the ONNX model's inputs that have no values. The graph does not take them."""
    source_inputs: tuple[str, ...] = ()
    """The ONNX model's own inputs, in its order. The converter may respell, reorder and drop them."""
    source_outputs: tuple[str, ...] = ()
    input_uses: dict[str, InputUse] = {}
    """By the names in `source_inputs`."""
    clipped_weights: dict[str, float] = {}
    """The weights of which the model's AIMET encodings clip much, each with that share of its non-zero values."""


class BuildOptions(msgspec.Struct, frozen=True):
    """The options that a binary is compiled with. None leaves one to the HTP config or the compiler."""

    soc_model: int
    o: int
    p: int
    vtcm_mb: int | None = None
    hvx_threads: int | None = None
    share_weights: bool | msgspec.UnsetType = msgspec.UNSET
    """Left out unless it is true, so that other builds keep their manifests and keys."""

    @property
    def shares_weights(self) -> bool:
        return self.share_weights is True

    @property
    def manifest_format(self) -> int:
        """The manifest format to write: 2 if weights are shared, and otherwise 1.

        A release that knows only format 1 would rebuild such a binary, and export its config, without sharing.
        """
        return 2 if self.shares_weights else 1


class Twin(msgspec.Struct, frozen=True):
    """The file name and hash of a binary's twin, which lies beside it."""

    file: str
    sha256: str


class ModelFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where the model of a build lay, what gave it its shapes, and where its AIMET encodings lay."""

    path: str
    dims: dict[str, int] = {}
    encodings: str | None = None


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The content of NAME.bin.json: what a binary was built from and with, and what it cannot state itself."""

    qnnval_manifest: int = 1
    model: str
    model_sha256: str
    converter: str | None
    compiler: str
    sdk_build: str
    options: BuildOptions
    extras_digest: str | None = None
    """A hash of the user's own HTP config and op packages."""
    is_mcp: bool = False
    sha256: str
    twins: tuple[Twin, ...]
    graphs: dict[str, GraphNotes]
    source: ModelFile | None = None
    """Set by `qnnval build`, with a path that is relative to the manifest."""
    aliases: dict[str, str] | msgspec.UnsetType = msgspec.UNSET
    """The names of the models' files, by those of their graphs, if the compiler could not call them so."""

    def alias_of(self, graph: str) -> str:
        """The user's name for a graph: that of its model's file, or else the binary's own."""
        if self.aliases is msgspec.UNSET:
            return graph
        return self.aliases.get(graph, graph)

    def graph_called(self, name: str | None) -> str | None:
        """The binary's own name for a graph that is picked by that name or by its alias."""
        for graph in self.graphs:
            if self.alias_of(graph) == name:
                return graph
        return name

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self), indent=1)


class _Version(msgspec.Struct):
    """The field that marks a JSON file as a manifest, and gives its format."""

    qnnval_manifest: int | None = None


def manifest_path(binary: Path) -> Path:
    """Where a binary's manifest lies: NAME.bin.json for NAME.bin."""
    return binary.with_name(f"{binary.name}.json")


def twin_path(binary: Path) -> Path:
    """Where a binary's twin lies: NAME.layers.bin for NAME.bin."""
    return binary.with_name(f"{binary.stem}.layers{binary.suffix}")


def read_manifest(binary: Path) -> Manifest | None:
    """The manifest beside a binary, or None. A JSON file of that name from another tool is not one."""
    path = manifest_path(binary)
    if not path.is_file():
        return None
    text = read_text(path, LIMIT_MB)
    try:
        version = msgspec.json.decode(text, type=_Version).qnnval_manifest
        if version is None:
            return None
        if version > FORMAT:
            raise UsageError(f"The manifest {path} has format {version}, and this release reads {FORMAT}. Upgrade it.")
        return msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UsageError(f"The manifest {path} is damaged ({error}). Build again, or delete it.") from None


def manifest_of_twin(twin: Path, sha256: str) -> Manifest | None:
    """The manifest of the binary beside a twin, if it lists that twin."""
    manifest = read_manifest(twin.with_name(twin.name.replace(".layers.", ".")))
    if manifest and any(listed.sha256 == sha256 for listed in manifest.twins):
        return manifest
    return None
