"""Every form of `inputs`, checked against a graph and written out as native raw files."""

import hashlib
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import UsageError
from ..host.cache import key_of
from ..host.faults import HOST_ERRNOS
from ..host.files import as_path, file_error, locate, write_atomically
from ..wording import counted, did_you_mean, some
from .clipping import Clipping, bounds_of, is_clipped, measure_clipping
from .encoding import encode_array, read_raw, split_stack
from .input_list import Entry, read_input_list
from .interface import Ends
from .loops import Loop, LoopTrace
from .quantize import real_values
from .random_data import is_barely_tried, plain_bytes, spanning_bytes
from .tensors import Array, TensorSpec, converter_name, unpack

RANDOM_INPUTS = 4
_RAW_SUFFIXES = (".raw", ".bin")
_SUFFIXES_IN_FOLDER = (".npy", ".npz", ".raw")


class _Tensor(NamedTuple):
    """One tensor of one input, before it is written."""

    data: bytes
    clipping: Clipping | None = None
    original: Array | None = None
    """The real values without clipping, if the host has clipped any."""
    plain: bytes | None = None
    """Plain random data, if `data` was drawn in its place."""
    is_barely_tried: bool = False


_Encoded = Iterator[tuple[str, dict[str, _Tensor]]]
"""For each inference, its label and its tensors by the graph's names."""


@dataclass(frozen=True)
class InputSet:
    """One inference's inputs: for each tensor a native raw file, named by its SHA-256."""

    label: str
    files: dict[str, Path]
    clipping: dict[str, Clipping] = field(default_factory=dict)
    """For each tensor whose real values are quantized, by the host or at the head of the graph."""
    plain: "InputSet | None" = None
    """For random data that was fitted to the model's ranges, what its types and shapes alone would have given."""
    step: int | None = None
    loop: LoopTrace | None = None
    """These two are set if a loop gave the inputs. Steps count from 0."""
    checked_graphs: tuple[str, ...] = ()
    """The graphs that one call checks, each on its own steps of that loop."""
    barely_tried: tuple[str, ...] = ()
    """The integer tensors, other than masks, to which random data gave only 0 and 1."""

    @property
    def digest(self) -> str:
        """A key for the content of the tensors."""
        return key_of([path.name for path in self.files.values()])


def digest_of(input_sets: Sequence[InputSet]) -> str:
    """A key for the content and order of several inferences' inputs."""
    return key_of([input_set.digest for input_set in input_sets])


def plain_digest_of(input_sets: Sequence[InputSet]) -> str | None:
    """`digest_of` with plain random data in place of fitted data, or None if no input has a plain counterpart."""
    if not any(input_set.plain for input_set in input_sets):
        return None
    return digest_of([input_set.plain or input_set for input_set in input_sets])


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that compares runs of digits as numbers, so that "in2" comes before "in10"."""
    parts = re.split(r"(\d{1,18})", name)
    return [(int(part) if part.isdecimal() else -1, part) for part in parts]


def _written(data: bytes, scratch: Path) -> Path:
    """Write bytes to a file that is named by their SHA-256, and give its path."""
    path = scratch / hashlib.sha256(data).hexdigest()
    if not path.exists():
        write_atomically(path, data)
    return path


def _quantized(spec: TensorSpec, given: Array, data: bytes) -> _Tensor:
    """A tensor that the host has quantized, with what that clipped. `data` was made of the flat real values `given`."""
    bounds = bounds_of(spec)
    clipping = measure_clipping(given, bounds)
    if not clipping.count:
        return _Tensor(data, clipping)
    original = np.where(is_clipped(given, bounds), given, real_values(spec, unpack(spec, data)))
    return _Tensor(data, clipping, original)


def _input_set(label: str, tensors: Mapping[str, _Tensor], scratch: Path) -> InputSet:
    """Write the tensors of one inference into `scratch`."""
    files, clipping, plain = {}, {}, {}
    for name, tensor in tensors.items():
        files[name] = _written(tensor.data, scratch)
        if tensor.plain is not None:
            plain[name] = _written(tensor.plain, scratch)
        if tensor.clipping:
            clipping[name] = tensor.clipping
        if tensor.original is not None:
            saved = io.BytesIO()
            np.save(saved, tensor.original)
            clipping[name] = replace(clipping[name], original=_written(saved.getvalue(), scratch))
    plain_set = InputSet(f"plain {label}", files | plain) if plain else None
    barely_tried = tuple(name for name, tensor in tensors.items() if tensor.is_barely_tried)
    return InputSet(label, files, clipping=clipping, plain=plain_set, barely_tried=barely_tried)


def prepare_inputs(
    source: Any, ends: Ends, folders: Sequence[Path], scratch: Path, name: str = "inputs"
) -> Iterator[InputSet]:
    """Turn any form of `Inputs` into raw files in `scratch`, and yield an `InputSet` for each inference.

    Each is read and written only when it is asked for. Relative paths are looked up in `folders`. `name` is what errors
    call the source.
    """
    is_empty = True
    for label, tensors in _Reader(ends, folders).read(source, name):
        is_empty = False
        yield _input_set(label, tensors, scratch)
    if is_empty:
        message = f"{name} is empty, so there is nothing to run."
        if isinstance(source, Iterator):
            message += " An iterator can be read only once: was it used up before?"
        raise UsageError(message)


def _items(source: Iterable[Any], label: str) -> Iterator[Any]:
    """Yield the items of the user's iterable. A file that its loader cannot open is no fault of the lab."""
    try:
        yield from source
    except OSError as error:
        raise file_error(f"Cannot read {error.filename or 'an item'} for {label}", error) from error


