"""The two sides of a failed check, which can be run on the whole model or on a cut of it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from ...artifacts.declarations import Binary, Model, Recipe
from ...artifacts.inputs import InputSet
from ...artifacts.manifest import HTP_CONFIG, ModelFile
from ...backends.protocol import Build
from ...config.sdk import Sdk, release_of, short_version
from ...errors import QnnvalError, UsageError
from ...host.digests import file_digest
from ...records import kept_builds
from ...records.kinds.upgrade import changes_in
from ...records.results import Closeness, Comparison
from ..accuracy.closeness import check_close
from ..accuracy.comparison import Side, compare_builds
from ..context import Context
from .case import Case, CaseSide

CUT = "cut"
"""The name of a cut's model and graph."""


@dataclass(frozen=True)
class Party:
    """One side as it is found now."""

    role: str
    build: Build
    runtime: Sdk | None
    source: ModelFile | None
    sdk: Sdk | None
    """One of the release that made the build."""
    why_no_cut: str | None


@dataclass
class Showing:
    """A difference that was just seen."""

    builds: list[Build]
    layers: list[str]
    """Where it starts, in graph order."""
    lines: list[str] = field(default_factory=list)
    is_in_shipped: bool = False
    """Whether the binaries without exposed layers show it."""


class Contest:
    """Runs the sides of a case against each other, or the one side against its reference."""

    def __init__(self, context: Context, case: Case, results: Path) -> None:
        self.context, self.case, self._results = context, case, results
        self.reference = self._in_project(case.reference) if case.reference else None
        if self.reference and not self.reference.exists():
            raise UsageError(f"The reference {self.reference} is gone.")
        roles = ("baseline", "candidate")[-len(case.sides) :]
        self.parties = [self._party(role, side) for role, side in zip(roles, case.sides, strict=True)]

    def _in_project(self, written: str) -> Path:
        """A file where it was or, if the project has moved, at the same place in this one."""
        path = Path(written)
        is_moved = not path.exists() and path.is_relative_to(self.case.project)
        return self.context.settings.folder / path.relative_to(self.case.project) if is_moved else path

    def _party(self, role: str, side: CaseSide) -> Party:
        file, *twins = kept_builds.places(self._results, side.binary)
        build = self.context.load(Binary(file, layers=twins, graph=side.graph), with_twins=True)
        if build.shipped.sha256 != side.binary.sha256:
            raise UsageError(f"{file} is no longer the binary that failed. Run the check again.")
        runtime = Sdk.at(self._in_project(side.sdk)) if side.sdk else None
        source = side.source and ModelFile(str(self._in_project(side.source.path)), side.source.dims)
        sdk, why = self._sdk_of(build, runtime), None
        if not (source and build.manifest and build.notes.sources):
            why = "there is no ONNX source"
        elif not (Path(source.path).is_file() and file_digest(Path(source.path)) == side.source_sha256):
            why = "the ONNX source is gone or has changed"
        elif sdk is None:
            why = f"this host has no SDK {short_version(build.shipped.info.sdk_build)} to build it with"
        party = Party(role, build, runtime, source, sdk, why)
        if source and not (why or build.twins):
            build = self.build(party, Path(source.path), True, build.shipped.graph.name, source.dims)
        return Party(role, build, runtime, source, sdk, why)

    def _sdk_of(self, build: Build, runtime: Sdk | None) -> Sdk | None:
        settings = self.context.settings
        for name in (None, "", *settings.sdk_names):
            try:
                sdk = runtime if name is None else settings.sdk(name) if name else settings.build_sdk()
                if sdk and release_of(sdk.build_id(settings.cache)) == release_of(build.shipped.info.sdk_build):
                    return sdk
            except QnnvalError:
                continue
        return None

    def build(self, party: Party, onnx: Path, layers: bool, name: str = CUT, dims: Any = None) -> Build:
        """Another model, with the SDK and all the options of one side."""
        manifest, config = party.build.manifest, None
        assert manifest
        assert party.sdk
        original = party.build.binary.path.with_name(HTP_CONFIG)
        if manifest.extras_digest and original.exists():
            content = json.loads(original.read_bytes())
            own = (graph for graph in content["graphs"] if party.build.shipped.graph.name in graph["graph_names"])
            content["graphs"] = [{**graph, "graph_names": [name]} for graph in own]
            config = self.context.folders.scratch / f"{party.role}-{name == CUT}.json"
            config.parent.mkdir(parents=True, exist_ok=True)
            config.write_text(json.dumps(content), encoding="utf-8")
        options = manifest.options
        vtcm_mb = options.vtcm_mb or party.build.shipped.graph.vtcm_mb
        model = Model(onnx, name=name, vtcm_mb=vtcm_mb, hvx_threads=options.hvx_threads, htp_config=config, dims=dims)
        backend = self.context.backend(model).with_sdk(party.sdk)
        return backend.load(backend.build(Recipe(model, options.p, options.o, layers)), layers)

    def run(
        self, builds: list[Build], input_set: InputSet, reference: Path | None, layer: str | None
    ) -> Showing | None:
        """None if there is no difference. For closeness, only one at `layer` counts."""
        if reference:
            return self._against_reference(builds[0], input_set, reference, layer)
        old, new = (
            Side(self.context.executor(b, party.runtime), b) for b, party in zip(builds, self.parties, strict=True)
        )
        pairs = zip((old.build.shipped, *old.build.twins), (new.build.shipped, *new.build.twins), strict=False)
        if old.executor is new.executor and any(ours.identity == theirs.identity for ours, theirs in pairs):
            return None
        return _showing(builds, compare_builds(self.context, old, new, [input_set])[0])

    def _against_reference(
        self, build: Build, input_set: InputSet, reference: Path, layer: str | None
    ) -> Showing | None:
        assert self.case.thresholds
        limits = msgspec.structs.asdict(self.case.thresholds)
        result: Closeness = check_close(self.context, build.binary, reference, input_set, limits, True, ())
        failing = {row.layer: row for row in reversed(result.layers) if row.within is False}
        if layer not in failing:
            return None
        # A check without twins could name only an output. This one has them, and finds where the error enters.
        has_new_twins = build is self.parties[0].build and not self.case.sides[0].binary.twins
        row = failing.get(result.entry or layer, failing[layer]) if has_new_twins else failing[layer]
        return Showing([build], [row.layer], [f"{result.how_far(row)}; asked for: {result.asked}"])


def _showing(builds: list[Build], comparison: Comparison) -> Showing | None:
    changed = [divergence for divergence in changes_in(comparison) if not divergence.problem]
    if not changed:
        return None
    lead = next((each for each in changed if each.difference), changed[0])
    lines = []
    if found := lead.difference:
        lines = [
            f"{found.count:,} of the {found.size:,} values of {lead.layer!r} differ, by at most {found.extent}",
            f"the first is element {list(found.element)}: the baseline gives {found.expected}, and the candidate "
            f"{found.observed}",
        ]
    origins = [each.layer for each in changed if each.origin] or [changed[0].layer]
    return Showing(builds, origins, lines, any(each.pair == "outputs" for each in changed))
