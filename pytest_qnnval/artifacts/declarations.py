"""`Model` and `Binary`: what a test file declares. Nothing is read until a device needs it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike, NDArray

from ..errors import UsageError
from ..host.files import PathLike
from ..scalars import is_integer, plain
from .loops import Loop

EncodingsFile: TypeAlias = PathLike | Literal[False]
"""A file of AIMET encodings, or False for none."""
Inputs: TypeAlias = PathLike | NDArray[Any] | Mapping[str, ArrayLike | PathLike] | Iterable["Inputs"] | Loop
"""What a binary runs on: `"random"`, a file or folder, an array, arrays by name, several of these, or a `Loop`."""
_LONGEST_AXIS = 1 << 24


def _path(value: object, what: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{what} must be a path, not {type(value).__name__}.")
    return Path(value)


def _paths(value: PathLike | Sequence[PathLike] | None, what: str) -> tuple[Path, ...]:
    several = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return tuple(_path(item, what) for item in several)


def _dims(dims: object, paths: Sequence[Path]) -> dict[str, int]:
    if dims is None:
        return {}
    if not (isinstance(dims, Mapping) and all(isinstance(name, str) and name for name in dims)):
        raise UsageError(f'dims takes sizes by axis name, such as {{"batch_size": 1}}, not {dims!r}.')
    sizes = {name: plain(size) for name, size in dims.items()}
    for name, size in sizes.items():
        if not (is_integer(size) and 0 <= size <= _LONGEST_AXIS):
            raise UsageError(
                f"The size of {name!r} in dims must be a whole number from 0 to {_LONGEST_AXIS:,}, not {size!r}."
            )
    if sizes and not any(path.suffix.lower() == ".onnx" for path in paths):
        raise UsageError(f"dims fixes the open axes of ONNX models, and {paths[0].name} is not one. Leave it out.")
    return {name: int(size) for name, size in sizes.items()}


def _encodings_file(value: object, model: Path) -> Path | Literal[False]:
    if value is False:
        return False
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"encodings takes the path of AIMET's file, or False, not {value!r}.")
    if model.suffix.lower() != ".onnx":
        raise UsageError(f"encodings quantize ONNX models, and {model.name} is not one. Leave them out.")
    return Path(value)


def _encodings(value: object, paths: Sequence[Path]) -> tuple[EncodingsFile, ...]:
    """One for each file, or none if the user has not said."""
    if value is None:
        return ()
    if not isinstance(value, list | tuple):
        return _encodings([value] * len(paths), paths)
    if len(value) != len(paths):
        raise UsageError(f"A list of encodings needs a file or False for each of the model's {len(paths)} files.")
    return tuple(map(_encodings_file, value, paths))


def _share_weights(value: object, paths: Sequence[Path]) -> bool:
    wanted = plain(value)
    if not isinstance(wanted, bool):
        raise UsageError(f"share_weights must be True or False, not {value!r}.")
    # One DLC or model library may hold several graphs, which only its build shows.
    if wanted and len(paths) == 1 and paths[0].suffix.lower() not in (".dlc", ".so"):
        raise UsageError(f"share_weights needs several graphs, and {paths[0].name} is one. Give more, or leave it out.")
    return wanted


class Model:
    """A model to compile: an ONNX file, a DLC, a model library, or a TFLite file for the delegate.

    Several files become the graphs of one binary. `dims` gives sizes to the axes that ONNX inputs leave open.
    `encodings` is the file with which AIMET quantizes a float ONNX model, or False to ignore one that lies beside it.
    For several files it may be a list. With `share_weights`, the binary holds once what its graphs have in common.
    """

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        *,
        inputs: Inputs | None = None,
        name: str | None = None,
        vtcm_mb: int | None = None,
        hvx_threads: int | None = None,
        htp_config: PathLike | None = None,
        op_packages: Sequence[str] = (),
        delegate_options: Mapping[str, str | int] | None = None,
        dims: Mapping[str, int] | None = None,
        encodings: EncodingsFile | Sequence[EncodingsFile] | None = None,
        share_weights: bool = False,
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
        self.dims = _dims(dims, self._paths)
        self._encodings = _encodings(encodings, self._paths)
        self.share_weights = _share_weights(share_weights, self._paths)
        self._shares_encodings = len(self._paths) > 1 and not isinstance(encodings, list | tuple)

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"


@dataclass(frozen=True)
class Recipe:
    """What to build: a model and its options. A binary keeps its recipe, so that its baseline can be made alike."""

    model: Model
    p: int
    o: int | None
    layers: bool | tuple[str, ...]
    graph: str | None = None
    variant: str = ""
    """The options in which a sweep's build departs from its model's, in words."""

    @property
    def label(self) -> str:
        variant = self.variant or ("" if self.o in (None, 3) else f"O={self.o}")
        return f"{self.model.name} {f'P={self.p}' if self.p else 'without P'}{f' ({variant})' if variant else ''}"


def layer_choice(layers: object) -> bool | tuple[str, ...]:
    """The layers that a twin is to expose: all, none, or those that match patterns."""
    if isinstance(layers := plain(layers), bool):
        return layers
    patterns = [layers] if isinstance(layers, str) else layers
    if not (isinstance(patterns, list | tuple) and patterns and all(isinstance(p, str) for p in patterns)):
        raise UsageError(f"layers must be True, False or name patterns, not {layers!r}.")
    return tuple(patterns)


def as_model(model: Model | PathLike) -> Model:
    if isinstance(model, Binary):
        raise UsageError(f"{model} is already compiled, and this needs a Model.")
    return model if isinstance(model, Model) else Model(model)


def only_file(model: Model, what: str) -> Path:
    if len(model._paths) > 1:
        raise UsageError(f"{what} takes one file at a time, and {model.name} has {len(model._paths)}.")
    return model.path


class Binary:
    """A context binary, or a container of some. `layers` are its twins, which also output intermediate tensors."""

    def __init__(
        self,
        path: PathLike,
        *,
        layers: PathLike | Sequence[PathLike] | None = None,
        inputs: Inputs | None = None,
        graph: str | None = None,
    ) -> None:
        if isinstance(path, Model):
            raise UsageError(f"{path} is not a binary yet. Compile it with qnn.build(model).")
        self.path = _path(path, "A Binary")
        self.layers = _paths(layers, "A Binary's layers")
        self.inputs = inputs
        self.graph = graph

    def __repr__(self) -> str:
        return f"Binary({str(self.path)!r})"


class BuiltBinary(Binary):
    """A binary that this plugin built, with its recipe and the name of the backend that it is for."""

    def __init__(self, path: Path, recipe: Recipe, backend: str, layers: Sequence[Path] = ()) -> None:
        super().__init__(path, layers=list(layers), inputs=recipe.model.inputs, graph=recipe.graph)
        self.recipe = recipe
        self.backend = backend
