"""TFLite models through the QNN delegate, which compiles them on the device each time that they are loaded."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..artifacts.declarations import Binary, BuiltBinary, Model, Recipe, as_model, only_file
from ..artifacts.info import GraphInfo
from ..artifacts.litert_files import is_compiled_tflite
from ..artifacts.tflite_files import read_tflite, tflite_program
from ..host.digests import file_digest
from ..host.files import locate
from ..host.handover import Need
from ..runners import Launch
from ..runners.benchmark_log import parse_benchmark_log
from ..runners.delegate import WARM_UP_RUNS, DelegateRunner
from ..runners.delegate_options import delegate_options
from .protocol import Backend, Build, BuildSite, LaunchSummary, Partition, Subject


class DelegateBackend(Backend):
    """Runs a .tflite file as it is, with a runner of its own that gives a summary and no samples."""

    name = "delegate"
    title = "the TFLite delegate"
    runner = DelegateRunner()
    gives_samples = False

    @classmethod
    def claims(cls, subject: Subject, site: BuildSite) -> bool:
        if isinstance(subject, Binary):
            return isinstance(subject, BuiltBinary) and subject.backend == cls.name
        path = subject.path if isinstance(subject, Model) else subject
        if not (isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".tflite"):
            return False
        if isinstance(subject, Model):
            return True
        return not is_compiled_tflite(locate(path, site.folders, "model"))

    def _file(self, model: Model) -> Path:
        return locate(only_file(model, "The delegate"), self.site.folders, "model")

    def build(self, recipe: Recipe, workers: int | None = None) -> BuiltBinary:
        self.require_no_p(recipe)
        return BuiltBinary(self._file(recipe.model), recipe, self.name)

    def load(self, subject: Subject, with_twins: bool = False) -> Build:
        recipe = subject.recipe if isinstance(subject, BuiltBinary) else None
        model = recipe.model if recipe else as_model(subject)  # type: ignore[arg-type]
        options = tuple(delegate_options(model.delegate_options).items())
        path = self._file(model)
        need = Need(f"description of {path.name}", ("tflite", model.name), file_digest(path))
        graph = self.site.provide_value(lambda: need, GraphInfo, lambda: read_tflite(path, model.name))
        program = replace(tflite_program(path, graph), options=options)
        binary = subject if isinstance(subject, Binary) else Binary(program.path, inputs=model.inputs)
        return Build(self, binary, program, recipe=recipe, files=(program.path,))

    def partition(self, model: Model, launch: Callable[[Build], Launch]) -> Partition:
        log = parse_benchmark_log(launch(self.load(model)).log)
        return Partition(islands=log.islands or 0, delegated=log.delegated or 0, nodes=log.nodes or 0)

    def summarise(self, launch: Launch) -> LaunchSummary:
        log = parse_benchmark_log(launch.log)
        return LaunchSummary(log.median_us, log.first_us, log.load_us, dropped=WARM_UP_RUNS)
