"""Builds that exist only as descriptions, and a runner that takes no time, so that only the plugin is timed."""

from pytest_qnnval import Binary
from pytest_qnnval.artifacts.info import BinaryInfo, GraphInfo
from pytest_qnnval.artifacts.programs import Program
from pytest_qnnval.artifacts.tensors import TensorSpec
from pytest_qnnval.backends.protocol import Build
from pytest_qnnval.host.digests import file_digest
from pytest_qnnval.runners import Launch
from pytest_qnnval.targets.files import list_files
from testbed.bench import hookimpl


def layer_names(count):
    return [f"block_{number}_Conv_output_0" for number in range(count)]


def build_of(context, path, layers, layer_bytes):
    outputs = tuple(TensorSpec(name, "uint8", (layer_bytes,), id=n) for n, name in enumerate(layer_names(layers)))
    graph = GraphInfo("graph", (TensorSpec("x", "float32", (64,)),), outputs)
    program = Program(path, file_digest(path), BinaryInfo(6, (graph,)), graph, path.name)
    return Build(context.backend(path), Binary(path), program)


class InstantRunner:
    """Deploys and starts a guarded process as any runner does. `results(job)` names the folder that it "wrote"."""

    name = "instant"

    def __init__(self, results):
        self._results = results

    @hookimpl
    def pytest_qnn_runner(self):
        return self

    def launch(self, job):
        target = job.target
        files = [job.program.path, *(path for sample in job.inputs for path in sample.files.values())]
        with target.store.holding([{"file": path} for path in files]):
            target.start(job.folder, "true").wait(60)
        outputs = [{} for _ in job.inputs]
        for file in list_files(target.shell, target.facts, self._results(job)):
            result, name = file.path.split("/")
            outputs[int(result.removeprefix("Result_"))][name.removesuffix("_native.raw")] = file
        return Launch(job.count, outputs)
