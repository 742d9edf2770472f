"""The builds that results are about, kept in the results folder so that they outlive the cache."""

from pathlib import Path

from ..host.digests import file_digest
from ..host.files import link_or_copy, replacing
from .result import BinaryFacts, Result

FOLDER = "builds"


def keep(results: Path, cache: Path, result: Result) -> None:
    """Keep those of a result's binaries and baselines that lie in the cache. The user's own stay where they are."""
    judged = [judgement.binary for judgement in result.judgements]
    folders = {Path(binary.files[0]).parent for binary in (*judged, *result.baselines) if binary.files}
    for folder in folders:
        if folder.is_relative_to(cache):
            _keep_folder(results, folder)


def _keep_folder(results: Path, folder: Path) -> None:
    """Link a build's files if they can be linked, so that they take no more room, or else copy them."""
    for file in folder.glob("[!.]*"):
        kept = _kept_path(results, file)
        if file.is_file() and not _is_copy(kept, file):
            with replacing(kept) as partial:
                link_or_copy(file, partial)


def _kept_path(results: Path, file: Path) -> Path:
    return results / FOLDER / file.parent.name / file.name


def _is_copy(kept: Path, file: Path) -> bool:
    return kept.exists() and (kept.samefile(file) or file_digest(kept) == file_digest(file))


def places(results: Path, binary: BinaryFacts) -> list[Path]:
    """Where a binary's file and its twins' may be now. The caller checks their hashes."""
    found = []
    for file in map(Path, binary.files):
        kept = _kept_path(results, file)
        found.append(kept if kept.exists() else file)
    return found
