"""A fake of the vendor's converter, compiler, reference and devices. All above them is the real package.

A model is a real ONNX file whose doc string says what it computes. A context binary is a JSON file.
"""

import hashlib
import json
import secrets
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import onnx

from pytest_qnnval.artifacts.info import BinaryInfo, GraphInfo
from pytest_qnnval.artifacts.manifest import Estimate, GraphNotes, Op, SourceTensor, Traffic
from pytest_qnnval.artifacts.tensors import TensorSpec
from pytest_qnnval.checks.accuracy.onnx_source import OnnxReference
from pytest_qnnval.compile.compiler import Compiled
from pytest_qnnval.config.sdk import Runtime
from pytest_qnnval.errors import EmulatorLimit, InfrastructureError, LaunchError
from pytest_qnnval.host.child import ChildError
from pytest_qnnval.native.abi import HTP_BACKEND
from pytest_qnnval.runners import Launch
from pytest_qnnval.runners.executor import Outputs, pull_everything, pull_nothing
from pytest_qnnval.runners.handle import System
from tests.in_memory.device import MemoryDevice, MemoryExecutor

from .story import GRAPHS, HARDWARE, LARGE_P

SDK_VERSIONS = {"old": "2.1.0", "new": "2.2.0"}
LAYERS = ("a", "b", "y")
USUAL_US, SLOW_US = 1000.0, 9000.0
LATE = 80
"""What a loop adds to the input of its late step. No other input comes near it."""
_NOTES = GraphNotes(
    ops=(Op("a", "Add", ("x",), ("a",)), Op("b", "Mul", ("a",), ("b",)), Op("y", "Sub", ("b",), ("y",))),
    estimate=Estimate(1000, 900, 1100, 1000, 900, 1100, (Traffic(0, input_fill=1000),)),
    sources={name: SourceTensor((name,)) for name in LAYERS},
)


def build_id(sdk):
    return f"v{SDK_VERSIONS[sdk]}.1"


def write_sdk(folder, sdk):
    folder.mkdir(parents=True)
    (folder / "sdk.yaml").write_text(f"version: {SDK_VERSIONS[sdk]}\nbuild_id: 1\n")
    for library in ("libQnnHtp.so", "libQnnSystem.so"):
        (folder / library).write_text(sdk)


def model_bytes(model, retrainings):
    shape = ["frames" if model == "open" else 8]
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], model, [x], [y])
    described = json.dumps({"model": model, "retrainings": retrainings})
    return onnx.helper.make_model(graph, doc_string=described).SerializeToString()


def layers_of(model, x, gain=1.0, offset=0.0):
    a = x * 0 + 1 if model == "flat" else (x + 1) * gain
    b = a * 2 + offset
    return {"a": a, "b": b, "y": b - 3}


@dataclass(frozen=True)
class Context:
    """All that a context binary holds."""

    model: str
    retrainings: int
    frames: int | None
    p: int
    sdk: str
    is_twin: bool = False
    is_shared: bool = False

    @classmethod
    def read(cls, path):
        return msgspec.json.decode(Path(path).read_bytes(), type=cls)

    def encode(self):
        return msgspec.json.encode(self)

    def info(self):
        names = ("x", *LAYERS) if self.is_twin else ("x", "y")
        x, *outputs = (TensorSpec(name, "float32", (self.frames or 8,)) for name in names)
        sizes = {"spill_fill_bytes": 2_000_000 if self.p == LARGE_P else 0, "io_bytes": 64}
        sizes |= {"op_data_bytes": 1000, "weights_bytes": 1000}
        graphs = [GraphInfo(name, (x,), tuple(outputs), **sizes) for name in self.graph_names]
        if self.is_shared:
            graphs.insert(0, GraphInfo("of_another_model", (x,), tuple(outputs), **sizes))
        return BinaryInfo(HTP_BACKEND, tuple(graphs), build_id(self.sdk))

    @property
    def graph_names(self):
        return GRAPHS if self.model == "duo" else (self.model,)


def _convert(path, fitting, cache, timeout):
    described = json.loads(onnx.load(path).doc_string)
    described["frames"] = fitting.shapes.get("x", [None])[0]
    dlc = Path(cache.root, f"{described['model']}-{described['retrainings']}-{described['frames']}.dlc")
    dlc.parent.mkdir(parents=True, exist_ok=True)
    if not dlc.exists():
        dlc.write_text(json.dumps(described))
    return dlc, None


def _partition(path, fitting, cache, timeout):
    whole = SimpleNamespace(islands=[[("y", "Sub")]], on_cpu=[], loads=True, knows_soc=True, converter="fake")
    whole.refusals = list
    return path, whole


def _call_library(message, *_, **__):
    if message["action"] == "encodings":
        Path(message["file"]).write_bytes(model_bytes("aimet", int(Path(message["encodings"]).read_text())))
        return {"left_float": [], "clipped_weights": {}}
    if message["action"] == "inspect":
        try:
            return msgspec.to_builtins(Context.read(message["binary"]).info())
        except msgspec.DecodeError as error:
            raise ChildError(str(error)) from None
    assert message["action"] == "build", f"The fake vendor cannot {message['action']}."
    described = json.loads(Path(message["dlcs"][0][0]).read_text())
    sdk = Path(message["backend"]).read_text()
    context = Context(**described, p=message["options"]["p"], sdk=sdk, is_twin=bool(message["expose"]))
    Path(message["output"]).write_bytes(context.encode())
    return msgspec.to_builtins(Compiled(context.info(), dict.fromkeys(context.graph_names, _NOTES)))


