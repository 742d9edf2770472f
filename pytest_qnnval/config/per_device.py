"""Values that differ by device: a mapping by device name, tag or SoC."""

from collections.abc import Mapping
from typing import Any

from ..errors import UsageError, some
from .device import DeviceConfig
from .numbers import plain
from .socs import soc_by_name


def for_device(value: Any, device: DeviceConfig, what: str) -> Any:
    """The most specific entry wins: name, then tag or pool, then SoC name, then another name of that SoC."""
    if not isinstance(value, Mapping):
        return plain(value)
    chip = device.chip
    socs = {key: soc_by_name(str(key)) for key in value}
    for keys in (
        [key for key in value if key == device.name],
        [key for key in value if key in (*device.tags, device.pool)],
        [key for key, soc in socs.items() if soc and soc.name == chip.name],
        [key for key, soc in socs.items() if (soc and chip.has_model(soc.model)) or str(key) == str(chip.model)],
    ):
        if any(value[key] != value[keys[0]] for key in keys):
            raise UsageError(f"{what} has different entries for device {device.name!r}: {some(map(repr, keys))}.")
        if keys:
            return plain(value[keys[0]])
    raise UsageError(
        f"{what} has no entry for device {device.name!r} ({some([chip.name, *device.tags], 9)}). "
        f"It covers only {some(map(repr, value), 9) or 'nothing'}."
    )
