"""Values that differ by device: a mapping by device name, tag or SoC."""

from collections.abc import Mapping
from typing import Any

from ..errors import UsageError
from ..scalars import plain
from ..wording import some
from .device import DeviceConfig, Member
from .socs import find_soc, soc_by_name


def for_device(value: Any, device: DeviceConfig, what: str) -> Any:
    """The value for a device: its entry if `value` is a mapping by device, and otherwise `value` itself.

    The entry must be the same for every member of the device's pool. `what` names the argument in errors.
    """
    if not isinstance(value, Mapping):
        return plain(value)
    own = _entry(value, Member(device.name, device.tags, device.soc), device.pool, what)
    for member in device.pool_members:
        theirs = _entry(value, member, device.pool, what)
        if _differ(own, theirs):
            raise UsageError(
                f"{what} is {own!r} for {device.name!r} and {theirs!r} for {member.name!r}, so a verdict would depend "
                f"on which member of pool {device.pool!r} is free. Give one entry for {device.pool!r}."
            )
    return own


def _differ(one: Any, other: Any) -> bool:
    """Whether two entries differ. NumPy's arrays are compared as lists, since their own comparison gives an array."""
    ours, theirs = (value.tolist() if hasattr(value, "tolist") else value for value in (one, other))
    return one is not other and bool(ours != theirs)


def _entry(value: Mapping[Any, Any], device: Member, pool: str | None, what: str) -> Any:
    """One device's entry in a mapping.

    The most specific entry wins: name, then tag or pool, then SoC name, then another name of that SoC.
    """
    chip = find_soc(device.soc)
    socs = {key: soc_by_name(str(key)) for key in value}
    by_name = [key for key in value if key == device.name]
    by_tag = [key for key in value if key in (*device.tags, pool)]
    by_soc_name = [key for key, soc in socs.items() if soc and soc.name == chip.name]
    by_model = [key for key, soc in socs.items() if (soc and chip.has_model(soc.model)) or str(key) == str(chip.model)]
    for keys in (by_name, by_tag, by_soc_name, by_model):
        if any(_differ(value[key], value[keys[0]]) for key in keys):
            raise UsageError(f"{what} has different entries for device {device.name!r}: {some(map(repr, keys))}.")
        if keys:
            return plain(value[keys[0]])
    labels = [chip.name, *device.tags]
    if pool:
        labels.append(f"pool {pool}")
    covered = some(map(repr, value), 9) or "nothing"
    raise UsageError(f"{what} has no entry for device {device.name!r} ({some(labels, 9)}). It covers only {covered}.")
