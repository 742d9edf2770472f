"""`Model` and `Binary`: what a test file declares. Nothing is read until a device needs it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..host.files import PathLike


def _path(value: object, what: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{what} must be a path, not {type(value).__name__}.")
    return Path(value)


def _paths(value: PathLike | Sequence[PathLike] | None, what: str) -> tuple[Path, ...]:
    several = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return tuple(_path(item, what) for item in several)


class Model:
    """A model to compile: an ONNX file, a DLC, a model library, or a TFLite file for the delegate.

    Several files become the graphs of one binary.
    """

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        *,
        inputs: Any = None,
        name: str | None = None,
        vtcm_mb: int | None = None,
        hvx_threads: int | None = None,
        htp_config: PathLike | None = None,
        op_packages: Sequence[str] = (),
        delegate_options: Mapping[str, str | int] | None = None,
    ) -> None:
        self._paths = _paths(path, "A Model") or (_path(path, "A Model"),)
        self.path = self._paths[0]
        self.inputs = inputs
        self.name = name or self.path.stem
        self.vtcm_mb = vtcm_mb
        self.hvx_threads = hvx_threads
        self.htp_config = htp_config
        self.op_packages = (op_packages,) if isinstance(op_packages, str) else tuple(op_packages)
        self.delegate_options = dict(delegate_options or {})

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"


@dataclass(frozen=True)
class Recipe:
    """How `qnn.build` made a binary, so that its baseline can be made the same way."""

    model: Model
    p: int
    o: int | None
    layers: bool | tuple[str, ...]
    graph: str | None = None


def only_file(model: Model, what: str) -> Path:
    if len(model._paths) > 1:
        raise UsageError(f"{what} takes one file at a time, and {model.name} has {len(model._paths)}.")
    return model.path


class Binary:
    """A context binary, or an EPContext model. `layers` are its twins, which also output intermediate tensors."""

    def __init__(
        self,
        path: PathLike,
        *,
        layers: PathLike | Sequence[PathLike] | None = None,
        inputs: Any = None,
        graph: str | None = None,
    ) -> None:
        if isinstance(path, Model):
            raise UsageError(f"{path} is not a binary yet. Compile it with qnn.build(model).")
        self.path = _path(path, "A Binary")
        self.layers = _paths(layers, "A Binary's layers")
        self.inputs = inputs
        self.graph = graph
        self._recipe: Recipe | None = None

    def __repr__(self) -> str:
        return f"Binary({str(self.path)!r})"
