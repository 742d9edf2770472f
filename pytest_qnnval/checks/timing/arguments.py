"""The arguments of the timing checks, turned from what users give into plain values."""

from collections.abc import Collection, Mapping
from typing import Any

from ...artifacts.declarations import Binary
from ...config.p_points import check_p
from ...config.per_device import for_device
from ...errors import UsageError
from ...scalars import finite_number, plain
from ...wording import did_you_mean
from ..context import Context

TIMERS = ("execute", "accelerator")
_LONGEST_SOAK_S = 1e6


def _array_as_list(value: Any) -> Any:
    is_array = getattr(value, "ndim", 0) and hasattr(value, "tolist")
    return value.tolist() if is_array else value


def _for_this_device(context: Context, value: Any, what: str) -> Any:
    """An argument's value for the context's device, if it is given by device."""
    # Arrays become lists first, because a mapping's entries are compared with each other.
    if isinstance(value, Mapping):
        value = {key: _array_as_list(entry) for key, entry in value.items()}
    else:
        value = _array_as_list(value)
    return for_device(value, context.device, what)


def positive(context: Context, value: Any, what: str, or_zero: bool = False) -> float | None:
    """A positive number for this device, or None if there is none. `what` names the argument in errors."""
    value = _for_this_device(context, value, what)
    if value is None:
        return None
    refusal = UsageError(f"{what} must be a positive number, not {value!r}.")
    try:
        number = finite_number(value, what)
    except UsageError:
        raise refusal from None
    if number < 0 or (number == 0 and not or_zero):
        raise refusal
    return number


def read_soak(context: Context, value: Any) -> float:
    """The seconds for which to heat the device before timing. 0 means no soak."""
    seconds = positive(context, value, "soak_s", or_zero=True) or 0
    if seconds > _LONGEST_SOAK_S:
        raise UsageError(f"soak_s is in seconds, and at most {_LONGEST_SOAK_S:,.0f}, not {seconds:g}.")
    return seconds


def read_timer(value: Any) -> str:
    """The name of a timer, which must be one of `TIMERS`."""
    timer = plain(value)
    if not isinstance(timer, str) or timer not in TIMERS:
        raise UsageError(f"{timer!r} is not a timer. {did_you_mean(str(timer), TIMERS)}")
    return TIMERS[TIMERS.index(timer)]  # the record takes no subclass of str


def read_background(context: Context, value: Any) -> str | Binary | None:
    """The background load for this device: a shell command, a binary, or None."""
    command = _for_this_device(context, value, "background")
    if command is None or isinstance(command, Binary):
        return command
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise UsageError(f"background must be a shell command in one string, or a Binary, not {command!r}.")
    try:
        return command.encode().decode()  # the record takes no subclass of str
    except UnicodeEncodeError:
        raise UsageError(f"background is not valid Unicode: {command!r}.") from None


def read_several(context: Context, value: Any, what: str) -> Collection[Any] | None:
    """The values of an argument that takes one or several, for this device. None if it is not given."""
    written = _for_this_device(context, value, what)
    if written is None:
        return None
    is_several = isinstance(written, Collection) and not isinstance(written, str | bytes | bytearray | Mapping)
    return written if is_several else [written]


def read_points(context: Context, value: Any) -> list[int]:
    """The non-zero P points of a sweep, each once. By default they are all that are valid."""
    valid = context.settings.p_points
    listed = read_several(context, value, "p")
    if listed is None:
        listed = valid
    distinct = dict.fromkeys(check_p(plain(p), valid) for p in listed)
    return [p for p in distinct if p != 0]
