"""Which runner and which runtime a device gets."""

import re
from typing import Any

from ..config.sdk import Runtime, Sdk
from ..config.settings import Settings
from ..errors import UsageError
from ..targets.connection import call_hook
from ..targets.deployment import runner_exports
from ..targets.target import Target
from ..wording import did_you_mean
from .builtin import BuiltinRunner
from .net_run import NetRunRunner
from .protocol import Runner


def choose_runner(target: Target, settings: Settings, hooks: Any) -> Runner:
    """The runner that a hook returns, or else the one that the device names, or else the usual one for its kind."""
    device = target.config
    built_in: dict[str, Runner] = {"builtin": BuiltinRunner(settings.cache), "net-run": NetRunRunner()}
    name = device.runner
    if not name:
        name = "builtin" if target.facts.emulated else "net-run"
    default = built_in.get(name)
    runner: Runner | None = call_hook(hooks, "pytest_qnn_runner", device, default=default) or default
    if runner is None:
        raise UsageError(
            f"Device {device.name!r} has the runner {name!r}, which nothing provides. {did_you_mean(name, built_in)}"
        )
    return runner


def runtime_of(sdk: Sdk, settings: Settings) -> Runtime:
    """The runtime that consists of an SDK's libraries."""
    return Runtime(sdk, sdk.build_id(settings.cache))


def choose_runtime(target: Target, settings: Settings) -> Runtime:
    """The runtime that the device's `runtime` key names: the board's own, an SDK, or by default the build SDK."""
    written = target.config.runtime
    if written == "board":
        return _installed_runtime(target)
    if written:
        return runtime_of(settings.sdk(written, settings.folder), settings)
    try:
        return runtime_of(settings.build_sdk(), settings)
    except UsageError as error:
        raise UsageError(
            f"Device {target.config.name!r} names no runtime, so it needs the build SDK. {error}"
        ) from None


def _installed_runtime(target: Target) -> Runtime:
    """The board's own runtime, with the release that its qnn-net-run states, if it states one."""
    script = f"{runner_exports(target.config, target.facts, [])}\nexec qnn-net-run --version 2>&1"
    reply = target.retrying(lambda: target.shell.run(script))
    version = re.search(r"QNN SDK (v\S+)", reply.text)
    return Runtime(None, version[1] if version else None)
