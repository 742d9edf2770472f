"""Small pieces of English that messages share."""

from collections.abc import Iterable


class Waiting(str):
    """A line of progress that is shown at once, such as what the run is waiting for."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists the first few."""
    import difflib

    by_folded = {choice.casefold(): choice for choice in choices}
    if near := difflib.get_close_matches(word.casefold()[:200], by_folded, n=1):
        return f"Did you mean {by_folded[near[0]]!r}?"
    return f"Known: {some(by_folded.values(), 12) or 'none'}."


def some(names: Iterable[str], limit: int = 5) -> str:
    """The first few names, and how many were left out."""
    listed = list(names)
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def beside(number: float, style: str, *limits: float | None) -> str:
    """A number in a style such as ".1f", with more digits if rounding would carry it onto or over a limit."""

    def sides(value: float) -> list[tuple[bool, bool]]:
        return [(value < limit, value > limit) for limit in limits if limit is not None]

    texts = (f"{number:.{digits}{style[-1]}}" for digits in range(int(style[1:-1]), 18))
    return next((text for text in texts if sides(float(text)) == sides(number)), repr(number))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}{'es' if noun.endswith('ch') else 's'}"
