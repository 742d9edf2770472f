"""Reading ONNX models, and the files that they point at."""

import functools
import importlib.util
import os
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
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_onnx(path: Path) -> Any:
    """Read an ONNX file as a `ModelProto`, without its external data."""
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


def file_beside(model: Path, location: str, what: str, shown: Path | None = None) -> Path:
    """The file that a model names as `location`, which must exist within the model's folder.

    `what` says what it holds. `shown` is what messages call a model that was unpacked.
    """
    shown = shown or model
    relative = Path(location.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts:
        raise UsageError(f"{shown} points at {location!r}, which is outside its folder.")
    if not os.path.isfile(model.parent / relative):
        raise UsageError(f"{shown} keeps its {what} in {shown.parent / relative}, which does not exist.")
    return model.parent / relative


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
                is_repeated = not hasattr(value, "ListFields")
                pending += value if is_repeated else [value]


def external_data(path: Path, cache: Cache) -> list[str]:
    """The files in which a model keeps weights, as it names them. Only an ONNX model has any."""
    if path.suffix.lower() != ".onnx":
        return []

    def read(folder: Path) -> list[str]:
        found: set[str] = set()
        for tensor in _tensors(load_onnx(path)):
            found.update(entry.value for entry in tensor.external_data if entry.key == "location")
        return sorted(found)

    _, locations = cache.entry("external", file_digest(path), list[str], read)
    return locations


def model_digest(path: Path, cache: Cache) -> str:
    """A model's hash, which for ONNX covers its external data."""
    return digest_with(path, external_data(path, cache))


def digest_with(path: Path, external: list[str]) -> str:
    """The hash of a model's file together with these files of external data."""
    digest = file_digest(path)
    if not external:
        return digest
    return key_of(digest, [file_digest(file_beside(path, name, "weights")) for name in external])
