"""All that a file, a folder or a zip archive holds, hashed whole, so that nothing in it can ship unseen."""

import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ..errors import UsageError
from ..host.digests import file_digest
from ..host.files import file_error
from . import zip_files
from .container_layout import GraphChoice, Layout
from .manifest import HTP_CONFIG, Manifest, manifest_of_twin, manifest_path, read_manifest
from .unpacking import has_container_signature, layout_of_file

MAX_FILES = 20_000
_MAX_FILES_OF_CONTAINER = 1000
_MAX_NESTING = 3
_MODEL_SUFFIXES = (".bin", ".onnx", ".ort", ".tflite", ".pte", ".dlc", ".ctx", ".qnn", ".serialized")


@dataclass
class Piece:
    """One file that holds a model: a context binary, a container of some, or a model that runs as it is."""

    name: str
    """Its path in the package. It is empty if this file was given itself."""
    contexts: dict[str | None, str] = field(default_factory=dict)
    """The SHA-256 of each context binary, by what the container calls it. A bare one has no name."""
    hashes: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of the whole file and then of each that it names, by file name."""
    other_ops: int = 0
    missing: tuple[str, ...] = ()
    """The files that it names and that are not there."""
    problem: str | None = None
    """Why no context can be read from it."""
    manifest: Manifest | None = None
    is_twin: bool = False
    choices: dict[str | None, GraphChoice] = field(default_factory=dict)
    """The graphs that it asks of each context, if it names them."""

    @property
    def is_container(self) -> bool:
        return None not in self.contexts


@dataclass
class Package:
    """What is given to be shipped: one file, or many."""

    pieces: list[Piece] = field(default_factory=list)
    other_files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file that is no model and belongs to none, by its path in the package."""


def read_package(path: Path, is_known: Callable[[str], bool]) -> Package:
    """Hash every file in a file, folder or zip archive, and find the context binaries in those that hold a model.

    `is_known` tells whether a hash is that of a binary which has been run, whatever its file is called.
    """
    reader = _PackageReader(is_known)
    try:
        reader.add(path, name="", shown=path, depth=_MAX_NESTING)
    except OSError as error:
        raise file_error(f"Cannot read {path}", error) from None
    package = reader.package
    if not package.pieces:
        package.pieces.append(Piece("", problem=f"{path} holds no model file."))
    return package


class _PackageReader:
    """Fills a `Package` by walking through folders and archives.

    In its methods, `name` is a file's path in the package, `shown` is what messages call the file, and `depth` is how
    many more archives may be opened within each other.
    """

    def __init__(self, is_known: Callable[[str], bool]) -> None:
        self.package = Package()
        self._is_known = is_known

    def add(self, path: Path, name: str, shown: Path, depth: int) -> None:
        """Add a folder, an archive or a model file. What cannot be read becomes a piece with a `problem`."""
        try:
            if path.is_dir():
                self._add_folder(path, name, shown, depth)
            elif path.is_file() and zip_files.is_archive(path) and not self._is_known(file_digest(path)):
                self._add_archive(path, name, shown, depth)
            else:
                piece, _ = _piece(path, name, shown, self._is_known)
                self.package.pieces.append(piece)
        except UsageError as error:
            self.package.pieces.append(Piece(name, problem=str(error)))

    def _add_archive(self, archive: Path, name: str, shown: Path, depth: int) -> None:
        if not depth:
            raise UsageError(f"{shown} lies within more than {_MAX_NESTING} archives.")
        with tempfile.TemporaryDirectory(prefix="qnnval-") as scratch:
            zip_files.unzip_any(archive, Path(scratch), MAX_FILES)
            self._add_folder(Path(scratch), name, shown, depth - 1)

    def _add_folder(self, folder: Path, name: str, shown: Path, depth: int) -> None:
        files = list(islice(_files_in(folder), MAX_FILES + 1))
        if len(files) > MAX_FILES:
            raise UsageError(f"{shown} holds more than the {MAX_FILES:,} files allowed. Give its model files instead.")
        claimed: set[Path] = set()
        # ONNX models come first, because they name other files as their own.
        for file in sorted(files, key=lambda each: (each.suffix.lower() != ".onnx", each)):
            if file in claimed:
                continue
            relative = file.relative_to(folder)
            inner = (name / relative).as_posix()
            if not file.is_file():
                problem = f"{shown / relative} is a link that leads to no file."
                self.package.pieces.append(Piece(inner, problem=problem))
            elif zip_files.is_archive(file):
                self.add(file, inner, shown / relative, depth)
            elif _may_be_model(file, self._is_known):
                piece, parts = _piece(file, inner, shown / relative, self._is_known)
                self.package.pieces.append(piece)
                claimed.update(parts)
            else:
                self.package.other_files[inner] = file_digest(file)


