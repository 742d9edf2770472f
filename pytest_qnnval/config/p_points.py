"""Reading P points as users give them."""

from collections.abc import Collection

from ..errors import UsageError
from ..scalars import is_integer

P_WITH_OWN_CLOCK = 19
"""The compiler turns this point's estimated cycles into time by another clock than every other point's."""


def check_p(p: object, valid: Collection[int]) -> int:
    """`p` as a plain int. It is refused unless it is 0 or one of the `valid` points."""
    if not is_integer(p):
        raise UsageError(
            f"P must be one whole number, not {p!r}. To try several, use the qnn_p_points marker or a sweep."
        )
    number = int(str(p))
    if number != 0 and number not in valid:
        raise UsageError(
            f"P={number} is not a valid P point, and the compiler may ignore it without a word. Valid: 0, "
            f"{', '.join(map(str, valid))}. If your SDK release has others, list them as p_points in devices.toml."
        )
    return number


def parse_p_list(text: str, valid: Collection[int]) -> list[int]:
    """The distinct P points in a text such as "2,6,13", in its order."""
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and len(word) < 10 for word in words):
        raise UsageError(f"P points are whole numbers with commas between them, such as 2,6,13, not {text!r}.")
    return list(dict.fromkeys(check_p(int(word), valid) for word in words))
