"""Each file of a `Model` with its AIMET encodings, and the QDQ model that the two make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from ..artifacts.declarations import Model
from ..artifacts.onnx_files import external_data
from ..config.settings import Settings
from ..errors import UsageError
from ..host import child
from ..host.cache import Cache, key_of
from ..host.digests import file_digest
from ..host.faults import require_room
from ..host.files import locate
from ..wording import counted, some
from .conversion import WORKER, fitted_digest


class _Applied(msgspec.Struct):
    """What the cache stores beside a QDQ model: what its encodings left out or clipped, and its files' hashes."""

    left_float: list[str]
    clipped_weights: dict[str, float]
    hashes: dict[str, str]


@dataclass(frozen=True)
class ModelPart:
    """One file of a model, and the encodings that quantize it if it has some."""

    path: Path
    encodings: Path | None = None

    @property
    def files(self) -> list[Path]:
        return [self.path, self.encodings] if self.encodings else [self.path]

    @property
    def name(self) -> str:
        return " with ".join(file.name for file in self.files)

    def digest(self, dims: Mapping[str, int], cache: Cache) -> str:
        """The hash of the model with its `dims`. With other encodings it is another model."""
        digest = fitted_digest(self.path, dims, cache)
        return key_of(digest, file_digest(self.encodings)) if self.encodings else digest

    def as_built(self, settings: Settings) -> Path:
        """The file to convert, run or cut: the model itself, or its QDQ form in the cache."""
        if not self.encodings:
            return self.path
        folder, _ = self._applied(settings)
        return folder / self.path.name

    def float_notice(self, settings: Settings) -> str | None:
        """A sentence that names the tensors which the encodings leave out."""
        if not self.encodings:
            return None
        _, applied = self._applied(settings)
        names = applied.left_float
        if not names:
            return None
        return (
            f"{self.name} has no encoding for {counted(len(names), 'tensor')}, so the HTP computes the ops that make "
            f"or read them in fp16: {some(map(repr, names), 10)}."
        )

    def clipped_weights(self, settings: Settings) -> dict[str, float]:
        """The weights of which the encodings clip much, each with that share of its values."""
        if not self.encodings:
            return {}
        _, applied = self._applied(settings)
        return applied.clipped_weights

    def _applied(self, settings: Settings) -> tuple[Path, _Applied]:
        """Apply the encodings in a child process, unless that is cached. Gives the QDQ model's folder and report."""
        cache = settings.cache
        digest = self.digest({}, cache)

        def produce(folder: Path) -> _Applied:
            request = {
                "action": "encodings",
                "model": str(self.path),
                "encodings": str(self.encodings),
                "file": str(folder / self.path.name),
                "has_external_data": bool(external_data(self.path, cache)),
            }
            try:
                reply = child.call(request, settings.build_timeout, WORKER, writes_in=[folder])
            except child.ChildError as error:
                raise UsageError(f"{self.encodings} cannot be applied to {self.path}: {error.with_log()}.") from None
            require_room(folder)
            if self.digest({}, cache) != digest:
                raise UsageError(f"{self.path} or {self.encodings} changed while they were being read.")
            hashes = {file.name: file_digest(file) for file in folder.iterdir()}
            return _Applied(reply["left_float"], reply["clipped_weights"], hashes)

        def is_intact(folder: Path, applied: _Applied) -> bool:
            kept = {folder / name: sha256 for name, sha256 in applied.hashes.items()}
            return all(file.is_file() and file_digest(file) == sha256 for file, sha256 in kept.items())

        return cache.entry("qdq", key_of(digest, self.path.name), _Applied, produce, is_intact)


def _beside(path: Path) -> Path | None:
    """Where AIMET's export puts a model's encodings, if there is such a file."""
    file = path.with_suffix(".encodings")
    return file if path.suffix.lower() == ".onnx" and file.is_file() else None


def model_part(model: Model, number: int, path: Path, folders: Sequence[Path]) -> ModelPart:
    """Pair the model's file of this number, which was found at `path`, with its encodings."""
    written = model._encodings[number] if model._encodings else None
    if written is False:
        return ModelPart(path)
    beside = _beside(path)
    if written is None:
        if beside:
            raise UsageError(
                f"{beside.name} lies beside {path.name}, as when AIMET exports a quantized model. To apply it, give "
                f"the Model encodings={str(beside)!r} (--encodings FILE). To take the model as it is, give "
                "encodings=False (--no-encodings)."
            )
        return ModelPart(path)
    encodings = locate(written, folders, "encodings file")
    if not encodings.is_file():
        raise UsageError(f"encodings must be a file, and {encodings} is not one.")
    if model._shares_encodings and beside and file_digest(beside) != file_digest(encodings):
        raise UsageError(
            f"{encodings.name} is given for every file of {model.name}, but {path.name} has {beside.name} beside it. "
            "Give encodings a list, with a file or False for each."
        )
    return ModelPart(path, encodings)
