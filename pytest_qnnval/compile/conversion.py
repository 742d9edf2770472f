"""ONNX to DLC, through the QNN provider of ONNX Runtime."""

import functools
import importlib.metadata
from pathlib import Path

import msgspec

from ..artifacts.digests import file_digest
from ..artifacts.manifest import Op
from ..artifacts.onnx_files import model_digest
from ..config.cache import Cache, key_of
from ..config.sdk import INSTALL_HINT
from ..errors import UsageError, counted, some
from ..native import child

WORKER = "pytest_qnnval.compile.onnx_worker"


class Conversion(msgspec.Struct, frozen=True):
    converter: str
    islands: list[list[tuple[str, str]]]
    """Name and type of the nodes in each partition that the HTP takes."""
    on_cpu: list[tuple[str, str]]
    inputs: list[str]
    nodes: list[Op]
    op_sources: dict[str, list[str]]
    """The converter's trace: the nodes that went into each QNN op."""
    dlcs: dict[str, str] = {}

    def cpu_ops(self) -> str:
        return some((f"{kind} ({name})" for name, kind in self.on_cpu), 10)


@functools.cache
def converter_versions() -> tuple[str, ...]:
    try:
        return tuple(map(importlib.metadata.version, ("onnxruntime-qnn", "onnxruntime")))
    except importlib.metadata.PackageNotFoundError:
        raise UsageError(f"ONNX models are converted by onnxruntime-qnn, which is missing. {INSTALL_HINT}.") from None


def convert(path: Path, cache: Cache, timeout: float) -> tuple[Path, Conversion]:
    """DLC bytes differ from run to run although what they compile to does not, so the key is the ONNX file's."""

    def produce(folder: Path) -> Conversion:
        try:
            reply = child.call({"action": "convert", "model": str(path), "folder": str(folder)}, timeout, WORKER)
        except child.ChildError as error:
            raise UsageError(f"{path} cannot be converted: {error.with_log()}.") from None
        return msgspec.convert({**reply, "dlcs": {f.name: file_digest(f) for f in folder.glob("*.dlc")}}, Conversion)

    def is_intact(folder: Path, conversion: Conversion) -> bool:
        return all((folder / f).exists() and file_digest(folder / f) == digest for f, digest in conversion.dlcs.items())

    key = key_of(converter_versions(), model_digest(path, cache))
    return cache.entry("dlcs", key, Conversion, produce, is_intact)


def whole_dlc(path: Path, cache: Cache, timeout: float) -> tuple[Path, Conversion]:
    folder, conversion = convert(path, cache, timeout)
    if conversion.on_cpu or len(conversion.islands) != 1:
        raise UsageError(
            f"The HTP cannot take {path.name} whole: it splits into {counted(len(conversion.islands), 'partition')}, "
            f"and these ops would stay on the CPU: {conversion.cpu_ops() or 'none'}. Replace them, or split the model."
        )
    if len(conversion.dlcs) != 1:
        raise UsageError(f"{path} cannot be converted: the converter wrote {len(conversion.dlcs)} DLC files for it.")
    return folder / next(iter(conversion.dlcs)), conversion
