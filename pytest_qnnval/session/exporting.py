"""Writing the binaries that passed into a folder, with all that shows it."""

import json
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..artifacts.manifest import HTP_CONFIG, manifest_path, read_manifest
from ..artifacts.tensors import file_name
from ..artifacts.unpacking import contents_of
from ..compile.htp_config import HtpConfig
from ..config.socs import soc_by_model
from ..errors import CheckFailed, UsageError
from ..host.digests import file_digest
from ..host.files import new_folder
from ..records import kept_builds
from ..records.evidence import Evidence, Mention, objection_to_run
from ..records.lookup import Stored
from ..records.record import FILE_NAME
from ..records.results import BinaryFacts
from ..reports.html import render_html
from .verifying import standing_of

SHIP, NOT_TO_SHIP = "ship", "not-to-ship"


def export_run(stored: Stored, output: Path) -> list[str]:
    """The folder appears whole or not at all. Gives a line for each binary."""
    if objection := objection_to_run(stored.record):
        raise CheckFailed(f"Nothing was exported from {stored.path}, because {objection}.")
    with new_folder(output) as folder:
        return _Export(stored, folder).write()


def _holds(path: Path, sha256: str) -> bool:
    if path.is_file() and file_digest(path) == sha256:
        return True
    try:
        return sha256 in contents_of(path).digests.values()
    except UsageError:
        return False


def _folder_name(binary: BinaryFacts, others: Iterable[BinaryFacts], ending: str | None = None) -> str:
    """Builds that would share a name all get their hash, so that no script takes whichever was tested first."""

    def usual(each: BinaryFacts) -> str:
        soc = soc_by_model(each.soc_model) if each.soc_model else None
        parts = [each.model, soc.name if soc else each.soc_model, ending or (each.p is not None and f"P{each.p}")]
        return file_name("-".join(map(str, filter(None, parts))))

    name = usual(binary)
    # The contexts of one container have several hashes, and go into one folder.
    rivals = (each for each in others if each.sha256 != binary.sha256 and each.files[:1] != binary.files[:1])
    is_shared = any(usual(each).casefold() == name.casefold() for each in rivals)
    return f"{name}-{binary.sha256[:8]}" if is_shared else name


def _options_of(binary: BinaryFacts) -> str:
    options = {"O={}": binary.o, "VTCM {} MB": binary.vtcm_mb, "HVX threads {}": binary.hvx_threads}
    known = ", ".join(words.format(value) for words, value in options.items() if value)
    return f" ({known})" if known else ""


class _Export:
    def __init__(self, stored: Stored, folder: Path) -> None:
        self._stored, self._folder = stored, folder
        self._evidence = Evidence(stored.record)
        self._chosen = [
            mention.judgement.binary
            for sha256, mentions in self._evidence.mentions.items()
            if any(mention.judgement.is_chosen for mention in mentions) and not self._evidence.objection(sha256)
            for mention in self._evidence.passes(sha256)
        ]
        self._shipped: set[str] = set()

    def write(self) -> list[str]:
        lines = list(self._ship_all())
        if not self._shipped:
            raise CheckFailed(" ".join([f"No binary passed a check in {self._stored.path}.", *lines]))
        baselines = {binary.sha256: binary for binary in sorted(self._evidence.baselines, key=lambda b: len(b.twins))}
        for binary in (binary for binary in baselines.values() if binary.sha256 not in self._shipped):
            if files := self._files(binary):
                folder = self._folder / NOT_TO_SHIP / _folder_name(binary, baselines.values(), "baseline")
                self._copy_with_papers(files[0], folder)
                self._copy_twins(binary, files, folder)
        shutil.copyfile(self._stored.path, self._folder / FILE_NAME)
        (self._folder / "report.html").write_bytes(render_html(self._stored.record).encode())
        files = sorted(file for file in self._folder.rglob("*") if file.is_file())
        sums = (f"{file_digest(file)}  {file.relative_to(self._folder).as_posix()}\n" for file in files)
        (self._folder / "SHA256SUMS").write_bytes("".join(sums).encode(errors="surrogateescape"))
        return lines

    def _ship_all(self) -> Iterator[str]:
        for sha256, mentions in self._evidence.mentions.items():
            if sha256 in self._shipped or not any(mention.judgement.is_chosen for mention in mentions):
                continue
            if objection := self._evidence.objection(sha256):
                yield f"left out: {mentions[0].judgement.binary.label}, because {objection}"
            else:
                yield self._ship(self._evidence.passes(sha256))

    def _files(self, binary: BinaryFacts) -> list[Path]:
        """The binary's file and its twins', unless the first is gone or has changed."""
        files = kept_builds.places(self._stored.path.parent.parent, binary)
        return files if files and _holds(files[0], binary.sha256) else []

    def _ship(self, passes: list[Mention]) -> str:
        binaries = sorted((mention.judgement.binary for mention in passes), key=lambda each: -len(each.twins))
        binary = next(filter(self._files, binaries), binaries[0])
        if not (files := self._files(binary)):
            where = kept_builds.places(self._stored.path.parent.parent, binary)
            cause = f"{where[0]} is gone or has changed" if where else "the record does not say where it is"
            raise UsageError(
                f"{binary.label} passed, but {cause}. Export needs the whole results folder of the run. Run the tests "
                "again, or check your own copy with qnnval verify."
            )
        standing = standing_of(self._evidence, files[0])
        if standing.objections:
            return f"left out: {files[0].name} ({standing.objections[0]})"
        name = _folder_name(binary, self._chosen)
        copy = self._copy_with_papers(files[0], self._folder / SHIP / name)
        if standing_of(self._evidence, copy).contents.digests != standing.contents.digests:
            raise UsageError(f"{files[0]} changed while it was being copied.")
        self._copy_twins(binary, files, self._folder / NOT_TO_SHIP / name)
        self._shipped.update(standing.contents.digests.values())
        kinds = ", ".join(dict.fromkeys(mention.result.kind.replace("_", " ") for mention in passes))
        where_run = "on hardware" if any(mention.is_on_hardware for mention in passes) else "never on hardware"
        which = _options_of(binary) if name.endswith(binary.sha256[:8]) else ""
        return f"{copy.relative_to(self._folder).as_posix()}{which}: passed {kinds}; {where_run}"

    def _copy_with_papers(self, path: Path, folder: Path) -> Path:
        """A binary or container, with the manifest and HTP config that describe it."""
        copy = _copy(path, folder)
        manifest = read_manifest(path) if path.is_file() else None
        if manifest and manifest.sha256 == file_digest(path):
            _copy(manifest_path(path), folder)
            if not manifest.extras_digest and (soc := soc_by_model(manifest.options.soc_model)):
                config = HtpConfig().varied(manifest.options, soc, {graph: graph for graph in manifest.graphs})
                (folder / HTP_CONFIG).write_text(json.dumps(config, indent=2), encoding="utf-8")
            elif path.parent.parent.name == kept_builds.FOLDER and path.with_name(HTP_CONFIG).exists():
                _copy(path.with_name(HTP_CONFIG), folder)
        return copy

    def _copy_twins(self, binary: BinaryFacts, files: list[Path], folder: Path) -> None:
        for file, sha256 in zip(files[1:], binary.twins, strict=False):
            if _holds(file, sha256):
                _copy(file, folder)


def _copy(path: Path, folder: Path) -> Path:
    if path.is_dir():
        return shutil.copytree(path, folder / path.name, dirs_exist_ok=True)
    for file in (path, *(contents_of(path).beside if path.suffix.lower() == ".onnx" else ())):
        (copy := folder / file.relative_to(path.parent)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return folder / path.name
