"""Zip archives: AI Hub's zipped models, which are unpacked within limits, and DLCs, which are only recognised."""

import re
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from ..errors import UsageError

SIGNATURES = (b"PK\3\4", b"PK\5\6")
MAX_MEMBERS = 1000
MAX_RATIO, ANY_RATIO_MB = 100, 256
"""An archive may unpack to this many times its size, or to this many MB if that is more."""
_DLC_METADATA = "dlc.metadata"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, NotImplementedError, RuntimeError)


def is_dlc(path: Path) -> bool:
    """Whether a file is a DLC by its content, whatever its suffix."""
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.startswith(_DLC_METADATA) for name in archive.namelist())
    except (OSError, *_DAMAGE):
        return False


def is_archive(path: Path) -> bool:
    """Whether it is a zip archive of other files. A DLC is a zip archive too, but is used whole."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(4).startswith(SIGNATURES)
    except OSError:
        return False
    return is_zip and path.suffix.lower() != ".dlc" and not is_dlc(path)


def refuse_snpe_dlc(path: Path) -> None:
    """Refuse a DLC from SNPE 1.x, which wrote another format under the same suffix."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open(_DLC_METADATA) as metadata:
            found = re.search(rb"^converter-version=(1\.[\d.]{1,20})", metadata.read(1 << 16), re.MULTILINE)
    except (OSError, KeyError, *_DAMAGE):
        return
    if found:
        raise UsageError(
            f"{path} is a DLC in the old format of SNPE {found[1].decode()}, which QNN cannot read. "
            "Convert its source model again with qairt-converter, or give the ONNX model itself."
        )


def _require_within_limits(path: Path, entries: list[zipfile.ZipInfo], most: int) -> None:
    if len(entries) > most:
        raise UsageError(f"{path} holds {len(entries):,} files, more than the {most:,} allowed.")
    size = sum(entry.file_size for entry in entries)
    limit = max(MAX_RATIO * path.stat().st_size, ANY_RATIO_MB << 20)
    if size > limit:
        raise UsageError(
            f"{path} would unpack to {size >> 20:,} MB, more than the {limit >> 20:,} MB allowed for its size. "
            "If it is the right file, unzip it and give the folder."
        )


def _members(path: Path, archive: zipfile.ZipFile, most: int) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """An archive's files by name, once each is known to be safe to unpack. Raises `ValueError` for damage."""
    entries = archive.infolist()
    _require_within_limits(path, entries, most)
    members: dict[PurePosixPath, zipfile.ZipInfo] = {}
    folders: set[PurePosixPath] = set()
    for entry in entries:
        name = PurePosixPath(entry.filename.replace("\\", "/"))
        if name.is_absolute() or ".." in name.parts:
            raise UsageError(f"{path} holds {entry.filename!r}, which would be unpacked outside its folder.")
        if entry.filename.endswith(("/", "\\")):
            continue
        if entry.flag_bits & 1:
            raise UsageError(f"{path} is encrypted. Unzip it and give the folder.")
        # zipfile bounds how much one read may expand to only for these two.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UsageError(f"{path} is compressed by another method than deflate. Unzip it and give the folder.")
        if not 0 < len(str(name).encode()) < 256 or not name.parts or entry.header_offset < 0:
            raise ValueError(f"the entry {entry.filename[:80]!r} is not usable")
        if name in members:
            raise ValueError(f"it holds {entry.filename!r} twice")
        members[name] = entry
        folders.update(name.parents)
    clashes = members.keys() & folders
    if clashes:
        raise ValueError(f"{str(min(clashes))!r} is both a file and a folder")
    return members


def unzip(path: Path, folder: Path) -> list[str]:
    """Unpack an archive that holds an ONNX model into a new folder, and give the names of its files."""
    return unzip_any(path, folder, MAX_MEMBERS, needs_onnx=True)


def unzip_any(path: Path, folder: Path, most: int, needs_onnx: bool = False) -> list[str]:
    """Unpack an archive of at most `most` files into a folder, and give their names."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = _members(path, archive, most)
            if needs_onnx and not any(name.suffix.lower() == ".onnx" for name in members):
                raise UsageError(f"{path} is a zip archive with no EPContext .onnx in it. Unzip it and give a file.")
            for name, entry in members.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(entry) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
            return list(map(str, members))
    except _DAMAGE as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise UsageError(f"{path} is a truncated or damaged zip archive ({error}).") from None
