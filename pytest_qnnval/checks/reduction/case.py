"""What a failed check leaves beside its record, so that it can be run again without its test."""

import os
import secrets
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from ...accuracy.closeness import Thresholds
from ...artifacts.inputs import InputSet
from ...artifacts.manifest import ModelFile
from ...backends.protocol import Build
from ...config.sdk import Sdk
from ...errors import QnnvalError, UsageError
from ...host.digests import file_digest
from ...host.files import locate, read_text, write_atomically
from ...records.results import BinaryFacts, Divergence
from ..context import Context
from ..provenance import facts_of

_FILE = "case.json"


class CaseSide(msgspec.Struct, kw_only=True):
    """One of the builds that were compared. Its paths are absolute."""

    binary: BinaryFacts
    graph: str | None
    source: ModelFile | None = None
    source_sha256: str | None = None
    sdk: str | None = None
    """Set in an upgrade, where each side runs on an SDK of its own."""


class Case(msgspec.Struct, kw_only=True):
    kind: Literal["bit accuracy", "upgrade", "closeness"]
    sides: list[CaseSide]
    """The baseline and the candidate, or for closeness the one binary."""
    input: str = ""
    inputs: list[str] = []
    """The label of the input that failed, and the names of its tensors, which are in the files 0, 1 and so on."""
    project: str = ""
    layer: str | None = None
    reference: str | None = None
    thresholds: Thresholds | None = None


def _onnx_source(context: Context, build: Build) -> ModelFile | None:
    if build.recipe:
        model = build.recipe.model
        paths = [path for path in model._paths if path.stem == build.shipped.graph.name or len(model._paths) == 1]
        return ModelFile(str(locate(paths[0], context.site.folders, "model")), model.dims) if paths else None
    if build.manifest and (source := build.manifest.source) and len(build.manifest.graphs) == 1:
        return ModelFile(os.path.abspath(build.files[0].parent / source.path), source.dims)
    return None


def side_of(context: Context, build: Build, sdk: Sdk | None = None) -> CaseSide:
    side = CaseSide(binary=facts_of(build), graph=build.binary.graph, sdk=str(sdk.root) if sdk else None)
    with suppress(UsageError):
        if (source := _onnx_source(context, build)) and source.path.lower().endswith(".onnx"):
            side.source_sha256, side.source = file_digest(Path(source.path)), source
    return side


def first_input(divergences: Sequence[Divergence], input_sets: Sequence[InputSet]) -> InputSet | None:
    """The one for which the earliest tensor differs. There is none if only types or shapes do."""
    label = next((divergence.input for divergence in divergences if divergence.input), None)
    return next((input_set for input_set in input_sets if input_set.label == label), None)


def save_case(context: Context, case: Case, input_set: InputSet | None) -> str | None:
    """Gives its place in the run's folder. The check's verdict stands even if it cannot be saved."""
    if input_set is None or not all(side.binary.files for side in case.sides):
        return None
    folder = context.folders.evidence / f"case-{secrets.token_hex(3)}"
    case.input, case.inputs, case.project = input_set.label, list(input_set.files), str(context.settings.folder)
    try:
        write_atomically(folder / _FILE, msgspec.json.encode(case))
        for number, file in enumerate(input_set.files.values()):
            shutil.copyfile(file, folder / str(number))
    except (QnnvalError, OSError, UnicodeEncodeError):
        return None
    return f"{folder.parent.name}/{folder.name}"


def read_case(folder: Path) -> Case:
    if not (folder / _FILE).exists():
        raise UsageError(
            f"{folder} is gone, with the input that failed. Give a record that is still in its run's folder."
        )
    try:
        return msgspec.json.decode(read_text(folder / _FILE), type=Case)
    except msgspec.DecodeError as error:
        raise UsageError(f"{folder / _FILE} is damaged: {error}.") from None
