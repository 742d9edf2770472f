"""Building a `Model` into a cached binary, its twin and their manifest."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..artifacts.declarations import BuiltBinary, Model, Recipe
from ..artifacts.info import remember_info
from ..artifacts.manifest import HTP_CONFIG, GraphNotes, Manifest, Twin, manifest_path, twin_path
from ..artifacts.tensors import file_name
from ..config.sdk import Sdk, short_version
from ..config.settings import Settings
from ..config.socs import Soc
from ..errors import BuildError, InfrastructureError, UsageError
from ..host.cache import key_of
from ..host.child import ChildError, ChildTimeout
from ..host.digests import file_digest
from ..host.files import link_or_copy
from ..host.parallel import cores, in_parallel
from ..wording import Waiting, did_you_mean, some
from .compiler import GENERATOR, BuiltinCompiler, Compiled, Compiler, Request
from .conversion import converter_digest
from .generator import Generator
from .options import confirm_arch, confirm_options, confirm_sharing, reduced_options
from .requests import model_parts, request_for
from .source_notes import notes_with_source

_RUN_TIME = (
    "{keys} in {path}: run-time settings belong to the device, so no build or run takes them from this file. "
    "Set perf_profile and device_id in devices.toml."
)
_CONTEXT = "context.bin"


class _Entry(msgspec.Struct):
    """What the cache stores beside a compiled context."""

    sha256: str
    compiled: Compiled


class _CachedBinary(NamedTuple):
    """One compiled context in the cache: the binary to ship, or its twin."""

    file: Path
    sha256: str
    compiled: Compiled


@dataclass(frozen=True)
class _Job:
    """What the compilations of a binary and of its twin have in common."""

    model: Model
    request: Request
    compiler: Compiler
    identity: dict[str, object]
    """The manifest's fields that say what is built. They are also part of the cache key."""
    tools: tuple[str, str | None]
    """The hashes of the compiler and, if a model was converted, of the converter."""
    what: str
    """What messages call the build."""


def _graph_notes(request: Request, compiled: Compiled) -> dict[str, GraphNotes]:
    """The manifest's notes on each graph, traced back to its ONNX model if it has one."""
    graphs = {}
    for name, notes in compiled.graphs.items():
        conversion = request.conversion_of(compiled.aliases.get(name, name))
        graphs[name] = notes_with_source(notes, conversion)
    return graphs


def _matching_layers(patterns: Sequence[str], graphs: dict[str, GraphNotes]) -> tuple[str, ...]:
    """The names of the layers that patterns pick.

    A pattern goes by a layer's name, by that name as written in the ONNX model, or by its source node.
    """
    sources: dict[str, str] = {}
    for notes in graphs.values():
        for op in notes.ops:
            sources |= dict.fromkeys(op.outputs, op.source or op.name)
    if not sources:  # the ops are not known, as for a model library, so the patterns must be whole names
        return tuple(patterns)
    chosen: set[str] = set()
    for pattern in patterns:
        converted = re.sub(r"[^\w*?]", "_", pattern)
        matches = set()
        for name, source in sources.items():
            if fnmatchcase(name, pattern) or fnmatchcase(name, converted) or fnmatchcase(source, pattern):
                matches.add(name)
        if not matches:
            raise UsageError(f"The layer pattern {pattern!r} matches no layer. {did_you_mean(pattern, sources)}")
        chosen |= matches
    return tuple(sorted(chosen))


def _manifest(
    job: _Job, name: Path, shipped: _CachedBinary, twins: Sequence[_CachedBinary], graphs: dict[str, GraphNotes]
) -> Manifest:
    fields = {
        **job.identity,
        "qnnval_manifest": job.request.options.manifest_format,
        "sha256": shipped.sha256,
        "twins": [Twin(twin_path(name).name, twin.sha256) for twin in twins],
        "graphs": graphs,
    }
    if shipped.compiled.aliases:
        fields["aliases"] = shipped.compiled.aliases
    return msgspec.convert(fields, Manifest)


def _holds(path: Path, sha256: str) -> bool:
    return path.is_file() and file_digest(path) == sha256


