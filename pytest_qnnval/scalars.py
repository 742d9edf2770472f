"""Numbers as users give them, which are often NumPy's."""

from array import array
from typing import Any

from .errors import UsageError

_LARGEST = 1e300


def plain(value: Any) -> Any:
    """A NumPy scalar, or an array or tensor without axes, as the Python value that it holds. Others are unchanged."""
    if getattr(value, "ndim", None) != 0 or not hasattr(value, "item"):
        return value
    if str(getattr(value, "dtype", "")).endswith("float32"):
        return _as_printed(value.item())
    return value.item()


def _as_printed(float32: float) -> float:
    """The shortest decimal that gives this float32. Widened as it is, 90 of 100 would be less than 0.9."""
    for digits in range(1, 10):
        decimal = float(f"{float32:.{digits}g}")
        if array("f", [decimal])[0] == float32:
            return decimal
    return float32


def finite_number(value: Any, what: str) -> float:
    """A user's number as a float. A bool, NaN or infinity is refused, in a message that calls it `what`."""
    number = plain(value)
    if isinstance(number, int | float) and not isinstance(number, bool) and abs(number) < _LARGEST:
        return float(number)
    raise UsageError(f"{what} must be a number, not {value!r}.")


def is_integer(value: object) -> bool:
    """Whether a value is one integer, Python's or NumPy's. A bool or an array is not."""
    return hasattr(value, "__index__") and not isinstance(value, bool) and not hasattr(value, "__len__")