def _files_in(folder: Path, above: frozenset[Path] = frozenset()) -> Iterable[Path]:
    """Yield the files in a folder at any depth. Links are followed, as they are when a folder is packed."""
    if folder.resolve() in above:
        return
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            yield from _files_in(path, above | {folder.resolve()})
        elif path.is_file() or (path.is_symlink() and path.suffix.lower() in _MODEL_SUFFIXES):
            yield path


def _may_be_model(file: Path, is_known: Callable[[str], bool]) -> bool:
    if file.name.startswith("._"):  # macOS adds such a companion to each file in an archive
        return False
    return file.suffix.lower() in _MODEL_SUFFIXES or has_container_signature(file) or is_known(file_digest(file))


def _piece(file: Path, name: str, shown: Path, is_known: Callable[[str], bool]) -> tuple[Piece, tuple[Path, ...]]:
    """Read a model file. Gives its piece, and the other files that it names."""
    if not file.is_file():
        raise UsageError(f"{shown} is a special file, not a context binary.")
    digest = file_digest(file)
    piece = Piece(name, contexts={None: digest}, hashes={file.name: digest})
    with suppress(UsageError):
        piece.manifest = read_manifest(file)
    with suppress(UsageError):
        piece.is_twin = manifest_of_twin(file, digest) is not None
    if is_known(digest):  # a model that runs as it is, such as a TFLite file, is known by the hash of all of it
        return piece, ()
    try:
        layout = layout_of_file(file, shown)
    except UsageError as error:
        return Piece(name, problem=str(error)), ()
    piece.contexts = {context: span.digest() for context, span in layout.contexts.items()}
    piece.hashes |= {part.relative_to(file.parent).as_posix(): file_digest(part) for part in layout.files}
    piece.missing = layout.missing
    piece.choices = dict(layout.choices)
    piece.other_ops = sum(count for _, count in layout.other_ops)
    return piece, layout.files


def file_hashes(path: Path, layout: Layout) -> dict[str, str]:
    """The SHA-256 of a binary's file and of each that goes with it, by its path from the folder that they lie in.

    The first is that of the model file. What an archive holds is named as if the archive were a folder.
    """
    if path.is_dir():
        others = list(islice(_files_in(path), _MAX_FILES_OF_CONTAINER))
        visible = [file for file in others if file.is_file() and not file.name.startswith(".")]
        return {
            (path.name / file.relative_to(path)).as_posix(): file_digest(file) for file in (*layout.files, *visible)
        }
    hashes = {path.name: file_digest(path)}
    for file in layout.files:
        relative = file.relative_to(layout.files[0].parent)
        is_unpacked = layout.files[0] != path
        hashes[(path.name / relative if is_unpacked else relative).as_posix()] = file_digest(file)
    if manifest_path(path).is_file():
        for paper in (manifest_path(path), path.with_name(HTP_CONFIG)):
            if paper.is_file():
                hashes[paper.name] = file_digest(paper)
    return hashes
