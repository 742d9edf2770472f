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
    device = target.config
    built_in: dict[str, Runner] = {"builtin": BuiltinRunner(settings.cache), "net-run": NetRunRunner()}
    name = device.runner or ("builtin" if target.facts.emulated else "net-run")
    runner: Runner | None = call_hook(hooks, "pytest_qnn_runner", device, default=built_in.get(name)) or built_in.get(
        name
    )
    if runner is None:
        raise UsageError(
            f"Device {device.name!r} has the runner {name!r}, which nothing provides. {did_you_mean(name, built_in)}"
        )
    return runner


def runtime_of(sdk: Sdk, settings: Settings) -> Runtime:
    return Runtime(sdk, sdk.build_id(settings.cache))


def choose_runtime(target: Target, settings: Settings) -> Runtime:
    written = target.config.runtime
    if written and written != "board":
        return runtime_of(settings.sdk(written, settings.folder), settings)
    if not written:
        try:
            return runtime_of(settings.build_sdk(), settings)
        except UsageError as error:
            raise UsageError(
                f"Device {target.config.name!r} names no runtime, so it needs the build SDK. {error}"
            ) from None
    script = f"{runner_exports(target.config, target.facts, [])}\nexec qnn-net-run --version 2>&1"
    version = re.search(r"QNN SDK (v\S+)", target.retrying(lambda: target.shell.run(script)).text)
    return Runtime(None, version[1] if version else None)
