"""What the command line does on the host alone: reading a binary, and building one into a file."""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from ..artifacts.containers import Contained, contexts_in, graphs_called, no_such_graph
from ..artifacts.declarations import Recipe
from ..artifacts.info import read_info
from ..artifacts.manifest import Manifest, ModelFile, manifest_path, read_manifest
from ..backends import backend_for
from ..backends.protocol import BuildSite
from ..compile.export import export
from ..compile.requests import model_parts
from ..config.device import DeviceConfig
from ..config.settings import Settings
from ..errors import UsageError
from ..host.digests import file_digest


def inspect_binary(settings: Settings, path: Path, graph: str | None) -> list[Contained]:
    """Read the contexts in a file, and leave out the graphs that were not asked for."""
    sdk, cache = settings.build_sdk(), settings.cache
    contexts = contexts_in(path, lambda file, shown: read_info(file, sdk, cache, shown), cache)
    wanted = graphs_called(contexts, graph)
    described = []
    for context in contexts:
        graphs = tuple(each for owner, each in wanted if owner is context)
        if graphs:
            info = msgspec.structs.replace(context.info, graphs=graphs)
            described.append(context._replace(info=info))
    if not described:
        raise no_such_graph(path, contexts, graph or "")
    return described


def own_manifest(path: Path) -> tuple[Manifest | None, str | None]:
    """Read the manifest beside a file. Returns the manifest and a warning, at most one of which is set.

    A manifest that describes other bytes than the file's gives only the warning.
    """
    manifest = read_manifest(path)
    if manifest is None or (path.is_file() and manifest.sha256 == file_digest(path)):
        return manifest, None
    described = f"{manifest_path(path).name} describes ({manifest.model} P={manifest.options.p})"
    return None, f"{path.name} is not the binary that {described}: it was changed or replaced after the build."


def build_to_file(
    settings: Settings, device: DeviceConfig, recipe: Recipe, output: Path, progress: Callable[[str], None]
) -> list[Path]:
    """Compile for a device without contacting it, and give the files that were written."""
    if output.suffix.lower() in (".onnx", ".dlc", ".so", ".tflite", ".encodings"):
        raise UsageError(f"{output} is named like a model, and will not be overwritten. Name the output OUT.bin.")
    backend = backend_for(recipe.model, BuildSite(settings, device, [Path.cwd()], progress))
    if not backend.compiles:
        backend.require_no_p(recipe)
        raise UsageError(f"{recipe.model.name} runs on {backend.title} as it is, so there is no binary to write.")
    binary = backend.build(recipe)
    part = model_parts(recipe.model, [Path.cwd()])[0]
    model, *encodings = (Path(os.path.relpath(file, output.parent)).as_posix() for file in part.files)
    return export(binary, output, ModelFile(model, recipe.model.dims, *encodings))
