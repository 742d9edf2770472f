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


def _for_this_device(context: Context, value: Any, what: str) -> Any:
    """Arrays become lists first, because a mapping's entries are compared with each other."""

    def listed(entry: Any) -> Any:
        return entry.tolist() if getattr(entry, "ndim", 0) and hasattr(entry, "tolist") else entry

    written = {key: listed(entry) for key, entry in value.items()} if isinstance(value, Mapping) else listed(value)
    return for_device(written, context.device, what)


def positive(context: Context, value: Any, what: str, or_zero: bool = False) -> float | None:
    if (value := _for_this_device(context, value, what)) is None:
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
    seconds = positive(context, value, "soak_s", or_zero=True) or 0
    if seconds > _LONGEST_SOAK_S:
        raise UsageError(f"soak_s is in seconds, and at most {_LONGEST_SOAK_S:,.0f}, not {seconds:g}.")
    return seconds


def read_timer(value: Any) -> str:
    timer = plain(value)
    if not isinstance(timer, str) or timer not in TIMERS:
        raise UsageError(f"{timer!r} is not a timer. {did_you_mean(str(timer), TIMERS)}")
    return TIMERS[TIMERS.index(timer)]


def read_background(context: Context, value: Any) -> str | Binary | None:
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
    written = _for_this_device(context, value, what)
    is_several = isinstance(written, Collection) and not isinstance(written, str | bytes | bytearray | Mapping)
    return written if is_several or written is None else [written]


def read_points(context: Context, value: Any) -> list[int]:
    """The non-zero P points of a sweep."""
    valid, listed = context.settings.p_points, read_several(context, value, "p")
    return [p for p in dict.fromkeys(check_p(plain(p), valid) for p in (valid if listed is None else listed)) if p]
