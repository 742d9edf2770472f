"""Hooks for conftest.py files and other plugins. They are called under pytest and under `qnnval` alike."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from .config.device import DeviceConfig
    from .runners import Runner
    from .transports.protocol import Transport

hookspec = pluggy.HookspecMarker("pytest")


@hookspec(firstresult=True)
def pytest_qnn_transport(device: DeviceConfig) -> Transport | None:
    """Return a transport for this device, or None to leave it to the built-in ones."""


@hookspec(firstresult=True)
def pytest_qnn_runner(device: DeviceConfig, default: Runner | None) -> Runner | None:
    """Return a runner for this device, or None. `default` is the built-in one that it would get, if there is one."""


@hookspec
def pytest_qnn_device_setup(device: DeviceConfig) -> None:
    """Called before a process first connects to a device: the place to power it on."""


@hookspec
def pytest_qnn_device_teardown(device: DeviceConfig) -> None:
    """Called at the end of the run for each device that was set up."""


@hookspec(firstresult=True)
def pytest_qnn_device_recover(device: DeviceConfig, error: Exception) -> bool | None:
    """Called when retries have not brought a device back. Return True once it is worth trying again."""
