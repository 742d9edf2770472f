"""A device without a shell, which runs toy programs in this process."""

import hashlib
import secrets
from contextlib import nullcontext

import numpy as np

from pytest_qnnval.config.sdk import Runtime
from pytest_qnnval.runners import Launch
from pytest_qnnval.runners.executor import Outputs, pull_nothing
from pytest_qnnval.runners.handle import System


class MemoryExecutor:
    runner_name = "memory"
    parallel_runs = 1
    interruptions = 0
    queue = None

    def __init__(self, device, sdk, scratch):
        self.device, self.warnings, self._scratch = device, [], scratch
        self.runtime_build = f"v{sdk.root.name if sdk else '2.2.0'}"
        self.runtime = Runtime(sdk, self.runtime_build)
        self._noise = np.random.default_rng(0)

    def environment(self):
        return f"{self.device.name} {self.runtime_build}"

    def check(self, program):
        pass

    def _compute(self, program, input_set):
        tensors = program.compute(np.fromfile(input_set.files["x"], np.float32), self.runtime_build, self.device.name)
        return {spec.name: np.float32(tensors[spec.name]).tobytes() for spec in program.graph.outputs}

    def outputs(self, program, inputs, choose=pull_nothing):
        data = [self._compute(program, input_set) for input_set in inputs]
        found = Outputs(hashes=[{name: hashlib.sha256(raw).hexdigest() for name, raw in each.items()} for each in data])
        self._scratch.mkdir(parents=True, exist_ok=True)
        for number, name in choose(dict(enumerate(found.hashes))):
            found.files[number, name] = self._scratch / secrets.token_hex(8)
            found.files[number, name].write_bytes(data[number][name])
        return found

    def timings(self, program, inputs, count, profile="basic"):
        self._compute(program, inputs[0])
        return Launch(count, execute_us=(program.micros * self._noise.lognormal(0, 0.01, count)).tolist(), load_us=1)

    def launch(self, program, inputs, count, seconds=0):
        return self.timings(program, inputs, count)

    def sensors(self):
        return {}, None

    def under_load(self, command):
        return nullcontext()

    def require_intact_files(self):
        pass


class MemoryDevice:
    system = System(emulated=False, os="none", build="1", identity="memory")

    def __init__(self, config, settings, site):
        self.config, self.events = config, []

    def try_hold(self, purpose):
        return None

    def executor(self, runner, sdk, scratch, logs):
        return MemoryExecutor(self.config, sdk, scratch)

    def set_aside(self):
        return nullcontext()

    def require_configured_soc(self):
        pass

    release = close = require_configured_soc
