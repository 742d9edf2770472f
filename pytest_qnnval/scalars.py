"""Numbers as users give them, which are often NumPy's."""

from typing import Any

from .errors import UsageError

_LARGEST = 1e300


def plain(value: Any) -> Any:
    """A NumPy scalar, or an array or tensor without axes, as the Python value that it holds. Others are unchanged."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


def finite_number(value: Any, what: str) -> float:
    number = plain(value)
    if isinstance(number, int | float) and not isinstance(number, bool) and abs(number) < _LARGEST:
        return float(number)
    raise UsageError(f"{what} must be a number, not {value!r}.")


def is_integer(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and not hasattr(value, "__len__")
