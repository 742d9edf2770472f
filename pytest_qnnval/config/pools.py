"""What the members of a pool must share, since a test's verdict may not depend on which of them is free."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import UsageError
from .device import DeviceConfig

ALIKE_KEYS = (
    "soc",
    "transport",
    "os",
    "target",
    "backend",
    "use_qmx",
    "graph_use_qmx",
    "runtime",
    "runner",
    "latency",
    "perf_profile",
    "pd_session",
    "env",
    "extra_files",
    "timeout",
)


class UnlikePoolError(UsageError):
    """Two members of a pool differ in something that can change a verdict."""


def _traits(device: DeviceConfig, folder_of: Callable[[str], str]) -> dict[str, Any]:
    """The keys that can change a verdict, in a form where two spellings of one thing are equal."""
    traits = {key: getattr(device, key) for key in ALIKE_KEYS}
    traits |= {f"env.{name}": str(value) for name, value in traits.pop("env").items()}
    return traits | {
        "soc": (device.chip.model, device.chip.arch, device.chip.vtcm_mb),
        "transport": device.transport == "local",
        "runtime": folder_of(device.runtime) if device.runtime else device.runtime,
        "extra_files": [os.path.realpath(path) for path in device.extra_files],
    }


def _shown(device: DeviceConfig, key: str) -> str:
    """A device's name with its value of a key, for a message."""
    if key.startswith("env."):
        return repr(device.name)  # the value may be a secret
    value = getattr(device, key)
    if value in (None, (), {}):
        value = "not set"
    return f"{device.name!r} ({value})"


def require_alike(members: Sequence[DeviceConfig], folder_of: Callable[[str], str]) -> None:
    """Raise `UnlikePoolError` if members of a pool differ in anything that can change a verdict.

    `folder_of` gives the folder that an SDK's name or path stands for.
    """
    first, *others = members
    ours = _traits(first, folder_of)
    for other in others:
        theirs = _traits(other, folder_of)
        differing = [key for key in ours | theirs if ours.get(key) != theirs.get(key)]
        if differing:
            key = differing[0]
            raise UnlikePoolError(
                f"In pool {first.pool!r}, {key} differs between {_shown(first, key)} and {_shown(other, key)}, so a "
                "verdict would depend on which is free. A pool is of one SoC and one setup: make them alike, or "
                "give them a tag instead, which runs each test on both."
            )
