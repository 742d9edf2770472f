"""The CPU backend has no context binaries: it runs a DLC or a model library as it is."""

from dataclasses import replace
from pathlib import Path

import msgspec

from ..artifacts.builds import Build, Loader, Program, pick_graph
from ..artifacts.declarations import Binary, Recipe, only_file
from ..artifacts.op_packages import read_op_packages
from ..artifacts.tool_digests import sdk_digest
from ..config.sdk import Sdk
from ..errors import BuildError, UsageError
from ..host.cache import key_of
from ..host.child import ChildError
from ..host.digests import file_digest
from ..native.abi import CPU_BACKEND
from .builder import Builder
from .compiler import Compiled, Source, outline
from .requests import sources_of
from .source_map import annotate


def build_for_cpu(builder: Builder, recipe: Recipe) -> Binary:
    if recipe.p:
        raise UsageError(f"P={recipe.p} is a setting of the HTP compiler, and this device has the CPU backend.")
    only_file(recipe.model, "The CPU backend")
    (source,) = sources_of(recipe.model, builder.settings, builder.folders)
    binary = Binary(source.path, inputs=recipe.model.inputs, graph=recipe.graph)
    binary._recipe = recipe
    return binary


def load_for_cpu(builder: Builder, runtime: Sdk, binary: Binary, with_twins: bool) -> Build:
    if (recipe := binary._recipe) is None:
        raise UsageError(f"The CPU backend cannot run the context binary {binary.path}. Use qnn.build(model) on it.")
    (source,) = sources_of(recipe.model, builder.settings, builder.folders)
    if source.path.suffix == ".so":
        # Only the vendor's tools can open a model library, and its HTP build has the same interface.
        htp = Loader(builder.sdk, builder.settings.cache, builder.folders).load(builder.build(recipe), with_twins)
        outlines = [Compiled(program.info, {}) for program in (htp.shipped, *htp.twins)]
    else:
        outlines = [
            _outline(builder, runtime, source, expose)
            for expose in (False, *[True] * bool(with_twins and recipe.layers))
        ]
    packages, name = read_op_packages(recipe.model.op_packages, builder.folders), recipe.model.name
    programs = []
    for described in outlines:
        info = msgspec.structs.replace(described.info, backend=CPU_BACKEND, soc_model=None, arch=None)
        graph = pick_graph(source.path, [(None, source.path, info)], binary.graph)[2]
        programs.append(
            Program(source.path, file_digest(source.path), info, graph, f"{name} on the CPU backend", packages, name)
        )
    notes = outlines[0].graphs.get(programs[0].graph.name)
    twins = tuple(replace(program, exposes_all=True) for program in programs[1:])
    return Build(binary, programs[0], twins, None, annotate(notes, [source.conversion]) if notes else None)


def _outline(builder: Builder, runtime: Sdk, source: Source, expose: bool) -> Compiled:
    cache = builder.settings.cache

    def compose(folder: Path) -> Compiled:
        try:
            return outline(runtime, "libQnnCpu.so", (Source(source.path),), expose, builder.settings.build_timeout)
        except ChildError as error:
            raise BuildError(f"The CPU backend cannot take {source.name or source.path}: {error.with_log()}.") from None

    libraries = sdk_digest(runtime, ("libQnnCpu.so", "libQnnSystem.so"), cache)
    return cache.entry("outlines", key_of(file_digest(source.path), libraries, expose), Compiled, compose)[1]
