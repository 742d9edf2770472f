"""What a failed check leaves beside its record, so that it can be run again without its test."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from ...accuracy.closeness import Thresholds
from ...artifacts.inputs import InputSet
from ...artifacts.manifest import ModelFile, manifest_path
from ...artifacts.onnx_files import external_data, file_beside
from ...backends.protocol import Build
from ...compile.htp_config import read_htp_config
from ...compile.requests import model_parts
from ...config.sdk import Sdk
from ...errors import QnnvalError, UsageError
from ...host.cache import key_of
from ...host.digests import file_digest
from ...host.files import locate, read_text, write_atomically
from ...records.results import BinaryFacts, Divergence
from ..context import Context
from ..provenance import facts_of
from .extras import config_beside, is_config_by_manifest

_FILE = "case.json"


class CasePackage(msgspec.Struct, frozen=True):
    """An op package that a build was made and run with."""

    library: str
    provider: str
    target: str | None
    sha256: str


class CaseSide(msgspec.Struct, kw_only=True):
    """One of the builds that were compared. Its paths are absolute."""

    binary: BinaryFacts
    graph: str | None
    source: ModelFile | None = None
    source_sha256: str | None = None
    sdk: str | None = None
    """Set in an upgrade, where each side runs on an SDK of its own."""
    source_weights: dict[str, str] | None = None
    """The hashes of the source's external data, by the names that it has for those files."""
    manifest_sha256: str | None = None
    config_sha256: str | None = None
    """Set if the HTP config beside the binary is known to be its own."""
    wrapper: dict[str, Any] = {}
    """What the user's wrapper of that config holds besides its path."""
    op_packages: list[CasePackage] = []
    encodings_sha256: str | None = None


class Case(msgspec.Struct, kw_only=True):
    """A failed check as its case.json holds it: the builds, the input that failed, and hashes of all its files."""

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
    input_sha256: list[str] | None = None
    reference_sha256: str | None = None
    reference_weights: dict[str, str] | None = None
    reference_encodings: str | None = None
    reference_encodings_sha256: str | None = None

    @property
    def has_hashes(self) -> bool:
        """False for a case of an older release, which hashed only binaries, twins and the source's main file."""
        return self.input_sha256 is not None


def _folder_name(content: str) -> str:
    """The name of a case's folder, from its content.

    The record holds this name, and so vouches for the case's file and for every hash in it.
    """
    return f"case-{key_of(content)[:12]}"


def _weight_hashes(context: Context, model: Path) -> dict[str, str] | None:
    """The hashes of a model's external data, by name. None on a host that cannot read ONNX files."""
    try:
        names = external_data(model, context.settings.cache)
        return {name: file_digest(file_beside(model, name, "weights")) for name in names}
    except UsageError:
        return None


def _add_extras(context: Context, build: Build, side: CaseSide) -> None:
    """Record a build's op packages, manifest and HTP config in its side."""
    for package in build.shipped.op_packages:
        sha256 = file_digest(package.library)
        side.op_packages.append(CasePackage(str(package.library), package.provider, package.target, sha256))
    if build.manifest:
        side.manifest_sha256 = file_digest(manifest_path(build.files[0]))
    if build.recipe or is_config_by_manifest(build):
        side.config_sha256 = file_digest(config_beside(build))
    if build.recipe and build.recipe.model.htp_config:
        config = read_htp_config(locate(build.recipe.model.htp_config, context.site.folders, "HTP config"))
        side.wrapper = {key: value for key, value in config.wrapper.items() if key != "backend_extensions"}


def _onnx_source(context: Context, build: Build) -> ModelFile | None:
    """The model file that a build's graph was made from, by its recipe or its manifest, if that is known."""
    if build.recipe:
        model = build.recipe.model
        parts = model_parts(model, context.site.folders)
        for part in parts:
            if part.path.stem == build.graph_alias or len(parts) == 1:
                encodings = str(part.encodings) if part.encodings else None
                return ModelFile(str(part.path), model.dims, encodings)
        return None
    if build.manifest and build.manifest.source and len(build.manifest.graphs) == 1:
        source, folder = build.manifest.source, build.files[0].parent
        encodings = os.path.abspath(folder / source.encodings) if source.encodings else None
        return ModelFile(os.path.abspath(folder / source.path), source.dims, encodings)
    return None


def side_of(context: Context, build: Build, sdk: Sdk | None = None) -> CaseSide:
    """Describe a build for a case. `sdk` is the one that it ran on, in an upgrade."""
    side = CaseSide(binary=facts_of(build), graph=build.binary.graph, sdk=str(sdk.root) if sdk else None)
    with suppress(UsageError):
        source = _onnx_source(context, build)
        if source and source.path.lower().endswith(".onnx"):
            if source.encodings:
                side.encodings_sha256 = file_digest(Path(source.encodings))
            side.source_sha256 = file_digest(Path(source.path))
            side.source = source
            side.source_weights = _weight_hashes(context, Path(source.path))
    if build.files:
        with suppress(UsageError):  # the check's verdict stands, and reduce says what is unknown
            _add_extras(context, build, side)
    return side


def first_input(divergences: Sequence[Divergence], input_sets: Sequence[InputSet]) -> InputSet | None:
    """The input for which the earliest tensor differs. There is none if only types or shapes do."""
    label = next((divergence.input for divergence in divergences if divergence.input), None)
    return next((input_set for input_set in input_sets if input_set.label == label), None)


def save_case(context: Context, case: Case, input_set: InputSet | None) -> str | None:
    """Write a case and its input into the run's folder, and return its place there.

    None if it cannot be saved, which does not change the check's verdict.
    """
    if input_set is None or not all(side.binary.files for side in case.sides):
        return None
    case.input = input_set.label
    case.inputs = list(input_set.files)
    case.project = str(context.settings.folder)
    try:
        case.input_sha256 = [file_digest(file) for file in input_set.files.values()]
        if case.reference:
            case.reference_sha256 = file_digest(Path(case.reference))
            case.reference_weights = _weight_hashes(context, Path(case.reference))
        if case.reference_encodings:
            case.reference_encodings_sha256 = file_digest(Path(case.reference_encodings))
        content = msgspec.json.encode(case)
        folder = context.folders.evidence / _folder_name(content.decode())
        write_atomically(folder / _FILE, content)
        for number, file in enumerate(input_set.files.values()):
            shutil.copyfile(file, folder / str(number))
    except (QnnvalError, OSError, UnicodeEncodeError):
        return None
    return f"{folder.parent.name}/{folder.name}"


def read_case(folder: Path) -> Case:
    """Read the case in a folder, and refuse one that is gone, damaged or changed."""
    if not (folder / _FILE).exists():
        raise UsageError(
            f"{folder} is gone, with the input that failed. Give a record that is still in its run's folder."
        )
    content = read_text(folder / _FILE)
    try:
        case = msgspec.json.decode(content, type=Case)
    except msgspec.DecodeError as error:
        raise UsageError(f"{folder / _FILE} is damaged: {error}.") from None
    if case.has_hashes and folder.name != _folder_name(content):
        raise UsageError(f"{folder / _FILE} has changed since the run. Run the check again.")
    return case
