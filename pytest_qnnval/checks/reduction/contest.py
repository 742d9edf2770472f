"""The two sides of a failed check, which can be run on the whole model or on a cut of it."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ...artifacts.declarations import Binary, BuiltBinary, Model, Recipe
from ...artifacts.inputs import InputSet
from ...artifacts.manifest import ModelFile, manifest_path
from ...artifacts.op_packages import OpPackage
from ...artifacts.programs import Program
from ...backends.protocol import Build
from ...compile.htp_config import HtpConfig, read_htp_config, wrapper_for
from ...compile.model_parts import ModelPart
from ...config.sdk import Sdk, release_of, short_version
from ...errors import QnnvalError, UsageError
from ...records import kept_builds
from ...records.kinds.upgrade import changes_in
from ...records.results import Comparison
from ..accuracy.closeness import check_close
from ..accuracy.comparison import Side, compare_builds
from ..context import Context
from .case import Case, CaseSide
from .extras import EXTENSIONS, Extras, config_beside, is_config_by_manifest
from .recorded import RecordedFiles, changed

CUT = "cut"
"""The name of a cut's model and graph."""


@dataclass(frozen=True)
class Party:
    """One side of a case, the baseline or the candidate, as it is found on this host now."""

    role: str
    build: Build
    runtime: Sdk | None
    """The SDK that it runs on, in an upgrade."""
    source: ModelFile | None
    sdk: Sdk | None
    """An SDK of the release that made the build, with which its cuts are built."""
    why_no_cut: str | None
    """Why no cut of it can be built, if so."""
    extras: Extras


@dataclass
class Showing:
    """A difference that was just seen."""

    builds: list[Build]
    layers: list[str]
    """Where it starts, in graph order."""
    lines: list[str] = field(default_factory=list)
    is_in_shipped: bool = False
    """Whether the first of the layers is an output, in which the binaries without exposed layers show it."""

    def program(self, build: Build) -> Program:
        """The binary of one side, or the twin of it, that gives the first of the layers."""
        if self.is_in_shipped:
            return build.shipped
        for twin in build.twins:
            if any(spec.name == self.layers[0] for spec in twin.graph.outputs):
                return twin
        return build.shipped


