"""Holding the files that a reduction reads to the hashes that its run recorded."""

from dataclasses import dataclass, field
from pathlib import Path

from ...artifacts.manifest import Manifest, ModelFile
from ...artifacts.onnx_files import external_data, file_beside
from ...compile.model_parts import ModelPart
from ...errors import UsageError
from ...host.cache import Cache
from ...host.digests import file_digest
from ...wording import some
from .case import CaseSide


def changed(file: Path, what: str) -> UsageError:
    """The error for a file that has changed since the run. `what` says what it is."""
    return UsageError(f"{file} has changed since the run, and is {what}. Put it back, or run the check again.")


@dataclass
class RecordedFiles:
    """The files that one reduction has verified, and what it could not verify."""

    cache: Cache
    caveats: list[str] = field(default_factory=list)
    """These go into the ticket, so they name no file."""
    _verified: dict[Path, tuple[str, str]] = field(default_factory=dict)
    """The hash of each file, and what it is."""

    def note(self, caveat: str) -> None:
        """Add a caveat for the ticket, once."""
        if caveat not in self.caveats:
            self.caveats.append(caveat)

    def note_unknown(self, what: str) -> None:
        """Add the caveat that the run recorded no hash of something."""
        self.note(f"it is unknown whether {what} has changed since the run, which recorded no hash of it")

    def require(self, file: Path, sha256: str | None, what: str) -> None:
        """Refuse a file that is gone or has changed. Without a hash, that it has not is noted as unknown."""
        if not file.is_file():
            raise UsageError(f"{file} is gone, and was {what}. Put it back, or run the check again.")
        if sha256 is None:
            self.note_unknown(what)
        elif file_digest(file) != sha256:
            raise changed(file, what)
        self._verified[file] = (file_digest(file), what)

    def require_still_the_same(self) -> None:
        """Verify every file again. A reduction takes minutes, in which a model may be exported again."""
        for file, (sha256, what) in list(self._verified.items()):
            self.require(file, sha256, what)

    def require_model(self, model: Path, sha256: str | None, weights: dict[str, str] | None, what: str) -> None:
        """Verify an ONNX model, and the files of its external weights."""
        self.require(model, sha256, what)
        for name in external_data(model, self.cache):
            self.require(file_beside(model, name, "weights"), (weights or {}).get(name), f"a part of {what}")

    def is_source(self, source: ModelFile, side: CaseSide, manifest: Manifest, role: str) -> bool:
        """Whether a model is the one that a binary was built from. One that has changed since the run is refused."""
        model, what = Path(source.path), f"the {role}'s ONNX source"
        part = ModelPart(model, Path(source.encodings) if source.encodings else None)
        if not all(file.is_file() for file in part.files):
            return False
        if part.encodings:
            self.require(part.encodings, side.encodings_sha256, f"the {role}'s encodings")
        if len(manifest.graphs) > 1:  # the manifest has one hash for all of its models
            self.require_model(model, side.source_sha256, side.source_weights, what)
            return True
        weights = {name: file_beside(model, name, "weights") for name in external_data(model, self.cache)}
        if part.digest(source.dims, self.cache) == manifest.model_sha256:
            weight_hashes = {name: file_digest(file) for name, file in weights.items()}
            self.require_model(model, file_digest(model), weight_hashes, what)
            return True
        self.require_model(model, side.source_sha256, side.source_weights, what)
        if weights and side.source_weights is None:
            raise UsageError(
                f"{model}, with its weights in {some(map(str, weights.values()), 9)}, is not the model that the "
                f"{role} was built from. Put that back, or run the check again."
            )
        return False  # it had been replaced before the run
