"""Getting the context binaries out of any file that holds some. It needs no vendor library, onnx package or device."""

from collections.abc import Callable
from pathlib import Path

from ..errors import UsageError
from ..host.cache import Cache, key_of
from ..host.digests import file_digest
from ..host.files import file_error
from ..wording import some
from . import executorch_files, litert_files, zip_files
from .container_layout import Layout, Span
from .ep_context_files import ep_context_layout, refuse_multi_soc_model


def onnx_files_in(folder: Path) -> list[Path]:
    """The ONNX files in a folder or up to two below it, less the hidden companions that macOS adds to an archive."""
    found: list[Path] = []
    for below in ("", "*/", "*/*/"):
        found += folder.glob(f"{below}[!.]*.[oO][nN][nN][xX]")
    return sorted(file for file in found if file.is_file())


def _folder_layout(folder: Path, shown: Path) -> Layout:
    """The layout of the one EPContext model in a folder. `shown` is that folder, or the archive that it came from."""
    names = [file.relative_to(folder) for file in onnx_files_in(folder)]
    if not names:
        kind = "a folder" if folder == shown else "a zip archive"
        raise UsageError(f"{shown} is {kind}, not a context binary, and has no EPContext .onnx within three levels.")
    if len(names) > 1:
        advice = "Give" if folder == shown else "Unzip it and give"
        raise UsageError(f"{shown} holds {len(names)} ONNX models: {some(map(str, names))}. {advice} one of them.")
    return ep_context_layout(folder / names[0], shown / names[0])


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(8)
    except OSError as error:
        raise file_error(f"Cannot read {path}", error) from None


def has_container_signature(path: Path) -> bool:
    """Whether a file begins as a TFLite or ExecuTorch file does."""
    identifier = _head(path)[4:]
    return identifier == litert_files.IDENTIFIER or executorch_files.IDENTIFIER.fullmatch(identifier) is not None


def layout_of_file(path: Path, shown: Path) -> Layout:
    """The layout of a file that is no archive. The content tells its kind, except for ONNX, which has no signature."""
    head = _head(path)
    if head[4:] == litert_files.IDENTIFIER:
        return litert_files.litert_layout(path)
    if executorch_files.IDENTIFIER.fullmatch(head[4:]):
        return executorch_files.executorch_layout(path)
    if head.startswith(zip_files.SIGNATURES):
        zip_files.refuse_snpe_dlc(path)
    if path.suffix.lower() == ".onnx" and head:
        return ep_context_layout(path, shown)
    return Layout({None: Span.whole(path)})


def _cached_files(cache: Cache, key: str, write: Callable[[Path], list[str]]) -> Path:
    """A folder that `write` has filled, now or earlier, and whose files have not changed since."""

    def produce(entry: Path) -> dict[str, str]:
        (entry / "files").mkdir()
        return {name: file_digest(entry / "files" / name) for name in write(entry / "files")}

    def is_intact(entry: Path, digests: dict[str, str]) -> bool:
        files = {entry / "files" / name: digest for name, digest in digests.items()}
        return all(file.exists() and file_digest(file) == digest for file, digest in files.items())

    folder, _ = cache.entry("contexts", key, dict[str, str], produce, is_intact)
    return folder / "files"


def cached_layout(path: Path, cache: Cache) -> Layout:
    """The layout of a file or folder. That of an archive points into the cache."""
    if path.is_dir():
        return _folder_layout(path, path)
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is a special file, not a context binary.")
    if zip_files.is_archive(path):
        unzipped = _cached_files(cache, file_digest(path), lambda folder: zip_files.unzip(path, folder))
        return _folder_layout(unzipped, path)
    return layout_of_file(path, path)


def file_of(span: Span, cache: Cache) -> Path:
    """A file with just these bytes, as a runner needs."""

    def write(folder: Path) -> list[str]:
        with (folder / "context.bin").open("wb") as file:
            file.writelines(span.chunks())
        return ["context.bin"]

    if span == Span.whole(span.file):
        return span.file
    return _cached_files(cache, key_of(file_digest(span.file), span.offset, span.size), write) / "context.bin"


def refuse_as_model(path: Path, cache: Cache) -> None:
    """Refuse a file that was given as a model and only looks like one, with an error that says what it is."""
    suffix = path.suffix.lower()
    if suffix == ".dlc":
        zip_files.refuse_snpe_dlc(path)
    elif suffix == ".onnx":
        refuse_multi_soc_model(path)
    elif suffix in (".pte", ".zip") or (suffix == ".tflite" and litert_files.is_compiled_tflite(path)):
        cached_layout(path, cache)  # which tells first of one that is no use as a binary either
        raise UsageError(f"{path} is already compiled, so it is not a model to build. Give it as a Binary.")
