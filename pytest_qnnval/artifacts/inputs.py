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
from .input_list import read_input_list
from .interface import Ends
from .loops import Loop, LoopTrace
from .quantize import real_values
from .random_data import is_barely_tried, plain_bytes, spanning_bytes
from .tensors import Array, TensorSpec, converter_name, unpack

RANDOM_INPUTS = 4
_RAW_SUFFIXES = (".raw", ".bin")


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
        return key_of([path.name for path in self.files.values()])


def digest_of(input_sets: Sequence[InputSet]) -> str:
    return key_of([input_set.digest for input_set in input_sets])


def plain_digest_of(input_sets: Sequence[InputSet]) -> str | None:
    """None if no input has a plain counterpart."""
    return digest_of([each.plain or each for each in input_sets]) if any(each.plain for each in input_sets) else None


def natural_order(name: str) -> list[tuple[int, str]]:
    return [(int(part), part) if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", name)]


def _written(data: bytes, scratch: Path) -> Path:
    path = scratch / hashlib.sha256(data).hexdigest()
    if not path.exists():
        write_atomically(path, data)
    return path


def _quantized(spec: TensorSpec, given: Array, data: bytes) -> _Tensor:
    """`data` is what the host has made of the flat real values that were `given`."""
    bounds = bounds_of(spec)
    clipping = measure_clipping(given, bounds)
    if not clipping.count:
        return _Tensor(data, clipping)
    return _Tensor(data, clipping, np.where(is_clipped(given, bounds), given, real_values(spec, unpack(spec, data))))


def _input_set(label: str, tensors: Mapping[str, _Tensor], scratch: Path) -> InputSet:
    files, clipping, plain = {}, {}, {}
    for name, tensor in tensors.items():
        files[name] = _written(tensor.data, scratch)
        if tensor.plain is not None:
            plain[name] = _written(tensor.plain, scratch)
        if tensor.clipping:
            clipping[name] = tensor.clipping
        if tensor.original is not None:
            np.save(saved := io.BytesIO(), tensor.original)
            clipping[name] = replace(clipping[name], original=_written(saved.getvalue(), scratch))
    plain_set = InputSet(f"plain {label}", files | plain) if plain else None
    barely_tried = tuple(name for name, tensor in tensors.items() if tensor.is_barely_tried)
    return InputSet(label, files, clipping, plain_set, barely_tried=barely_tried)


def prepare_inputs(
    source: Any, ends: Ends, folders: Sequence[Path], scratch: Path, name: str = "inputs"
) -> Iterator[InputSet]:
    """Each input is read and written only when it is asked for. `name` is what errors call the source."""
    is_empty = True
    for label, tensors in _Reader(ends, folders).read(source, name):
        is_empty = False
        yield _input_set(label, tensors, scratch)
    if is_empty:
        hint = " An iterator can be read only once: was it used up before?" * isinstance(source, Iterator)
        raise UsageError(f"{name} is empty, so there is nothing to run.{hint}")


def _items(source: Iterable[Any], label: str) -> Iterator[Any]:
    """A file that the user's own loader cannot open is no fault of the lab."""
    try:
        yield from source
    except OSError as error:
        raise file_error(f"Cannot read {error.filename or 'an item'} for {label}", error) from error


def _load_numpy(path: Path) -> Any:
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


class _Reader:
    def __init__(self, ends: Ends, folders: Sequence[Path]) -> None:
        self._specs = {spec.name: spec for spec in ends.specs}
        self._source_names = ends.source_names
        self._by_source_name = ends.by_source_name()
        self._uses = {self._by_source_name.get(name, name): use for name, use in ends.uses.items()}
        self._empty = ends.empty
        self._folders = folders

    def read(self, source: Any, label: str) -> _Encoded:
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
        for_plain, for_spanning = np.random.default_rng(0), np.random.default_rng(1)
        for number in range(RANDOM_INPUTS):
            tensors = {}
            for name, spec in self._specs.items():
                plain, use = plain_bytes(spec, for_plain), self._uses.get(name)
                spanning = spanning_bytes(spec, use, for_spanning)
                if spanning is None:
                    tensors[name] = _Tensor(plain, is_barely_tried=is_barely_tried(spec, use))
                else:
                    tensors[name] = _Tensor(spanning, plain=plain)
            yield f"random #{number}", tensors

    def _read_path(self, path: Path) -> _Encoded:
        suffix = path.suffix.lower()
        if path.is_dir():
            names = [entry.name for entry in path.iterdir() if entry.suffix.lower() in (".npy", ".npz", ".raw")]
            if not (names := [name for name in names if not name.startswith(".")]):
                raise UsageError(f"The folder {path} holds no .npy, .npz or .raw file.")
            for name in sorted(names, key=natural_order):
                yield from self._read_path(path / name)
        elif suffix == ".npz":
            arrays = _load_numpy(path)
            unnamed = isinstance(arrays, dict) and list(arrays) == ["arr_0"]
            yield from self.read(arrays["arr_0"] if unnamed else arrays, path.name)
        elif suffix == ".npy" or suffix in _RAW_SUFFIXES:
            yield from self._read_in_order([path], path.name)
        else:
            yield from self._read_list(path)

    def _read_list(self, path: Path) -> _Encoded:
        folders = [path.parent, Path.cwd()]
        for line in read_input_list(path):
            label = f"{path.name} line {line.number}"
            is_one_path = len(self._specs) == 1 and any(os.path.isfile(f / as_path(line.text)) for f in folders)
            entries = [(None, line.text)] if is_one_path else line.entries
            files = [locate(written, folders, f"file on line {line.number} of {path},") for _, written in entries]
            if entries[0][0] is None:
                yield from self._read_in_order(files, label)
            else:
                yield from self._read_named(
                    [(name, file) for (name, _), file in zip(entries, files, strict=True)], label
                )

    def _read_in_order(self, values: list[Any], label: str) -> _Encoded:
        """Unnamed tensors go by the source model's order where that is known, with or without its unused inputs."""
        everything = list(self._source_names or self._specs)
        used = [name for name in everything if self._by_source_name.get(name, name) is not None]
        names = next((names for names in (everything, used) if len(names) == len(values)), None)
        if names is None:
            raise UsageError(
                f"{label} gives {counted(len(values), 'tensor')}, but the graph takes {len(used)}: {some(used)}."
            )
        return self._read_named(list(zip(names, values, strict=True)), label)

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
        if name in {converter_name(source) for source, own in self._by_source_name.items() if own is None}:
            return None
        hint = did_you_mean(str(written), self._source_names or self._specs)
        raise UsageError(f"{label} names the tensor {written!r}, which is not an input of the graph. {hint}")

    def _is_empty(self, value: Any) -> bool:
        if not isinstance(value, str | os.PathLike):
            return not np.size(value)
        path = locate(value, self._folders, "input")
        return not (np.size(_load_numpy(path)) if path.suffix.lower() == ".npy" else path.stat().st_size)

    def _read_named(self, given: list[tuple[Any, Any]], label: str) -> _Encoded:
        values: dict[str, Any] = {}
        for written, value in given:
            if written in self._empty and not self._is_empty(value):
                raise UsageError(
                    f"{label} gives values for the input {written!r}, which is empty in this build. Leave them out, "
                    "or build the model with their shape."
                )
            if (name := self._own_name(written, label)) is None:
                continue
            if name in values:
                raise UsageError(f"{label} gives the input {name!r} twice.")
            values[name] = value
        called = {name: source for source, name in self._by_source_name.items()}
        if missing := [called.get(name, name) for name in self._specs if name not in values]:
            raise UsageError(f"{label} gives no data for the input {some(missing)}.")
        stacks = {name: self._stack(spec, values[name], label) for name, spec in self._specs.items()}
        depths = {len(stack) for stack in stacks.values()} or {1}
        if len(depths) > 1:
            raise UsageError(f"{label} stacks different numbers of inputs for different tensors: {sorted(depths)}.")
        depth = depths.pop()
        for number in range(depth):
            numbered = f"{label}[{number}]" if depth > 1 else label
            yield numbered, {name: self._encode(name, stack[number], numbered) for name, stack in stacks.items()}

    def _stack(self, spec: TensorSpec, value: Any, label: str) -> Sequence[Any] | Array:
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
        spec, use = self._specs[name], self._uses.get(name)
        if isinstance(value, Path):
            label, value = str(value), read_raw(spec, value)
        data = value if isinstance(value, bytes) else encode_array(spec, value, label)
        if spec.quantization and not isinstance(value, bytes) and value.dtype.kind == "f":
            return _quantized(spec, value.ravel(), data)
        if use and use.quantized_to:
            return _Tensor(data, measure_clipping(real_values(spec, unpack(spec, data)), use.quantized_to))
        return _Tensor(data)
