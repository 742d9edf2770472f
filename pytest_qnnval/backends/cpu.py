"""The CPU backend, which has no context binaries: it runs a DLC or a model library as it is."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..artifacts.containers import Contained, other_graphs, pick_graph
from ..artifacts.declarations import BuiltBinary, Model, Recipe, only_file
from ..artifacts.manifest import GraphNotes
from ..artifacts.op_packages import read_op_packages
from ..artifacts.programs import Program
from ..artifacts.tool_digests import sdk_digest
from ..compile.compiler import Compiled, Source, outline
from ..compile.conversion import Conversion
from ..compile.requests import files_with_encodings, sources_of
from ..compile.source_notes import notes_with_source
from ..errors import BuildError, UsageError
from ..host.cache import key_of
from ..host.child import ChildError
from ..host.digests import file_digest
from ..host.handover import Made, Need
from ..native.abi import CPU_BACKEND
from ..runners import Launch
from .htp import HtpBackend
from .protocol import Backend, Build, BuildSite, Partition, Subject, as_binary

_LIBRARY = "libQnnCpu.so"
_HTP_ONLY = {"GRU": "computes wrongly", "MatMulNBits": "refuses"}
"""What the CPU backend of SDK 2.47 does with these nodes in the form that the converter gives them."""


class _Converted(NamedTuple):
    """What a build host hands over beside a converted model's file."""

    conversion: Conversion | None
    name: str | None


def _refuse_htp_only_nodes(source: Source) -> None:
    """Refuse a model with nodes that this backend gets wrong. A wrong reference would blame a good build."""
    if source.conversion is None:
        return
    for name, kind in source.conversion.recorded_for:
        if kind in _HTP_ONLY:
            raise UsageError(
                f"The CPU backend cannot run {source.name}: the converter writes {kind} ({name}) for the HTP, in a "
                f"form that this backend {_HTP_ONLY[kind]}. Run it on the HTP, with the ONNX file as its reference."
            )


class CpuBackend(Backend):
    """Runs models on QNN's CPU library. It compiles nothing, so it has no P points."""

    name = "cpu"
    title = "the CPU backend"
    libraries = (_LIBRARY, "libQnnModelDlc.so")

    @classmethod
    def claims(cls, subject: Subject, site: BuildSite) -> bool:
        return site.device.backend == cls.name

    def _source(self, model: Model) -> Source:
        """The file that this backend runs for a model, converted if that is ONNX."""
        if model.share_weights:
            raise UsageError(f"share_weights is a setting of the HTP compiler, and {model.name} runs on {self.title}.")
        only_file(model, "The CPU backend")
        site, chip = self.site, self.site.device.chip

        def convert() -> Made[_Converted]:
            try:
                (source,) = sources_of(model, chip.model, site.settings, site.folders)
            except UsageError:  # what this chip's HTP lacks, such as fp16, is no limit to its CPU
                (source,) = sources_of(model, None, site.settings, site.folders)
            return [source.path], _Converted(source.conversion, source.name)

        what = f"build of {model.name} for {self.title}"
        key = ("cpu", model.name, model.dims, chip.model)
        need = partial(site.need_from, files_with_encodings(model, site.folders), what, key)
        (path,), converted = site.provide(need, _Converted, convert)
        source = Source(path, converted.conversion, converted.name)
        _refuse_htp_only_nodes(source)
        return source

    def build(self, recipe: Recipe, workers: int | None = None) -> BuiltBinary:
        self.require_no_p(recipe)
        return BuiltBinary(self._source(recipe.model).path, recipe, self.name)

    def load(self, subject: Subject, with_twins: bool = False) -> Build:
        binary = as_binary(subject)
        if not (isinstance(binary, BuiltBinary) and binary.backend == self.name):
            raise UsageError(
                f"The CPU backend cannot run the context binary {binary.path}. Use qnn.build(model) on it."
            )
        source = self._source(binary.recipe.model)
        outlines = self._outlines(binary, source, with_twins)
        shipped, *twins = (self._program(binary, source, described) for described in outlines)
        graph = shipped.graph.name
        return Build(
            backend=self,
            binary=binary,
            shipped=shipped,
            twins=tuple(replace(twin, exposes_all=True) for twin in twins),
            recipe=binary.recipe,
            notes=notes_with_source(outlines[0].graphs.get(graph, GraphNotes()), source.conversion),
            other_graphs=other_graphs([Contained(None, source.path, shipped.info)], source.path, graph),
            files=(source.path,),
        )

    def _outlines(self, binary: BuiltBinary, source: Source, with_twins: bool) -> list[Compiled]:
        """The description of the model as it is, and then those of its twins."""
        if source.path.suffix == ".so":
            # Only the vendor's tools can open a model library, and its HTP build has the same interface.
            htp = HtpBackend(self.site)
            compiled = htp.load(htp.build(replace(binary.recipe, graph=binary.graph)), with_twins)
            return [Compiled(program.info, {}) for program in (compiled.shipped, *compiled.twins)]
        outlines = [self._outline(source, expose=False)]
        if with_twins and binary.recipe.layers:
            outlines.append(self._outline(source, expose=True))
        return outlines

    def _program(self, binary: BuiltBinary, source: Source, described: Compiled) -> Program:
        model = binary.recipe.model
        info = msgspec.structs.replace(described.info, backend=CPU_BACKEND, soc_model=None, arch=None)
        sha256 = file_digest(source.path)
        graph = pick_graph(source.path, [Contained(None, source.path, info)], binary.graph).graph
        return Program(
            path=source.path,
            sha256=sha256,
            info=info,
            graph=graph,
            label=f"{model.name} on {self.title}",
            library=_LIBRARY,
            is_context=False,
            op_packages=read_op_packages(model.op_packages, self.site.folders),
            model=model.name,
        )

    def _outline(self, source: Source, expose: bool) -> Compiled:
        """Describe a model's graphs, here or from the build host. With `expose`, every layer is an output."""
        need = Need(f"outline of {source.name or source.path.name}", ("outline", file_digest(source.path), expose))
        return self.site.provide_value(lambda: need, Compiled, lambda: self._compose(source, expose))

    def _compose(self, source: Source, expose: bool) -> Compiled:
        """Describe a model's graphs by composing them in the CPU library of the device's runtime. It is cached."""
        settings, written = self.site.settings, self.site.device.runtime
        runtime = settings.sdk(written, settings.folder) if written and written != "board" else self.site.sdk

        def compose(folder: Path) -> Compiled:
            try:
                return outline(runtime, _LIBRARY, (Source(source.path),), expose, settings.build_timeout)
            except ChildError as error:
                what = source.name or source.path
                raise BuildError(f"The CPU backend cannot take {what}: {error.with_log()}.") from None

        libraries = sdk_digest(runtime, (_LIBRARY, "libQnnSystem.so"), settings.cache)
        key = key_of(file_digest(source.path), libraries, expose)
        _, described = settings.cache.entry("outlines", key, Compiled, compose)
        return described

    def partition(self, model: Model, launch: Callable[[Build], Launch]) -> Partition:
        """What the chip's HTP would take of a model, since that is the question whichever backend a device runs."""
        return HtpBackend(self.site).partition(model, launch)
