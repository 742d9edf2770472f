"""What ONNX files hold or point at: QNN contexts in EPContext nodes, and external data."""

import functools
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..config.sdk import INSTALL_HINT
from ..errors import UsageError
from ..host.cache import Cache, key_of
from ..host.digests import file_digest
from ..host.files import file_error


@functools.cache
def _schema() -> Any:
    """The onnx package's protobuf classes alone. Importing the whole package takes over a second."""
    package = importlib.util.find_spec("onnx")
    if not (package and package.origin):
        raise UsageError(f"Reading ONNX files needs the onnx package. {INSTALL_HINT}.")
    file = Path(package.origin).with_name("onnx_ml_pb2.py")
    spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", file)
    if "onnx" in sys.modules or not (file.exists() and spec and spec.loader):
        return importlib.import_module("onnx")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def load_onnx(path: Path) -> Any:
    """Without its external data."""
    model = _schema().ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except OSError as error:
        raise file_error(f"Cannot read {path}", error) from None
    except Exception as error:  # protobuf's error class depends on its implementation
        raise UsageError(f"{path} is not a readable ONNX model: {error}.") from None
    if not model.graph.node:
        raise UsageError(f"{path} is not a usable ONNX model: it has no nodes.")
    return model


def _beside(model: Path, location: str, what: str) -> Path:
    relative = Path(location.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts:
        raise UsageError(f"{model} points at {location!r}, which is outside its folder.")
    if not (model.parent / relative).is_file():
        raise UsageError(f"{model} keeps its {what} in {model.parent / relative}, which does not exist.")
    return model.parent / relative


def ep_contexts(path: Path, cache: Cache) -> dict[str, Path]:
    """The context binary of each main EPContext node, by node name."""

    def extract(folder: Path) -> dict[str, tuple[str, str | None]]:
        found: dict[str, tuple[str, str | None]] = {}
        for number, node in enumerate(load_onnx(path).graph.node):
            fields = {attribute.name: attribute for attribute in node.attribute}
            if node.op_type != "EPContext" or "ep_cache_context" not in fields:
                continue
            if "main_context" in fields and not fields["main_context"].i:
                continue
            content, name = fields["ep_cache_context"].s, node.name or str(number)
            if "embed_mode" in fields and not fields["embed_mode"].i:
                found[name] = (content.decode(errors="replace"), None)
            else:
                (folder / f"{number}.bin").write_bytes(content)
                found[name] = (f"{number}.bin", file_digest(folder / f"{number}.bin"))
        if not found:
            raise UsageError(f"{path} has no EPContext node, so it is a model and not a binary. Build it first.")
        return found

    def is_intact(folder: Path, found: dict[str, tuple[str, str | None]]) -> bool:
        embedded = [(folder / name, digest) for name, digest in found.values() if digest]
        return all(file.exists() and file_digest(file) == digest for file, digest in embedded)

    folder, found = cache.entry("contexts", file_digest(path), dict[str, tuple[str, str | None]], extract, is_intact)
    return {
        node: folder / name if embedded else _beside(path, name, "context") for node, (name, embedded) in found.items()
    }


def _tensors(model: Any) -> Iterator[Any]:
    """Every tensor, by a walk over all messages, so that no place where the format allows one is missed."""
    pending = [model]
    while pending:
        message = pending.pop()
        if message.DESCRIPTOR.name == "TensorProto":
            yield message
            continue
        for field, value in message.ListFields():
            if field.message_type:
                pending += [value] if hasattr(value, "ListFields") else value


def model_digest(path: Path, cache: Cache) -> str:
    """A model's hash, which for ONNX covers its external data."""

    def locations(folder: Path) -> list[str]:
        entries = (entry for tensor in _tensors(load_onnx(path)) for entry in tensor.external_data)
        return sorted({entry.value for entry in entries if entry.key == "location"})

    digest = file_digest(path)
    external = cache.entry("external", digest, list[str], locations)[1] if path.suffix.lower() == ".onnx" else []
    return key_of(digest, [file_digest(_beside(path, name, "weights")) for name in external]) if external else digest
