"""From a `Model` to a cached binary, its twin and their manifest."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from ..artifacts.declarations import BuiltBinary, Model, Recipe
from ..artifacts.info import remember_info
from ..artifacts.manifest import HTP_CONFIG, Manifest, Op, Twin, manifest_path, twin_path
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


class _Entry(msgspec.Struct):
    sha256: str
    compiled: Compiled


def _matching_layers(patterns: Sequence[str], ops: Sequence[Op]) -> tuple[str, ...]:
    """A pattern goes by a layer's name, by that name as written in the ONNX model, or by its source node."""
    sources = {name: op.source or op.name for op in ops for name in op.outputs}
    if not sources:
        return tuple(patterns)
    chosen: set[str] = set()
    for pattern in patterns:
        converted = re.sub(r"[^\w*?]", "_", pattern)
        matches = {
            name
            for name, source in sources.items()
            if fnmatchcase(name, pattern) or fnmatchcase(name, converted) or fnmatchcase(source, pattern)
        }
        if not matches:
            raise UsageError(f"The layer pattern {pattern!r} matches no layer. {did_you_mean(pattern, sources)}")
        chosen |= matches
    return tuple(sorted(chosen))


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
        model, cache = recipe.model, self.settings.cache
        request = request_for(recipe, self.soc, self.settings, self.folders)
        compiler = self._compiler(request)
        if keys := request.config.run_time_keys():
            self.progress(Waiting(_RUN_TIME.format(keys=some(keys, 9), path=request.config.path)))  # never held back
        for part in model_parts(model, self.folders):
            if notice := part.float_notice(self.settings):
                self.progress(Waiting(notice))
        conversions = [source.conversion for source in request.sources]
        identity = {
            "model": model.name,
            "model_sha256": self.model_sha256(model, request),
            "converter": next((conversion.converter for conversion in conversions if conversion), None),
            "compiler": compiler.name,
            "sdk_build": self.sdk.build_id(cache),
            "options": request.options,
            "extras_digest": extras_digest(request),
            "is_mcp": request.config.is_mcp,
        }
        tools = (compiler.digest(cache), converter_digest(cache) if any(conversions) else None)
        what = f"{model.name} for {self.soc.name} " + (f"at P={recipe.p}" if recipe.p else "without P")
        what += f" ({recipe.variant})" * bool(recipe.variant)

        def is_unchanged() -> bool:
            now = (self.model_sha256(model, request), extras_digest(request))
            return now == (identity["model_sha256"], identity["extras_digest"])

        def compile_exposing(expose: bool | tuple[str, ...]) -> tuple[Path, _Entry]:
            label = f"the twin of {what}" if expose else what
            key = key_of(identity, tools, expose, self.soc.arch)
            return self._compile(compiler, replace(request, expose=expose), key, label, is_unchanged)

        files = in_parallel(compile_exposing, [False, True] if recipe.layers is True else [False], workers or cores())
        for line in reduced_options(request.options, files[0][1].compiled.info):
            self.progress(Waiting(f"{what}: {line}"))
        aliases = files[0][1].compiled.aliases
        graphs = {
            name: notes_with_source(notes, request.conversion_of(aliases.get(name, name)))
            for name, notes in files[0][1].compiled.graphs.items()
        }
        if isinstance(recipe.layers, tuple):
            ops = [op for notes in graphs.values() for op in notes.ops]
            files.append(compile_exposing(_matching_layers(recipe.layers, ops)))
        name = Path(f"{file_name(model.name)}.bin")
        twins = [Twin(twin_path(name).name, entry.sha256) for _, entry in files[1:]]
        fields: dict[str, object] = {**identity, "sha256": files[0][1].sha256, "twins": twins, "graphs": graphs}
        if aliases:
            fields["aliases"] = aliases
        fields["qnnval_manifest"] = request.options.manifest_format
        config = request.config.varied(request.options, self.soc, {graph: graph for graph in graphs})
        folder = self._assemble(msgspec.convert(fields, Manifest), config, name, [file for file, _ in files])
        return BuiltBinary(folder / name, recipe, "htp", [folder / twin.file for twin in twins])

    def model_sha256(self, model: Model, request: Request) -> str:
        digests = [part.digest(model.dims, self.settings.cache) for part in model_parts(model, self.folders)]
        return digests[0] if len(digests) == 1 else key_of(digests, [source.name for source in request.sources])

    def _compiler(self, request: Request) -> Compiler:
        """The one that devices.toml names, or else the generator if the SDK has it and it can read the model."""
        chosen, has_generator = self.settings.compiler, self.sdk.find_for_host(GENERATOR)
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
        is_generator = has_generator and chosen != "builtin" and not why_no_dlc
        return Generator(self.sdk, self.settings.cache) if is_generator else BuiltinCompiler(self.sdk)

    def _compile(
        self, compiler: Compiler, request: Request, key: str, what: str, is_unchanged: Callable[[], bool]
    ) -> tuple[Path, _Entry]:
        cache = self.settings.cache

        def produce(folder: Path) -> _Entry:
            release = short_version(self.sdk.build_id(cache))
            self.progress(f"compiling {what} with SDK {release}")
            try:
                compiled = compiler.compile(request, folder / "context.bin")
            except ChildError as error:
                (folder / "compiler.log").write_text(error.log, encoding="utf-8")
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
                    f"Compiling {what} with SDK {release} failed: {error.with_log()}.{hint} "
                    f"The log is {folder / 'compiler.log'}"
                ) from None
            if not is_unchanged():
                raise UsageError(f"The model or an op package changed while {what} was being compiled.")
            if not request.config.is_mcp:
                confirm_options(request.options, compiled.info, what)
                confirm_arch(request.soc, compiled.info)
                confirm_sharing(request.options, compiled.info, what)
            remember_info(folder / "context.bin", compiled.info, self.sdk, cache)
            return _Entry(file_digest(folder / "context.bin"), compiled)

        folder, entry = cache.entry("compiled", key, _Entry, produce, lambda f, e: _holds(f / "context.bin", e.sha256))
        return folder / "context.bin", entry

    def _assemble(self, manifest: Manifest, config: object, name: Path, files: list[Path]) -> Path:
        """The binary, its twin, the manifest and the HTP config side by side."""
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

        return self.settings.cache.entry("builds", key_of(manifest), bool, produce, is_intact)[0]


def extras_digest(request: Request) -> str | None:
    """What else shapes a build than its options. P is left out, so that it is the same for a baseline."""
    config = request.config
    if not (config.path or request.op_packages):
        return None
    content = config.varied(msgspec.structs.replace(request.options, p=0), request.soc, {})
    wrapper = {key: value for key, value in config.wrapper.items() if key != "backend_extensions"}
    return key_of(content, wrapper, [package.argument(file_digest(package.library)) for package in request.op_packages])