def _reference(context, path, build, input_sets):
    model = json.loads(onnx.load(path).doc_string)["model"]
    tensors = [layers_of(model, np.fromfile(each.files["x"], np.float32)) for each in input_sets]

    def values(number, layer, is_shipped):
        return tensors[number][layer].astype(np.float64)

    origins = {name: name for name in LAYERS}
    request = {"model": str(path), "inputs": ["x"], "outputs": ["y"]}
    own = tensors[0].get
    return OnnxReference(path.name, origins, values, {"x", "y"}, request=request, own_tensor=own, encodings={})


class Lab:
    """The truth that the devices act on. One story is played at a time."""

    story = None
    run_number = None
    """None while files are made, as on a build host, where no fault shows."""
    is_unplugged = False

    @classmethod
    @contextmanager
    def unplugged(cls):
        cls.is_unplugged = cls.run_number is not None
        try:
            yield
        finally:
            cls.is_unplugged = False

    @classmethod
    def fault_of(cls, context, graph, x):
        if cls.run_number is None:
            return None
        places = [None, graph, "late"] if x.mean() > 0.75 * LATE else [None, graph]
        for binary in cls.story.binaries:
            is_it = (binary.model, binary.frames, binary.p) == (context.model, context.frames, context.p)
            if is_it and binary.faulty_place in places:
                return binary.fault_in(cls.run_number)
        return None


class Executor(MemoryExecutor):
    """Runs the file that it is given, whatever the package believes that to be."""

    def __init__(self, device, sdk, scratch):
        super().__init__(device, sdk, scratch)
        self.runtime_build = build_id(sdk.root.name if sdk else "new")
        self.runtime = Runtime(sdk, self.runtime_build)
        self._is_emulated = device.name != HARDWARE

    def _start(self, program, inputs):
        """The context, the inputs' values, and the fault that each of them meets."""
        if Lab.is_unplugged:
            raise InfrastructureError("The device is unplugged.")
        context = Context.read(program.path)
        assert program.graph.name in context.graph_names, "another model's graph was run"
        if context.is_shared and self._is_emulated:
            raise EmulatorLimit("The emulator cannot load shared weights.")
        arrays = [np.fromfile(each.files["x"], np.float32) for each in inputs]
        faults = [Lab.fault_of(context, program.graph.name, x) for x in arrays]
        if "crashing" in faults and not context.is_twin:
            raise LaunchError("The program was killed by SIGSEGV.")
        return context, arrays, faults

    def can_stay_loaded(self, program):
        return self.device.name == HARDWARE

    @contextmanager
    def loaded(self, program):
        yield lambda graph, input_set: self.outputs(graph, [input_set], pull_everything)

    def outputs(self, program, inputs, choose=pull_nothing):
        context, arrays, faults = self._start(program, inputs)
        gain = 1 + 0.002 * context.retrainings
        if Lab.story.sdks_differ and context.sdk == "new":
            gain += 0.0007
        offsets = [20 + context.p if fault == "wrong" else 0 for fault in faults]
        tensors = [layers_of(context.model, x, gain, offset) for x, offset in zip(arrays, offsets, strict=True)]
        names = [spec.name for spec in program.graph.outputs]
        found = Outputs()
        for each in tensors:
            found.hashes.append({name: hashlib.sha256(each[name]).hexdigest() for name in names})
        self._scratch.mkdir(parents=True, exist_ok=True)
        for number, name in choose(dict(enumerate(found.hashes))):
            found.files[number, name] = self._scratch / secrets.token_hex(8)
            tensors[number][name].tofile(found.files[number, name])
        return found

    def timings(self, program, inputs, count, profile="basic"):
        _, _, faults = self._start(program, inputs)
        micros = SLOW_US if "slow" in faults else USUAL_US
        return Launch(count, execute_us=[micros] * count, load_us=1)


class Device(MemoryDevice):
    def __init__(self, config, settings, site):
        super().__init__(config, settings, site)
        self.system = System(emulated=config.name != HARDWARE, os="none", build="1", identity=config.name)

    def executor(self, runner, sdk, scratch, logs):
        return Executor(self.config, sdk, scratch)


def install(monkeypatch):
    fakes = {
        "host.child.call": _call_library,
        "compile.requests.whole_dlc": _convert,
        "backends.htp_partition.convert": _partition,
        "checks.accuracy.onnx_source.from_onnx": _reference,
        "checks.accuracy.closeness.each_alone": lambda context, whole, *_: whole,
        "checks.accuracy.alone.converter_versions": tuple,
        "session.session.ShellDevice": Device,
        "records.recorder._git_commit": lambda folder: None,
    }
    for name, fake in fakes.items():
        monkeypatch.setattr(f"pytest_qnnval.{name}", fake)
