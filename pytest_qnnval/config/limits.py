"""How large and how deep a configuration file may be. No real one comes near, and past these parsing can take hours."""

import re
from pathlib import Path
from typing import Any

from ..errors import UsageError

DEPTH = 20
KEY_CHARACTERS = 1_000
DIFFERENT_KEYS = 5_000
VALUES = 100_000
INTEGER_BITS = 64

# Each closing mark is optional, so that an unclosed string is passed over once and not from every quote in it.
_TOML_TEXT = re.compile(
    r'"""(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)'
    r"|'''.*?(?:'{3,5}|\Z)"
    r'|"(?:\\.|[^"\\\n])*"?'
    r"|'[^'\n]*'?"
    r"|#[^\n]*",
    re.DOTALL,
)


def over_the_limit(path: Path, what: str) -> UsageError:
    """The error for a file that is past a limit. `what` says which."""
    return UsageError(f"{path} is over the limits for a configuration file: {what}.")


def too_deep(path: Path) -> UsageError:
    """The error for a file that is nested too deeply."""
    return over_the_limit(path, f"it is nested too deeply, by more than {DEPTH} levels")


def check_dotted_keys(toml: str, path: Path) -> None:
    """Refuse TOML text with a dotted key of too many parts.

    Call it before parsing, whose time and memory grow with the square of a key's parts.
    """
    without_strings_and_comments = _TOML_TEXT.sub("", toml)
    pieces = re.split(r"[=,\n]", without_strings_and_comments)
    if any(piece.count(".") > DEPTH for piece in pieces):
        raise over_the_limit(path, f"a dotted key has more than {DEPTH} parts")


def check_parsed(content: Any, path: Path) -> None:
    """Refuse the parsed content of a file if it is past any of the limits."""
    keys: set[str] = set()
    level, count = [content], 0
    for _ in range(DEPTH + 1):
        below: list[Any] = []
        for value in level:
            if isinstance(value, dict):
                keys.update(value)
                below += value.values()
            elif isinstance(value, list):
                below += value
            elif isinstance(value, int) and value.bit_length() > INTEGER_BITS:
                raise over_the_limit(path, f"a number has more than {INTEGER_BITS} bits")
        level = below
        count += len(below)
    if level:
        raise too_deep(path)
    if count > VALUES or len(keys) > DIFFERENT_KEYS:
        raise over_the_limit(path, f"it has more than {VALUES:,} values or {DIFFERENT_KEYS:,} different keys")
    check_key(max(keys, key=len, default=""), path)


def check_key(key: str, path: Path) -> None:
    """Refuse a key that is too long."""
    if len(key) > KEY_CHARACTERS:
        raise over_the_limit(path, f"the key {key[:20]!r}... has more than {KEY_CHARACTERS:,} characters")
