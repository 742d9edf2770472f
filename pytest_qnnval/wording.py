"""Small pieces of English that messages share."""

from collections.abc import Iterable


class Waiting(str):
    """A line of progress that is shown at once, such as what the run is waiting for."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists the first few."""
    import difflib

    by_folded = {choice.casefold(): choice for choice in choices}
    near = difflib.get_close_matches(word.casefold()[:200], by_folded, n=1)
    if near:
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

    fewest_digits, notation = int(style[1:-1]), style[-1]
    for digits in range(fewest_digits, 18):
        text = f"{number:.{digits}{notation}}"
        if sides(float(text)) == sides(number):
            return text
    return repr(number)


def counted(number: int, noun: str) -> str:
    """A number with its noun in the singular or plural, such as "1 layer" or "1,200 launches"."""
    if number == 1:
        return f"{number:,} {noun}"
    ending = "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{ending}"
