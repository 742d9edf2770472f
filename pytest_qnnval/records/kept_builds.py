"""The builds that results are about, kept in the results folder so that they outlive the cache."""

from pathlib import Path

from ..host.digests import file_digest
from ..host.files import link_or_copy, replacing
from .result import BinaryFacts, Result

FOLDER = "builds"


def keep(results: Path, cache: Path, result: Result) -> None:
    """The user's own files stay where they are. The cache's are linked if they can be, and so take no more room."""
    binaries = [*(each.binary for each in result.judgements), *result.baselines]
    folders = {Path(binary.files[0]).parent for binary in binaries if binary.files}
    for folder in (folder for folder in folders if folder.is_relative_to(cache)):
        for file in (file for file in folder.glob("[!.]*") if file.is_file()):
            kept = results / FOLDER / folder.name / file.name
            if not (kept.exists() and (kept.samefile(file) or file_digest(kept) == file_digest(file))):
                with replacing(kept) as partial:
                    link_or_copy(file, partial)


def places(results: Path, binary: BinaryFacts) -> list[Path]:
    """Where a binary's file and its twins' may be now. The caller checks their hashes."""
    files = [Path(file) for file in binary.files]
    kept = [results / FOLDER / file.parent.name / file.name for file in files]
    return [ours if ours.exists() else theirs for ours, theirs in zip(kept, files, strict=True)]