def _load_numpy(path: Path) -> Any:
    """The array in an .npy file, or the arrays by name in an .npz file. Nothing is unpickled."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except Exception as error:  # a damaged file fails in NumPy, the tokenizer, zipfile or zlib
        if isinstance(error, OSError) and error.errno in HOST_ERRNOS:
            raise file_error(f"Cannot read {path}", error) from None
        if re.search("pickle|Python objects", str(error)):
            raise UsageError(
                f"{path} holds pickled data or is no NumPy file, and is not loaded. Save plain arrays."
            ) from None
        raise UsageError(f"{path} is not a readable NumPy file: {error}.") from None


def _input_files_in(folder: Path) -> list[Path]:
    names = []
    for entry in folder.iterdir():
        if entry.suffix.lower() in _SUFFIXES_IN_FOLDER and not entry.name.startswith("."):
            names.append(entry.name)
    if not names:
        raise UsageError(f"The folder {folder} holds no .npy, .npz or .raw file.")
    return [folder / name for name in sorted(names, key=natural_order)]


class _Reader:
    """Reads each form of inputs, and encodes it as the bytes that one graph takes."""

    def __init__(self, ends: Ends, folders: Sequence[Path]) -> None:
        self._specs = {spec.name: spec for spec in ends.specs}
        self._source_names = ends.source_names
        self._by_source_name = ends.by_source_name()
        self._uses = {self._by_source_name.get(name, name): use for name, use in ends.uses.items()}
        self._empty = ends.empty
        self._folders = folders

    def read(self, source: Any, label: str) -> _Encoded:
        """Yield the inferences in a source of any form. `label` is what results and errors call it."""
        if isinstance(source, str) and source == "random":
            yield from self._draw()
        elif isinstance(source, str | os.PathLike):
            yield from self._read_path(locate(source, self._folders, "input"))
        elif isinstance(source, Loop):
            raise UsageError(f"{label} is a Loop. Give it to qnn.run_loop, or to a check as all of its inputs.")
        elif isinstance(source, Mapping):
            yield from self._read_named(list(source.items()), label)
        elif hasattr(source, "__array__"):
            yield from self._read_in_order([source], label)
        elif isinstance(source, Iterable) and not isinstance(source, bytes | bytearray | memoryview | Set):
            for number, item in enumerate(_items(source, label)):
                yield from self.read(item, f"{label}[{number}]")
        elif callable(source):
            raise UsageError(f"{label} is a function. If it is a loop, give Loop(function).")
        else:
            raise UsageError(
                f"{label} is a {type(source).__name__}. Give a path, a mapping of arrays, a list or generator "
                'of those, or "random".'
            )

    def _draw(self) -> _Encoded:
        """Yield the inputs behind `"random"`."""
        # Each kind has a generator of its own, so that the plain data is the same whatever else is drawn.
        for_plain, for_spanning = np.random.default_rng(0), np.random.default_rng(1)
        for number in range(RANDOM_INPUTS):
            tensors = {}
            for name, spec in self._specs.items():
                use = self._uses.get(name)
                plain = plain_bytes(spec, for_plain)
                spanning = spanning_bytes(spec, use, for_spanning)
                if spanning is None:
                    tensors[name] = _Tensor(plain, is_barely_tried=is_barely_tried(spec, use))
                else:
                    tensors[name] = _Tensor(spanning, plain=plain)
            yield f"random #{number}", tensors

    def _read_path(self, path: Path) -> _Encoded:
        suffix = path.suffix.lower()
        if path.is_dir():
            for file in _input_files_in(path):
                yield from self._read_path(file)
        elif suffix == ".npz":
            arrays = _load_numpy(path)
            if isinstance(arrays, dict) and list(arrays) == ["arr_0"]:  # NumPy's name for an array that was given none
                arrays = arrays["arr_0"]
            yield from self.read(arrays, path.name)
        elif suffix == ".npy" or suffix in _RAW_SUFFIXES:
            yield from self._read_in_order([path], path.name)
        else:
            yield from self._read_list(path)

    def _read_list(self, path: Path) -> _Encoded:
        folders = [path.parent, Path.cwd()]
        for line in read_input_list(path):
            label = f"{path.name} line {line.number}"
            entries = line.entries
            if len(self._specs) == 1 and any(os.path.isfile(folder / as_path(line.text)) for folder in folders):
                entries = [Entry(None, line.text)]  # the whole line is one path, even if it has spaces
            files = [locate(entry.path, folders, f"file on line {line.number} of {path},") for entry in entries]
            names = [entry.name for entry in entries]
            if names[0] is None:
                yield from self._read_in_order(files, label)
            else:
                yield from self._read_named(list(zip(names, files, strict=True)), label)

    def _read_in_order(self, values: list[Any], label: str) -> _Encoded:
        """Read unnamed tensors, in the source model's order where that is known, with or without its unused inputs."""
        everything = list(self._source_names or self._specs)
        used = [name for name in everything if self._by_source_name.get(name, name) is not None]
        for names in (everything, used):
            if len(names) == len(values):
                return self._read_named(list(zip(names, values, strict=True)), label)
        raise UsageError(
            f"{label} gives {counted(len(values), 'tensor')}, but the graph takes {len(used)}: {some(used)}."
        )

    def _own_name(self, written: Any, label: str) -> str | None:
        """The graph's name for an input, or None for one that the model declares and does not use."""
        if written in self._by_source_name:
            return self._by_source_name[written]
        if written in self._source_names and written not in self._specs:
            raise UsageError(
                f"{label} names the input {written!r}, and it is not known which of the graph's that became. "
                f"Name them as the graph does: {some(self._specs, 12)}."
            )
        name = str(written) if written in self._specs else converter_name(str(written))
        if name in self._specs:
            return name
        dropped = [source for source, own in self._by_source_name.items() if own is None]
        if name in map(converter_name, dropped):
            return None
        hint = did_you_mean(str(written), self._source_names or self._specs)
        raise UsageError(f"{label} names the tensor {written!r}, which is not an input of the graph. {hint}")

    def _is_empty(self, value: Any) -> bool:
        if not isinstance(value, str | os.PathLike):
            return not np.size(value)
        path = locate(value, self._folders, "input")
        if path.suffix.lower() == ".npy":
            return not np.size(_load_numpy(path))
        return not path.stat().st_size

    def _by_own_names(self, given: list[tuple[Any, Any]], label: str) -> dict[str, Any]:
        """The given values by the graph's names. Each input of the graph must be given exactly once."""
        values: dict[str, Any] = {}
        for written, value in given:
            if written in self._empty and not self._is_empty(value):
                raise UsageError(
                    f"{label} gives values for the input {written!r}, which is empty in this build. Leave them out, "
                    "or build the model with their shape."
                )
            name = self._own_name(written, label)
            if name is None:
                continue
            if name in values:
                raise UsageError(f"{label} gives the input {name!r} twice.")
            values[name] = value
        source_name = {name: source for source, name in self._by_source_name.items()}
        missing = [source_name.get(name, name) for name in self._specs if name not in values]
        if missing:
            raise UsageError(f"{label} gives no data for the input {some(missing)}.")
        return values

    def _read_named(self, given: list[tuple[Any, Any]], label: str) -> _Encoded:
        """Read pairs of a tensor's name and its array or file. The arrays may stack several inferences."""
        values = self._by_own_names(given, label)
        stacks = {name: self._stack(spec, values[name], label) for name, spec in self._specs.items()}
        depths = {len(stack) for stack in stacks.values()}
        if len(depths) > 1:
            raise UsageError(f"{label} stacks different numbers of inputs for different tensors: {sorted(depths)}.")
        depth = depths.pop() if depths else 1
        for number in range(depth):
            numbered = f"{label}[{number}]" if depth > 1 else label
            yield numbered, {name: self._encode(name, stack[number], numbered) for name, stack in stacks.items()}

    def _stack(self, spec: TensorSpec, value: Any, label: str) -> Sequence[Any] | Array:
        """One tensor's data as a sequence with an item for each inference: an array, or the path of a raw file."""
        if isinstance(value, str | os.PathLike):
            path = locate(value, self._folders, "input")
            if not path.is_file():
                raise UsageError(f"{label}: {path} is not a file.")
            if path.suffix.lower() != ".npy":
                return [path]
            value = _load_numpy(path)
        try:
            return split_stack(spec, np.asarray(value), label)
        except ValueError as error:
            raise UsageError(f"{label}: the data for input {spec.name!r} is not an array ({error}).") from None

    def _encode(self, name: str, value: Any, label: str) -> _Tensor:
        """One tensor's bytes, with what is clipped when the host or the head of the graph quantizes it."""
        spec, use = self._specs[name], self._uses.get(name)
        if isinstance(value, Path):
            label, value = str(value), read_raw(spec, value)
        data = value if isinstance(value, bytes) else encode_array(spec, value, label)
        if spec.quantization and not isinstance(value, bytes) and value.dtype.kind == "f":
            return _quantized(spec, value.ravel(), data)
        if use and use.quantized_to:
            return _Tensor(data, measure_clipping(real_values(spec, unpack(spec, data)), use.quantized_to))
        return _Tensor(data)
