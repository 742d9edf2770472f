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
"""The type of every `inputs` argument: the data for one inference, or for several.

It is one of these:

- `"random"`: four seeded inputs.
- A mapping of arrays or paths, or an `.npz` file: by tensor name, as in the graph or in the ONNX model.
- An array or an `.npy` file: for a graph with one input. A further leading axis stacks several inputs.
- A `.raw` file: in the tensor's own type if the file's size fits that, and otherwise float32.
- The path of an input list, as for `qnn-net-run`.
- A folder: its `.npy`, `.npz` and `.raw` files, in natural order.
- A list, a generator or another ordered iterable of these. Give a generator to the check, and not to a `Model` or
  `Binary`, since it can be read only once.
- A mapping by graph name: any of these for each graph of a binary that has several.
- A `Loop`: each of its steps. It cannot be mixed with other inputs, or be given to `qnn.run`.

Floats for a quantized input are quantized as the SDK's tools do it. Data that does not fit the graph, and a pickled
NumPy file, raise `UsageError` when they are read.

Example:
    ::

        qnn.run(binary, inputs={"input_ids": ids, "attention_mask": "mask.npy"})
        qnn.assert_bit_accurate(binary, inputs=["cat.npy", "dog.npy", "random"])
"""
_LONGEST_AXIS = 1 << 24


