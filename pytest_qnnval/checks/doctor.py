"""Is a device fit to validate on? Each step says what it found, and each problem how to fix it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from ..artifacts.declarations import Model, Recipe
from ..backends.protocol import Build
from ..config.sdk import INSTALL_HINT, Sdk, short_version
from ..config.socs import socs_named_in
from ..errors import InfrastructureError, QnnvalError, UsageError, Verdict
from ..runners.ai_hub.device import HubDevice
from ..runners.handle import DeviceHandle
from ..runners.net_run import TOOL
from ..runners.shell_device import ShellDevice
from ..targets.deployment import extra_bundle, sdk_bundles
from ..targets.room import free_bytes, stored_bytes
from ..targets.target import Target
from ..wording import some
from .context import Context
from .outputs import run_to_arrays

_LOW_SPACE = 200e6
_WITHOUT = {"setsid": "a runner's grandchildren may outlive it", "stat": "stored files are hashed again for each test"}


@dataclass(frozen=True)
class Step:
    """One thing that was checked, and what was found."""

    name: str
    verdict: Verdict
    text: str


def _write_tiny_model(path: Path) -> Path:
    """Write the model y = x + x, quantized so that every HTP takes it, with a scale at which sums are exact."""
    from onnx import TensorProto, helper, save

    def quantized(name: str, result: str) -> list[object]:
        return [
            helper.make_node("QuantizeLinear", [name, "scale", "zero"], [f"{name}_q"]),
            helper.make_node("DequantizeLinear", [f"{name}_q", "scale", "zero"], [result]),
        ]

    nodes = [*quantized("x", "a"), helper.make_node("Add", ["a", "a"], ["sum"]), *quantized("sum", "y")]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4]) for name in "xy")
    constants = [
        helper.make_tensor("scale", TensorProto.FLOAT, [], [1]),
        helper.make_tensor("zero", TensorProto.UINT8, [], [0]),
    ]
    graph = helper.make_graph(nodes, "tiny", [x], [y], constants)  # type: ignore[arg-type]
    path.parent.mkdir(parents=True, exist_ok=True)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return path


def _system(target: Target) -> str:
    facts = target.facts
    emulated = ", emulated" if facts.emulated else ""
    return f"{facts.os} {facts.build or facts.release} on {facts.machine}{emulated}"


def _soc(target: Target) -> str:
    chip, facts = target.config.chip, target.facts
    is_confirmed = not facts.emulated and socs_named_in(facts.reported_soc)
    confirmation = "as the device reports" if is_confirmed else "which the device does not confirm"
    return f"{chip.name}, v{chip.arch}, {confirmation}"


def _tools(target: Target) -> str:
    facts = target.facts
    notes = [f"no {tool}, so {effect}" for tool, effect in _WITHOUT.items() if tool not in facts.tools]
    hashing = f"hashes with {facts.hashers[0].command}" if facts.hashers else "no hash tool, so every result is pulled"
    return "; ".join([hashing, *notes])


def _work_folder(target: Target) -> str:
    """The work folder's path, once a program has been run from it."""
    folders = [target.new_folder()]
    with target.cleaning(folders):
        script = "chmod 755 program && exec ./program"
        ended = target.retrying(
            lambda: target.start(folders[0], script, {"program": "exit 0"}).wait(target.shell.timeout)
        )
    if ended.status:
        raise InfrastructureError(f"Programs cannot be run from {target.facts.root}. Set a workdir that is not noexec.")
    return target.facts.root


def _free_space(target: Target) -> str:
    free = target.retrying(lambda: free_bytes(target.shell, target.facts.root))
    stored = target.retrying(lambda: stored_bytes(target.shell, target.facts.root))
    if free is not None and free + stored < _LOW_SPACE:
        raise InfrastructureError(f"Only {free / 1e6:,.0f} MB is free. Free some space, or set another workdir.")
    return "df does not say" if free is None else f"{free / 1e6:,.0f} MB"


def _tiny_build(context: Context) -> Build:
    model = Model(_write_tiny_model(context.folders.scratch / "tiny.onnx"))
    backend = context.backend(model)
    runtime = context.executor_of(backend, None).runtime.sdk
    # A runtime that is older than the build SDK is fit for older binaries, so it gets one of its own release.
    if backend.compiles and runtime and runtime.find_for_host("libQnnHtp.so"):
        backend = backend.with_sdk(runtime)
    return backend.load(backend.build(Recipe(model, p=0, o=None, layers=False)))


def _sdk_files(context: Context, target: Target) -> str:
    """The runner, the runtime, and the files of it that the device needs. It raises if one is missing."""
    backend = context.backend(Model("any.onnx"))
    executor = context.executor_of(backend, None)
    names = list(backend.libraries[:1])
    if executor.runner_name == "net-run":
        names += [TOOL, *backend.libraries[1:]]
    sdk = executor.runtime.sdk
    if sdk:
        bundles = [*sdk_bundles(sdk, target.config, target.facts, names), extra_bundle(target.config)]
        qnn_files = [name for name in chain(*bundles) if name.startswith(("libQnn", "qnn"))]
        found = some(qnn_files, 9)
    elif TOOL in names and TOOL not in target.facts.tools:
        raise UsageError(f"The board has no {TOOL} on its PATH. Add its folder to PATH in the device's env.")
    else:
        found = "the board's own"
    return f"runner {executor.runner_name}, runtime {short_version(executor.runtime.build_id)}: {found}"


def _inference(context: Context) -> str:
    _, (outputs,) = run_to_arrays(context, _tiny_build(context).binary, np.array([[1.0, 2, 30, 100]]))
    if outputs["y"].tolist() != [[2, 4, 60, 200]]:
        raise InfrastructureError(f"Doubling [1, 2, 30, 100] gave {outputs['y'].tolist()}. Do not trust this device.")
    return "a tiny model was compiled, ran, and gave the right answer"


def examine(context: Context, handle: DeviceHandle) -> Iterator[Step]:
    """Examine a device that is held, step by step. The steps that look into a target are for devices with a shell."""
    steps: dict[str, Callable[[], str]] = {}
    if isinstance(handle, HubDevice):
        yield Step("connection", Verdict.PASS, f"AI Hub at {handle.service.url} accepted the token")
        yield Step("hosted device", Verdict.PASS, f"{handle.board.name}, {handle.system.os} {handle.system.build}")
        steps["runtime"] = lambda: handle.release_for(None).build_id
    else:
        yield Step("connection", Verdict.PASS, f"{context.device.transport}, and the lease was taken")
    if isinstance(handle, ShellDevice):
        looks = {
            "system": _system,
            "SoC": _soc,
            "tools": _tools,
            "work folder": _work_folder,
            "free space": _free_space,
        }
        steps = {name: partial(look, handle.target) for name, look in looks.items()}
        steps["SDK and DSP files"] = partial(_sdk_files, context, handle.target)
    has_converter = Sdk.of_wheel() is not None
    if has_converter:
        steps["inference"] = partial(_inference, context)
    for name, step in steps.items():
        try:
            yield Step(name, Verdict.PASS, step())
        except QnnvalError as error:
            yield Step(name, error.verdict, str(error))
    if not has_converter:
        yield Step("inference", Verdict.NOT_JUDGED, f"There is nothing to convert a tiny model with. {INSTALL_HINT}.")
