"""Turning TOML tables into typed values, with errors that say where."""

import os
import re
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..errors import UsageError
from ..host.files import read_text
from ..wording import did_you_mean
from .limits import check_dotted_keys, check_parsed, too_deep

T = TypeVar("T")
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file that is within the limits for a configuration file."""
    text = read_text(path)
    check_dotted_keys(text, path)
    try:
        table = tomllib.loads(text)
    except ValueError as error:
        hint = " Write Windows paths in single quotes." if re.search(r"Unescaped|hex value", str(error)) else ""
        raise UsageError(f"{path} is not valid TOML: {error}.{hint}") from None
    except RecursionError:
        raise too_deep(path) from None
    check_parsed(table, path)
    return table


def refuse_unknown_keys(keys: Iterable[str], known: Collection[str], where: str) -> None:
    """Raise a `UsageError`, with a suggestion, for the first of a table's keys that is not known."""
    for key in keys:
        if key not in known:
            raise UsageError(f"{where} has the unknown key {key!r}. {did_you_mean(str(key), known)}")


def convert(value: Any, kind: type[T], where: str) -> T:
    """Turn parsed data into a `kind`. Data that does not fit is a `UsageError` that begins with `where`."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{where}: {str(error).replace('`$.', '`')}.") from None


def expand(value: Any, where: str) -> Any:
    """Replace each ${NAME} with its environment variable. $${NAME} stands for the text itself."""

    def replace(match: re.Match[str]) -> str:
        escape, name = match.groups()
        if escape:
            return match[0].removeprefix("$")
        if not os.environ.get(name):
            raise UsageError(f"{where} needs the environment variable {name}, which is not set or is empty.")
        return os.environ[name]

    if isinstance(value, str):
        return _VARIABLE.sub(replace, value)
    if isinstance(value, list):
        return [expand(item, where) for item in value]
    if isinstance(value, dict):
        return {key: expand(item, where) for key, item in value.items()}
    return value