def _path(value: object, what: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{what} must be a path, not {type(value).__name__}.")
    return Path(value)


def _paths(value: PathLike | Sequence[PathLike] | None, what: str) -> tuple[Path, ...]:
    """Check an argument that takes one path, several or none."""
    if value is None:
        return ()
    if isinstance(value, list | tuple):
        return tuple(_path(item, what) for item in value)
    return (_path(value, what),)


def _model_paths(value: PathLike | Sequence[PathLike]) -> tuple[Path, ...]:
    """Check a Model's `path` argument, which must name at least one file."""
    paths = _paths(value, "A Model")
    if not paths:
        raise UsageError(f"A Model must be a path, not {type(value).__name__}.")
    return paths


def _dims(dims: object, paths: Sequence[Path]) -> dict[str, int]:
    """Check a Model's `dims` argument, and give its sizes as plain integers."""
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
    """Check a Model's `encodings` argument. Gives an item for each file, or none if the user has not said."""
    if value is None:
        return ()
    if not isinstance(value, list | tuple):
        return _encodings([value] * len(paths), paths)
    if len(value) != len(paths):
        raise UsageError(f"A list of encodings needs a file or False for each of the model's {len(paths)} files.")
    return tuple(map(_encodings_file, value, paths))


def _share_weights(value: object, paths: Sequence[Path]) -> bool:
    """Check a Model's `share_weights` argument."""
    wanted = plain(value)
    if not isinstance(wanted, bool):
        raise UsageError(f"share_weights must be True or False, not {value!r}.")
    # One DLC or model library may hold several graphs, which only its build shows.
    if wanted and len(paths) == 1 and paths[0].suffix.lower() not in (".dlc", ".so"):
        raise UsageError(f"share_weights needs several graphs, and {paths[0].name} is one. Give more, or leave it out.")
    return wanted


class Model:
    """A model to compile, with its build settings and its default inputs.

    Nothing is read until a test needs the model, so declare it at the top of a test file. A relative path is looked up
    beside the test file, in pytest's root folder and in the working folder.

    Args:
        path: An ONNX file, a DLC or a model library (`.so`). A list of these becomes one binary with a graph for each.
            It may also be a TFLite file, which is not built: give that Model to a check in place of a binary.
        inputs: The `Inputs` for each check that is given none of its own. By default there are none.
        name: What results call the model, and the name of a single ONNX file's graph. The default is the first file's
            name without its suffix.
        vtcm_mb: How much of the HTP's on-chip memory to use, in whole MB, up to what the SoC has. The default is all of
            it. With `htp_config`, the default is that file's value, or else the vendor's.
        hvx_threads: The number of vector threads, from 1 to 64. The compiler lowers it to what the SoC has. The default
            is the value in `htp_config`, or else the compiler's.
        htp_config: An HTP config file, or its `backend_extensions` wrapper, as the base of each build. P always comes
            from the build, and `vtcm_mb` and `hvx_threads` win over the file. By default there is none.
        op_packages: Libraries of custom ops, each as `"libOps.so:Provider"` for the x86 build, or with `:CPU` or `:HTP`
            added for a board's. They need the SDK's generator and the `net-run` runner. By default there are none.
        delegate_options: For a TFLite file, options of the QNN delegate, such as `{"htp_performance_mode": "burst"}`.
            By default there are none.
        dims: Sizes from 0 to 16,777,216 for the axes that ONNX inputs leave open. A key is an axis's name, or an input
            and a position, such as `"x[0]"`. A model with open axes cannot be built without them.
        encodings: The `.encodings` file with which AIMET quantizes a float ONNX model, or False to build the model as
            it is. For several files it may be a list, with an item for each. With the default, None, building is an
            error if such a file lies beside the model.
        share_weights: Whether the binary stores once the weights that its graphs have in common. That needs several
            graphs and HTP v73 or later, and the emulator cannot load the result. The default is False.

    Attributes:
        path: The model's file, or the first of several.
        inputs: The default inputs, or None.
        name: The name that was given, or its default.
        vtcm_mb: The MB of on-chip memory that were asked for, or None.
        hvx_threads: The number of vector threads that was asked for, or None.
        htp_config: The path of the HTP config, or None.
        op_packages: The op packages, as they were written.
        delegate_options: The delegate's options, by name.
        dims: The sizes of the open axes, by name.
        share_weights: Whether the graphs are to share their weights.

    Raises:
        UsageError: If `path` is no path, or if `dims`, `encodings` or `share_weights` is malformed or does not suit
            the kind or number of the files. The files and the other arguments are checked when the model is used.

    Example:
        ::

            model = Model("model.onnx", inputs="inputs.npz", dims={"batch_size": 1})

            def test_bit_accurate(qnn):
                qnn.assert_bit_accurate(qnn.build(model, p=13))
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
        self._paths = _model_paths(path)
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
        """What results call the build, such as "digits P=13" or "digits without P (O=2)"."""
        point = f"P={self.p}" if self.p else "without P"
        label = f"{self.model.name} {point}"
        if self.variant:
            return f"{label} ({self.variant})"
        if self.o not in (None, 3):
            return f"{label} (O={self.o})"
        return label


def layer_choice(layers: object) -> bool | tuple[str, ...]:
    """Check a `layers` argument, which says what a twin exposes: all layers, none, or those that match patterns."""
    layers = plain(layers)
    if isinstance(layers, bool):
        return layers
    if isinstance(layers, str):
        return (layers,)
    if isinstance(layers, list | tuple) and layers and all(isinstance(pattern, str) for pattern in layers):
        return tuple(layers)
    raise UsageError(f"layers must be True, False or name patterns, not {layers!r}.")


def as_model(model: Model | PathLike) -> Model:
    """The Model that an argument is, or one for the path that it is."""
    if isinstance(model, Binary):
        raise UsageError(f"{model} is already compiled, and this needs a Model.")
    return model if isinstance(model, Model) else Model(model)


def only_file(model: Model, what: str) -> Path:
    """The file of a model that must have just one. `what` names the check or command that needs it so."""
    if len(model._paths) > 1:
        raise UsageError(f"{what} takes one file at a time, and {model.name} has {len(model._paths)}.")
    return model.path


class Binary:
    """A compiled context binary to run or check, or another runtime's file that holds some.

    `qnn.build` gives one. Declare one yourself for a file that was built elsewhere. Nothing is read until a test needs
    it. A relative path is looked up beside the test file, in pytest's root folder and in the working folder.

    Args:
        path: A context binary, an EPContext `.onnx` model, a compiled LiteRT `.tflite`, an ExecuTorch `.pte`, or
            AI Hub's zip or folder.
        layers: The path of its twin, a second build that also outputs each layer, or a list of partial twins. The
            default is the twins that a manifest beside the binary lists, if there is one.
        inputs: The `Inputs` for each check that is given none of its own. By default there are none.
        graph: The graph to run: its name, its context's name, or `CONTEXT/GRAPH`. The default, None, picks none, which
            is enough for a file with one graph.

    Attributes:
        path: The binary's file or folder.
        layers: The paths of the twins that were given or built.
        inputs: The default inputs, or None. A binary from `qnn.build` has those of its `Model`.
        graph: The name of the graph to run, or None. Set it to pick a graph of what `qnn.build` gave.

    Raises:
        UsageError: If `path` or an item of `layers` is no path. A `Model` has to be built first.

    Example:
        ::

            baseline = Binary("net_p0.bin", layers="net_p0.layers.bin")
            candidate = Binary("net_p13.bin", layers="net_p13.layers.bin", inputs="inputs.npz")

            def test_bit_accurate(qnn):
                qnn.assert_bit_accurate(candidate, baseline=baseline)
    """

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