class Contest:
    """Runs the sides of a case against each other, or the one side against its reference."""

    def __init__(self, context: Context, case: Case, results: Path) -> None:
        self.context, self.case, self._results = context, case, results
        self.recorded = RecordedFiles(context.settings.cache)
        self.given_reference = self._given_reference()
        self.reference = self.given_reference.as_built(context.settings) if self.given_reference else None
        roles = ["candidate"] if len(case.sides) == 1 else ["baseline", "candidate"]
        self.parties = [self._party(role, side) for role, side in zip(roles, case.sides, strict=True)]

    def _in_project(self, written: str) -> Path:
        """A file where it was or, if the project has moved, at the same place in this one."""
        path = Path(written)
        if not path.exists() and path.is_relative_to(self.case.project):
            return self.context.settings.folder / path.relative_to(self.case.project)
        return path

    def _given_reference(self) -> ModelPart | None:
        """The reference of a closeness check, as the user gave it. Its files must be as the check had them."""
        case = self.case
        if not case.reference:
            return None
        model = self._in_project(case.reference)
        self.recorded.require_model(model, case.reference_sha256, case.reference_weights, "the reference")
        if not case.reference_encodings:
            return ModelPart(model)
        encodings = self._in_project(case.reference_encodings)
        self.recorded.require(encodings, case.reference_encodings_sha256, "the reference's encodings")
        return ModelPart(model, encodings)

    def _source(self, written: ModelFile) -> ModelFile:
        encodings = str(self._in_project(written.encodings)) if written.encodings else None
        return ModelFile(str(self._in_project(written.path)), written.dims, encodings)

    def _party(self, role: str, side: CaseSide) -> Party:
        """Load and verify one side. If it can be cut and has no twins, it is built again with them."""
        packages = self._op_packages(role, side)
        build = self._load(role, side, packages)
        extras = Extras(self._config(role, side, build), packages)
        runtime = Sdk.at(self._in_project(side.sdk)) if side.sdk else None
        source = self._source(side.source) if side.source else None
        sdk = self._sdk_of(build, runtime)
        why_no_cut = None
        if not (source and build.manifest and build.notes.sources):
            why_no_cut = "there is no ONNX source"
        elif not self.recorded.is_source(source, side, build.manifest, role):
            why_no_cut = "the ONNX source is gone or has changed"
        elif sdk is None:
            why_no_cut = f"this host has no SDK {short_version(build.shipped.info.sdk_build)} to build it with"
        party = Party(
            role=role, build=build, runtime=runtime, source=source, sdk=sdk, why_no_cut=why_no_cut, extras=extras
        )
        if why_no_cut:
            return party
        assert source
        if source.encodings:  # cuts are taken from the QDQ model that was built
            quantized = ModelPart(Path(source.path), Path(source.encodings)).as_built(self.context.settings)
            source = ModelFile(str(quantized), source.dims)
        if not build.twins:
            build = self.build(party, Path(source.path), layers=True, name=build.shipped.graph.name, dims=source.dims)
            if build.shipped.sha256 != side.binary.sha256:
                self.recorded.note(f"the {role} was built again to expose its layers, and has other bytes than it had")
        return replace(party, build=build, source=source)

    def _op_packages(self, role: str, side: CaseSide) -> tuple[OpPackage, ...]:
        packages = []
        for each in side.op_packages:
            package = OpPackage(self._in_project(each.library), each.provider, each.target)
            self.recorded.require(package.library, each.sha256, f"an op package of the {role}")
            packages.append(package)
        return tuple(packages)

    def _load(self, role: str, side: CaseSide, packages: tuple[OpPackage, ...]) -> Build:
        """Load the very binary, twins and manifest that the check had, and refuse any that has changed."""
        file, *twins = kept_builds.places(self._results, side.binary)
        binary = Binary(file, layers=twins, graph=side.graph)
        if packages:  # only a recipe brings op packages to a run
            model = Model(file, name=side.binary.model, op_packages=[each.argument(each.library) for each in packages])
            recipe = Recipe(model, p=side.binary.p or 0, o=side.binary.o, layers=True, graph=side.graph)
            binary = BuiltBinary(file, recipe, "htp", twins)
        if self.context.load(binary).shipped.sha256 != side.binary.sha256:
            raise UsageError(f"{file} is no longer the binary that failed. Run the check again.")
        manifest, what = manifest_path(file), f"the {role}'s manifest"
        if side.binary.model_sha256:
            self.recorded.require(manifest, side.manifest_sha256, what)
        try:
            build = self.context.load(binary, with_twins=True)
        except UsageError as error:
            raise UsageError(f"The twins of {file} are not as the run left them. {error}") from None
        model_sha256 = build.manifest.model_sha256 if build.manifest else None
        if model_sha256 != side.binary.model_sha256:
            raise changed(manifest, what)
        for path, twin, sha256 in zip(twins, build.twins, side.binary.twins, strict=False):
            if twin.sha256 != sha256:
                raise changed(path, f"a twin of the {role}")
        return build

    def _config(self, role: str, side: CaseSide, build: Build) -> HtpConfig:
        """The user's own HTP config for a build, as far as it is known. For a build without one, it is empty."""
        file, what = config_beside(build), f"the {role}'s HTP config"
        if side.config_sha256:
            self.recorded.require(file, side.config_sha256, what)
        if not (build.manifest and build.manifest.extras_digest):
            return HtpConfig()
        if not (side.config_sha256 or is_config_by_manifest(build)):
            self.recorded.note(f"it is unknown with which HTP config and op packages the {role} was built")
            if self.case.has_hashes or not file.is_file():
                return HtpConfig()
            self.recorded.note_unknown(what)
        config = read_htp_config(file)
        wrapper = {key: value for key, value in config.wrapper.items() if key != "backend_extensions"}
        return replace(config, wrapper=side.wrapper or wrapper)

    def _sdk_of(self, build: Build, runtime: Sdk | None) -> Sdk | None:
        """An SDK of the release that made a build: the side's runtime, the build SDK, or any that has a name."""
        settings = self.context.settings
        finders: list[Callable[[], Sdk | None]] = [lambda: runtime, settings.build_sdk]
        finders += [partial(settings.sdk, name) for name in settings.sdk_names]
        for find in finders:
            with suppress(QnnvalError):
                sdk = find()
                if sdk and release_of(sdk.build_id(settings.cache)) == release_of(build.shipped.info.sdk_build):
                    return sdk
        return None

    def build(self, party: Party, onnx: Path, layers: bool, name: str = CUT, dims: Any = None) -> Build:
        """Build another model with the SDK and all the options of one side."""
        assert party.build.manifest
        assert party.sdk
        options = party.build.manifest.options
        model = Model(
            onnx,
            name=name,
            vtcm_mb=options.vtcm_mb or party.build.shipped.graph.vtcm_mb,
            hvx_threads=options.hvx_threads,
            htp_config=self._write_config(party, name),
            op_packages=[package.argument(package.library) for package in party.extras.op_packages],
            dims=dims,
            encodings=False,
        )
        backend = self.context.backend(model).with_sdk(party.sdk)
        return backend.load(backend.build(Recipe(model, options.p, options.o, layers)), layers)

    def _write_config(self, party: Party, name: str) -> Path | None:
        """Write one side's own HTP config for a graph of this name, and return the path of its wrapper."""
        if not party.extras.config.path:
            return None
        config = party.extras.for_graph(party.build.shipped.graph.name, name)
        file = self.context.folders.scratch / f"{party.role}.json"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(config.content), encoding="utf-8")
        wrapper = file.with_suffix(".wrapper.json")
        wrapper.write_text(wrapper_for(EXTENSIONS, file.name, config.wrapper), encoding="utf-8")
        return wrapper

    def run(
        self, builds: list[Build], input_set: InputSet, reference: Path | None, layer: str | None
    ) -> Showing | None:
        """Run a build for each party on one input, and return the difference that shows, or None.

        For closeness there is one build and a `reference`, and only a difference at `layer` counts.
        """
        if reference:
            return self._against_reference(builds[0], input_set, reference, layer)
        old, new = (
            Side(self.context.executor(build, party.runtime), build)
            for build, party in zip(builds, self.parties, strict=True)
        )
        pairs = zip((old.build.shipped, *old.build.twins), (new.build.shipped, *new.build.twins), strict=False)
        if old.executor is new.executor and any(ours.identity == theirs.identity for ours, theirs in pairs):
            return None
        return _showing(builds, compare_builds(self.context, old, new, [input_set]).result)

    def _against_reference(
        self, build: Build, input_set: InputSet, reference: Path, layer: str | None
    ) -> Showing | None:
        assert self.case.thresholds
        limits = msgspec.structs.asdict(self.case.thresholds)
        result = check_close(self.context, build.binary, reference, input_set, limits, layers=True, exclude=())
        # Reversed, so that a twin's row wins over the shipped binary's for the same tensor.
        failing = {row.layer: row for row in reversed(result.layers) if row.within is False}
        if layer not in failing:
            return None
        # A check without twins could name only an output. This one has them, and finds where the error enters.
        has_new_twins = build is self.parties[0].build and not self.case.sides[0].binary.twins
        row = failing[layer]
        if has_new_twins and result.entry in failing:
            row = failing[result.entry]
        lines = [f"{result.how_far(row)}; asked for: {result.asked}"]
        return Showing([build], [row.layer], lines, is_in_shipped=row.pair == "outputs")


def _showing(builds: list[Build], comparison: Comparison) -> Showing | None:
    """The difference in values that a comparison found, if it found one."""
    differing = [divergence for divergence in changes_in(comparison) if not divergence.problem]
    if not differing:
        return None
    lead = next((each for each in differing if each.difference), differing[0])
    lines = []
    found = lead.difference
    if found:
        lines = [
            f"{found.count:,} of the {found.size:,} values of {lead.layer!r} differ, by at most {found.extent}",
            f"the first is element {list(found.element)}: the baseline gives {found.expected}, and the candidate "
            f"{found.observed}",
        ]
    origins = [each.layer for each in differing if each.origin] or [differing[0].layer]
    is_in_shipped = any(each.pair == "outputs" and each.layer == origins[0] for each in differing)
    return Showing(builds, origins, lines, is_in_shipped)
