"""Copying a build out of the cache."""

import shutil
from pathlib import Path

import msgspec

from ..artifacts.declarations import Binary
from ..artifacts.manifest import Twin, manifest_path, read_manifest, twin_path
from ..config.files import write_atomically
from ..errors import UsageError


def export(binary: Binary, output: Path) -> list[Path]:
    """The manifest goes last, so that a copy which was cut short fails against the old one or has none."""
    manifest = read_manifest(binary.path)
    assert manifest
    copies = {output: binary.path, **{twin_path(output): twin for twin in binary.layers}}
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        for destination, source in copies.items():
            shutil.copyfile(source, destination)
    except OSError as error:
        raise UsageError(f"Cannot write {output}: {error}.") from None
    twins = tuple(Twin(twin_path(output).name, twin.sha256) for twin in manifest.twins)
    write_atomically(manifest_path(output), msgspec.structs.replace(manifest, twins=twins).encode())
    return [*copies, manifest_path(output)]
