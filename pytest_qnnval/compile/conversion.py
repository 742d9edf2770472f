"""Converting ONNX to a DLC or a recording, through the QNN provider of ONNX Runtime."""

import functools
import importlib.metadata
import importlib.util
from collections.abc import Mapping
from pathlib import Path

import msgspec

from ..artifacts.onnx_files import model_digest
from ..artifacts.tool_digests import HTP_LIBRARIES, sdk_digest, tools_digest
from ..config.sdk import INSTALL_HINT, Sdk
from ..errors import UsageError
from ..host import child
from ..host.cache import Cache, key_of
from ..host.digests import file_digest
from ..host.faults import require_room
from ..native import recording
from ..wording import some
from .refusals import refusal_lines
from .source_graph import SourceGraph

WORKER = "pytest_qnnval.compile.onnx_worker"
_LIBRARIES = (*HTP_LIBRARIES, "libQnnIr.so", "libonnxruntime_providers_qnn.so")


class Fitting(msgspec.Struct, frozen=True):
    """What an ONNX model is converted for: a chip, which decides what the HTP takes, and its open inputs' shapes."""

    soc_model: int | None
    shapes: dict[str, list[int]] = {}
    salt: int = 0
    """Changes its graph's name. That is a hash, and otherwise the same for all models in a folder."""


class Conversion(msgspec.Struct, frozen=True):
    """What the converter made of an ONNX model: which nodes the HTP takes, why not the others, and its trace."""

    converter: str
    islands: list[list[tuple[str, str]]]
    """Name and type of the nodes in each partition that the HTP takes."""
    on_cpu: list[tuple[str, str]]
    graph: SourceGraph
    op_sources: dict[str, list[str]]
    """The converter's trace: the nodes that went into each QNN op."""
    dlcs: dict[str, str] = {}
    """The hash of each island's DLC or recording, by file name."""
    reasons: dict[str, str] = {}
    """Why the nodes `on_cpu` were refused, by name."""
    loads: bool = True
    """False if a refused op cannot stay on the CPU either. There are no islands then, and `on_cpu` is that op."""
    knows_soc: bool = True
    """False if the converter is older than the SoC, and so took no op."""
    recorded_for: list[tuple[str, str]] = []
    """The nodes that a DLC would lose, for whose sake the islands are recordings."""
    clipped_weights: dict[str, float] = {}
    """`ModelPart.clipped_weights`, if encodings were applied to the model before it was converted."""

    def refusals(self) -> list[str]:
        """Lines that say why the HTP refused the nodes `on_cpu`, and what to do about it."""
        lines = refusal_lines(self.on_cpu, self.reasons)[:10]
        if any(kind.startswith("QLinear") or kind == "QGemm" for _, kind in self.on_cpu):
            lines.append("The HTP takes few ops in operator form. Quantize the float model with QuantFormat.QDQ")
        if not self.loads:
            lines.append("ONNX Runtime cannot leave this op on the CPU, so it loads no part")
        return lines

    def cpu_ops(self) -> str:
        """The first few nodes `on_cpu`, for a message."""
        return some((f"{kind} ({name})" for name, kind in self.on_cpu), 10)


@functools.cache
def converter_versions() -> tuple[str, ...]:
    """The installed versions of onnxruntime-qnn and of onnxruntime."""
    try:
        return tuple(map(importlib.metadata.version, ("onnxruntime-qnn", "onnxruntime")))
    except importlib.metadata.PackageNotFoundError:
        raise UsageError(f"ONNX models are converted by onnxruntime-qnn, which is missing. {INSTALL_HINT}.") from None


def converter_digest(cache: Cache) -> str:
    """A hash of ONNX Runtime, its QNN provider and the SDK that comes with that."""
    versions = converter_versions()
    wheel = Sdk.of_wheel()
    runtime = importlib.util.find_spec("onnxruntime")
    core = []
    if runtime and runtime.origin:
        core = sorted(Path(runtime.origin).parent.glob("capi/*onnxruntime_pybind*"))
    return key_of(versions, tools_digest(core, cache), sdk_digest(wheel, _LIBRARIES, cache) if wheel else None)


def convert(path: Path, fitting: Fitting, cache: Cache, timeout: float) -> tuple[Path, Conversion]:
    """Convert an ONNX model in a child process, unless that is cached. Gives the folder of its DLCs, and its report."""
    digest = model_digest(path, cache)

    def produce(folder: Path) -> Conversion:
        request = {"action": "convert", "model": str(path), "folder": str(folder), **msgspec.structs.asdict(fitting)}
        try:
            reply = child.call(request, timeout, WORKER, writes_in=[folder])
        except child.ChildError as error:
            raise UsageError(f"{path} cannot be converted: {error.with_log()}.") from None
        require_room(folder)  # the converter need not notice that its DLC was cut short
        if model_digest(path, cache) != digest:
            raise UsageError(f"{path} changed while it was being converted.")
        dlcs = {file.name: file_digest(file) for file in folder.iterdir() if file.suffix in (".dlc", recording.SUFFIX)}
        return msgspec.convert({**reply, "dlcs": dlcs}, Conversion)

    def is_intact(folder: Path, conversion: Conversion) -> bool:
        kept = {folder / name: sha256 for name, sha256 in conversion.dlcs.items()}
        return all(file.exists() and file_digest(file) == sha256 for file, sha256 in kept.items())

    # DLC bytes differ from run to run although what they compile to does not, so the key is the ONNX file's.
    key = key_of(converter_digest(cache), digest, fitting)
    return cache.entry("dlcs", key, Conversion, produce, is_intact)


def fitted_digest(path: Path, dims: Mapping[str, int], cache: Cache) -> str:
    """A model's hash. With other sizes for its open axes it is another model."""
    digest = model_digest(path, cache)
    return key_of(digest, sorted(dims.items())) if dims else digest


def whole_dlc(path: Path, fitting: Fitting, cache: Cache, timeout: float) -> tuple[Path, Conversion]:
    """Convert a model that the HTP must take in one piece. Gives its DLC or recording, and the converter's report."""
    folder, conversion = convert(path, fitting, cache, timeout)
    if not conversion.knows_soc:  # the build SDK may be newer, and has the last word
        folder, conversion = convert(path, msgspec.structs.replace(fitting, soc_model=None), cache, timeout)
    if not (conversion.on_cpu or conversion.islands):
        raise UsageError(
            f"{path.name} leaves the HTP nothing to compute: with its shapes fixed, each output is a constant or an "
            "input. Check the model's outputs, and that its inputs are not all empty."
        )
    if conversion.on_cpu or len(conversion.islands) != 1:
        left = "it refuses these ops"
        if len(conversion.islands) > 1:
            left = f"it splits into {len(conversion.islands):,} partitions, and these ops would stay on the CPU"
        ops = conversion.cpu_ops() or "none"
        headline = f"The HTP cannot take {path.name} whole: {left}: {ops}. Replace them, or split the model."
        raise UsageError("\n  ".join([headline, *conversion.refusals()]))
    if len(conversion.dlcs) != 1:
        raise UsageError(f"{path} cannot be converted: the converter wrote {len(conversion.dlcs)} DLC files for it.")
    (name,) = conversion.dlcs
    return folder / name, conversion
