"""Finding the files of a binary that a record names, and copying them only if they are as the run saw them."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..artifacts.manifest import HTP_CONFIG, manifest_path, read_manifest
from ..artifacts.packages import read_package
from ..compile.htp_config import HtpConfig
from ..config.socs import soc_by_model
from ..errors import UsageError
from ..host.digests import file_digest
from ..records import kept_builds
from ..records.results import BinaryFacts


class ChangedFile(UsageError):
    """A file is not as it was during the run."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is gone or has changed")


@dataclass(frozen=True)
class Source:
    """A binary's file, or its container, where it lies now."""

    binary: BinaryFacts
    path: Path
    twins: list[Path]
    parts: dict[str, str]
    """The SHA-256 of each file to copy, by its path from the folder in which `path` lies."""


def find_source(results: Path, binary: BinaryFacts) -> Source:
    """Find a binary's files, and raise `UsageError` unless all are as the run saw them."""
    places = kept_builds.places(results, binary)
    if not places:
        raise UsageError("the record does not say where it is")
    path = places[0]
    parts = _recorded_parts(path, binary) if binary.file_hashes else _parts_as_they_are(path, binary)
    for name, sha256 in parts.items():
        file = path.parent / name
        if not file.is_file() or file_digest(file) != sha256:
            raise ChangedFile(file)
    return Source(binary, path, twins=places[1:], parts=parts)


def _is_kept_build(path: Path) -> bool:
    return path.parent.parent.name == kept_builds.FOLDER


def _recorded_parts(path: Path, binary: BinaryFacts) -> dict[str, str]:
    """The hashes of the files to copy, as the record gives them."""
    parts = dict(binary.file_hashes)
    if not _is_kept_build(path):  # beside a user's own binary, a config may be that of any other
        parts.pop(HTP_CONFIG, None)
    if path.name in parts:  # an archive is copied whole
        parts = {name: sha256 for name, sha256 in parts.items() if not name.startswith(f"{path.name}/")}
    return parts


def _parts_as_they_are(path: Path, binary: BinaryFacts) -> dict[str, str]:
    """The hashes of the files to copy, taken now, for a record that has only the hash of the context."""
    if not path.exists() or not _holds(path, binary.sha256):
        raise ChangedFile(path)
    if path.is_dir():
        files = [file for file in sorted(path.rglob("*")) if file.is_file()]
        return {file.relative_to(path.parent).as_posix(): file_digest(file) for file in files}
    parts = {path.name: file_digest(path)}
    for piece in read_package(path, binary.sha256.__eq__).pieces:
        if not piece.name:
            parts |= piece.hashes
    manifest = read_manifest(path)
    if manifest and manifest.sha256 == parts[path.name]:
        parts[manifest_path(path).name] = file_digest(manifest_path(path))
        if _is_kept_build(path) and path.with_name(HTP_CONFIG).exists():
            parts[HTP_CONFIG] = file_digest(path.with_name(HTP_CONFIG))
    return parts


def _holds(path: Path, sha256: str) -> bool:
    """Whether a file or folder holds the context with this hash."""
    return any(sha256 in piece.contexts.values() for piece in read_package(path, sha256.__eq__).pieces)


def files_added_since(source: Source) -> list[str]:
    """The files in a container's folder that the run did not see, and that are therefore not copied."""
    if not source.path.is_dir():
        return []
    files = sorted(source.path.rglob("[!.]*"))
    names = [file.relative_to(source.path.parent).as_posix() for file in files if file.is_file()]
    return [name for name in names if name not in source.parts]


def copy_binary(source: Source, folder: Path) -> Path:
    """Copy a binary or container with the manifest and HTP config that describe it, and give the copy's path."""
    for name, sha256 in source.parts.items():
        original = source.path.parent / name
        _copy(original, folder / name)
        if file_digest(folder / name) != sha256:
            raise UsageError(f"{original} changed while it was being copied.")
    copy = folder / source.path.name
    if copy.is_file():
        _write_htp_config(copy, folder)
    return copy


def _write_htp_config(binary: Path, folder: Path) -> None:
    """Write the HTP config that builds a binary, if its manifest says all that went into the build."""
    manifest = read_manifest(binary)
    if manifest is None or manifest.extras_digest:
        return
    soc = soc_by_model(manifest.options.soc_model)
    if soc:
        config = HtpConfig().varied(manifest.options, soc, {graph: graph for graph in manifest.graphs})
        (folder / HTP_CONFIG).write_text(json.dumps(config, indent=2), encoding="utf-8")


def copy_twins(source: Source, folder: Path) -> list[Path]:
    """Copy a binary's twins. Returns those that were left out, because they are gone or have changed."""
    lost = []
    for twin, sha256 in zip(source.twins, source.binary.twins, strict=False):
        try:
            parts = _parts_as_they_are(twin, BinaryFacts(model=twin.name, sha256=sha256, graph=""))
        except ChangedFile:
            lost.append(twin)
            continue
        for name in parts:
            _copy(twin.parent / name, folder / name)
    return lost


def _copy(file: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, copy)
