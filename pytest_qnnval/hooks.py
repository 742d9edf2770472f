"""Hooks for `conftest.py` files and other plugins. They are called under pytest and under `qnnval` alike.

`qnnval` loads the `conftest.py` beside `devices.toml`, and installed plugins that depend on `pytest-qnnval`.

Each hook is given a `device`, which has the keys of its table in `devices.toml` as attributes, its `name`, and a
third-party transport's own keys in `options`. An exception in a hook becomes an `InfrastructureError`, unless it
is one of the plugin's own.
"""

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
    """Provide the transport through which a device's commands run.

    Args:
        device: The device's configuration.

    Returns:
        An object with `open(command)` and `close()`, or `None` to leave the device to other plugins and the built-in
        transports. `open` gives a channel with `send(data)`, `close_input()`, `receive()`, `finish()` and `abort()`,
        and an `OSError` from these means that the link failed.

    Example:
        ::

            def pytest_qnn_transport(device):
                if device.transport == "serial":
                    return SerialTransport(device.options["tty"])
                return None
    """


@hookspec(firstresult=True)
def pytest_qnn_runner(device: DeviceConfig, default: Runner | None) -> Runner | None:
    """Provide the runner that loads and runs binaries on a device.

    Args:
        device: The device's configuration.
        default: The built-in runner that the device would get, or `None` if its `runner` key names another.

    Returns:
        An object with a `name` and `launch(job)`, which takes a `Job` and returns a `Launch`, both from
        `pytest_qnnval.runners`. `None` leaves the device to other plugins and to `default`.

    Example:
        ::

            def pytest_qnn_runner(device, default):
                if "traced" in device.tags:
                    return TracingRunner(default)
                return None
    """


@hookspec
def pytest_qnn_device_setup(device: DeviceConfig) -> None:
    """Prepare a device before a process first connects to it, for example by powering it on.

    The lease is not held yet, so another run may be using the device. Under xdist, each worker calls this.

    Args:
        device: The device's configuration.

    Example:
        ::

            def pytest_qnn_device_setup(device):
                subprocess.run(["power", "on", device.name], check=True)
    """


@hookspec
def pytest_qnn_device_teardown(device: DeviceConfig) -> None:
    """Clean up at the end of a process's run, for each device that the process has set up.

    Args:
        device: The device's configuration.

    Example:
        ::

            def pytest_qnn_device_teardown(device):
                subprocess.run(["power", "off", device.name], check=True)
    """


@hookspec(firstresult=True)
def pytest_qnn_device_recover(device: DeviceConfig, error: Exception) -> bool | None:
    """Bring back a device that retries have not reached, for example by cycling its power.

    Args:
        device: The device's configuration.
        error: The last failure of the link.

    Returns:
        `True` once the device is worth trying again, `False` to give it up, or `None` to leave it to other plugins.
        A device that stays away is an `InfrastructureError`.

    Example:
        ::

            def pytest_qnn_device_recover(device, error):
                subprocess.run(["power", "cycle", device.name], check=True, timeout=300)
                return True
    """