@dataclass(frozen=True)
class Builder:
    """Compiles recipes into context binaries for one SoC with one SDK."""

    settings: Settings
    sdk: Sdk
    soc: Soc
    folders: Sequence[Path]
    progress: Callable[[str], None]

    def build(self, recipe: Recipe, workers: int | None = None) -> BuiltBinary:
        """Compile a recipe's binary and its twin, or take them from the cache.

        `workers` is how many compilations may run at once, by default one for each core.
        """
        job = self._job(recipe)
        exposures = [False]  # the shipped binary exposes no layer
        if recipe.layers is True:
            exposures.append(True)  # and a full twin all of them
        shipped, *twins = in_parallel(lambda expose: self._compile(job, expose), exposures, workers or cores())
        for line in reduced_options(job.request.options, shipped.compiled.info):
            self.progress(Waiting(f"{job.what}: {line}"))
        graphs = _graph_notes(job.request, shipped.compiled)
        if isinstance(recipe.layers, tuple):  # a partial twin has to wait, since its patterns need the binary's ops
            twins.append(self._compile(job, _matching_layers(recipe.layers, graphs)))
        name = Path(f"{file_name(job.model.name)}.bin")
        manifest = _manifest(job, name, shipped, twins, graphs)
        config = job.request.config.varied(job.request.options, self.soc, {graph: graph for graph in graphs})
        folder = self._assemble(manifest, config, name, [context.file for context in (shipped, *twins)])
        return BuiltBinary(folder / name, recipe, backend="htp", layers=[folder / twin.file for twin in manifest.twins])

    def model_sha256(self, model: Model, request: Request) -> str:
        """The hash of a model's files with their external data, `dims` and encodings, and of the names of several."""
        digests = [part.digest(model.dims, self.settings.cache) for part in model_parts(model, self.folders)]
        if len(digests) == 1:
            return digests[0]
        return key_of(digests, [source.name for source in request.sources])

    def _job(self, recipe: Recipe) -> _Job:
        """Check a recipe, convert its model, choose its compiler, and hash all that shapes the result."""
        model, cache = recipe.model, self.settings.cache
        request = request_for(recipe, self.soc, self.settings, self.folders)
        compiler = self._compiler(request)
        self._show_notices(model, request)
        conversions = [source.conversion for source in request.sources if source.conversion]
        identity: dict[str, object] = {
            "model": model.name,
            "model_sha256": self.model_sha256(model, request),
            "converter": conversions[0].converter if conversions else None,
            "compiler": compiler.name,
            "sdk_build": self.sdk.build_id(cache),
            "options": request.options,
            "extras_digest": extras_digest(request),
            "is_mcp": request.config.is_mcp,
        }
        tools = (compiler.digest(cache), converter_digest(cache) if conversions else None)
        point = f"at P={recipe.p}" if recipe.p else "without P"
        what = f"{model.name} for {self.soc.name} {point}"
        if recipe.variant:
            what += f" ({recipe.variant})"
        return _Job(model, request, compiler, identity=identity, tools=tools, what=what)

    def _show_notices(self, model: Model, request: Request) -> None:
        """Say which settings a build ignores, and which tensors stay in fp16. `Waiting` lines are never held back."""
        run_time_keys = request.config.run_time_keys()
        if run_time_keys:
            self.progress(Waiting(_RUN_TIME.format(keys=some(run_time_keys, 9), path=request.config.path)))
        for part in model_parts(model, self.folders):
            notice = part.float_notice(self.settings)
            if notice:
                self.progress(Waiting(notice))

    def _compiler(self, request: Request) -> Compiler:
        """The compiler that devices.toml names, or else the generator if the SDK has it and it can read the model."""
        chosen = self.settings.compiler
        has_generator = self.sdk.find_for_host(GENERATOR) is not None
        if chosen == "generator" and not has_generator:
            raise UsageError(
                f'{self.settings.path} has compiler = "generator", but the SDK at {self.sdk.root} has no {GENERATOR} '
                "for this host. Build with a full SDK, or remove that key."
            )
        why_no_dlc = request.why_no_dlc()
        if chosen == "generator" and why_no_dlc:
            raise UsageError(
                f'{self.settings.path} has compiler = "generator", but {GENERATOR} needs a DLC, and {why_no_dlc}. '
                "Remove that key, and the built-in compiler builds such models with the same SDK."
            )
        if has_generator and chosen != "builtin" and not why_no_dlc:
            return Generator(self.sdk, self.settings.cache)
        return BuiltinCompiler(self.sdk)

    def _compile(self, job: _Job, expose: bool | tuple[str, ...]) -> _CachedBinary:
        """The context that exposes these layers: from the cache, or else compiled now and confirmed."""
        cache = self.settings.cache
        request = replace(job.request, expose=expose)
        what = f"the twin of {job.what}" if expose else job.what

        def produce(folder: Path) -> _Entry:
            compiled = self._run_compiler(job.compiler, request, folder, what)
            if not self._is_unchanged(job):
                raise UsageError(f"The model or an op package changed while {what} was being compiled.")
            if not request.config.is_mcp:
                confirm_options(request.options, compiled.info, what)
                confirm_arch(request.soc, compiled.info)
                confirm_sharing(request.options, compiled.info, what)
            remember_info(folder / _CONTEXT, compiled.info, self.sdk, cache)
            return _Entry(file_digest(folder / _CONTEXT), compiled)

        def is_intact(folder: Path, entry: _Entry) -> bool:
            return _holds(folder / _CONTEXT, entry.sha256)

        key = key_of(job.identity, job.tools, expose, self.soc.arch)
        folder, entry = cache.entry("compiled", key, _Entry, produce, is_intact)
        return _CachedBinary(folder / _CONTEXT, entry.sha256, entry.compiled)

    def _run_compiler(self, compiler: Compiler, request: Request, folder: Path, what: str) -> Compiled:
        """Compile into a folder. A failure is laid on the user's files, the host or the build, by its step."""
        release = short_version(self.sdk.build_id(self.settings.cache))
        self.progress(f"compiling {what} with SDK {release}")
        try:
            return compiler.compile(request, folder / _CONTEXT)
        except ChildError as error:
            log = folder / "compiler.log"
            log.write_text(error.log, encoding="utf-8")
            if error.step == "dlcCreateFromFile":
                raise UsageError(f"{request.sources[0].path} is not a readable DLC: {error.with_log()}.") from None
            if error.step == "load":
                raise InfrastructureError(f"The SDK at {self.sdk.root} does not work here: {error}.") from None
            if error.step == "deviceCreate":
                raise UsageError(
                    f"SDK {release} does not know {self.soc.name}: {error}. Check the soc, or use a newer SDK."
                ) from None
            hint = " To allow more time, raise build_timeout." if isinstance(error, ChildTimeout) else ""
            raise BuildError(
                f"Compiling {what} with SDK {release} failed: {error.with_log()}.{hint} The log is {log}"
            ) from None

    def _is_unchanged(self, job: _Job) -> bool:
        """Whether the model and the op packages are still those that the cache key was made of."""
        now = (self.model_sha256(job.model, job.request), extras_digest(job.request))
        return now == (job.identity["model_sha256"], job.identity["extras_digest"])

    def _assemble(self, manifest: Manifest, config: object, name: Path, files: list[Path]) -> Path:
        """A folder in the cache with the binary, its twin, the manifest and the HTP config side by side."""
        texts = {
            manifest_path(name).name: manifest.encode(),
            HTP_CONFIG: msgspec.json.format(msgspec.json.encode(config)),
        }
        digests = {name.name: manifest.sha256, **{twin.file: twin.sha256 for twin in manifest.twins}}

        def produce(folder: Path) -> bool:
            for source, destination in zip(files, digests, strict=True):
                link_or_copy(source, folder / destination)
            for file, text in texts.items():
                (folder / file).write_bytes(text)
            return True

        def is_intact(folder: Path, _: bool) -> bool:
            is_whole = all(_holds(folder / file, sha256) for file, sha256 in digests.items())
            return is_whole and all((folder / file).read_bytes() == text for file, text in texts.items())

        folder, _ = self.settings.cache.entry("builds", key_of(manifest), bool, produce, is_intact)
        return folder


def extras_digest(request: Request) -> str | None:
    """A hash of the user's HTP config and op packages, or None if the build has neither.

    P is left out, so that it is the same for a baseline.
    """
    config = request.config
    if not (config.path or request.op_packages):
        return None
    content = config.varied(msgspec.structs.replace(request.options, p=0), request.soc, {})
    wrapper = {key: value for key, value in config.wrapper.items() if key != "backend_extensions"}
    packages = [package.argument(file_digest(package.library)) for package in request.op_packages]
    return key_of(content, wrapper, packages)
