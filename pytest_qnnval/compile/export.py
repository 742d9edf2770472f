"""Copying a build out of the cache."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import msgspec

from ..artifacts.declarations import Binary
from ..artifacts.manifest import ModelFile, Twin, manifest_path, read_manifest, twin_path
from ..errors import UsageError
from ..host.files import replacing


def export(binary: Binary, output: Path, source: ModelFile) -> list[Path]:
    """Copy a built binary, its twin and its manifest to `output` and beside it, and give the paths.

    Every file is written before any is replaced, so a full disk leaves an earlier build whole.
    """
    manifest = read_manifest(binary.path)
    assert manifest
    if not output.name:
        raise UsageError(f"Cannot write {output}: it is a directory.")
    copies = {output: binary.path, **{twin_path(output): twin for twin in binary.layers}}
    twins = tuple(Twin(twin_path(output).name, twin.sha256) for twin in manifest.twins)
    with ExitStack() as stack:
        described = stack.enter_context(replacing(manifest_path(output)))  # entered first, so replaced last
        described.write_bytes(msgspec.structs.replace(manifest, twins=twins, source=source).encode())
        for destination, file in copies.items():
            replacement = stack.enter_context(replacing(Path(os.path.realpath(destination))))
            shutil.copyfile(file, replacement)
    return [*copies, manifest_path(output)]
