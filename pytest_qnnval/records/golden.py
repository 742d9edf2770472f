"""Golden tensors, shared by the runs of a results folder and stored once each, by hash."""

import shutil
from pathlib import Path

from ..artifacts.digests import file_digest
from ..errors import InfrastructureError

FOLDER = "golden"


def keep(results: Path, file: Path) -> str:
    digest = file_digest(file)
    if find(results, digest) is None:
        try:
            (results / FOLDER).mkdir(exist_ok=True)
            partial = shutil.copyfile(file, file.with_suffix(".golden"))
            shutil.move(partial, results / FOLDER / digest)
        except OSError as error:
            raise InfrastructureError(f"Cannot keep a golden tensor in {results / FOLDER}: {error}.") from None
    return digest


def find(results: Path, digest: str) -> Path | None:
    path = results / FOLDER / Path(digest).name
    return path if path.is_file() and file_digest(path) == digest else None
