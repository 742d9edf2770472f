"""Numbers as users give them, which are often NumPy's."""

from array import array
from typing import Any

from .errors import UsageError

_LARGEST = 1e300


def plain(value: Any) -> Any:
    """A NumPy scalar, or an array or tensor without axes, as the Python value that it holds. Others are unchanged."""
    if getattr(value, "ndim", None) != 0 or not hasattr(value, "item"):
        return value
    return _as_printed(value.item()) if str(getattr(value, "dtype", "")).endswith("float32") else value.item()


def _as_printed(float32: float) -> float:
    """The shortest decimal that gives this float32. Widened as it is, 90 of 100 would be less than 0.9."""
    decimals = (float(f"{float32:.{digits}g}") for digits in range(1, 10))
    return next((each for each in decimals if array("f", [each])[0] == float32), float32)


def finite_number(value: Any, what: str) -> float:
    number = plain(value)
    if isinstance(number, int | float) and not isinstance(number, bool) and abs(number) < _LARGEST:
        return float(number)
    raise UsageError(f"{what} must be a number, not {value!r}.")


def is_integer(value: object) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and not hasattr(value, "__len__")
