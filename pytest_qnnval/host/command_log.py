"""The debug log of every command, on a device or on this host: its text, its status and its duration."""

import itertools
import logging
import re
import time
from collections.abc import Iterable
from typing import NamedTuple

logger = logging.getLogger("pytest_qnnval")
_LONGEST_TEXT = 8000
_NO_MATCH = "(?!)"
_numbers = itertools.count(1)


class Begun(NamedTuple):
    """A command whose start has been logged."""

    number: int
    started_at: float


class CommandLog:
    """The log of the commands that run in one place. It never shows any of `secrets`."""

    def __init__(self, place: str, secrets: Iterable[str] = ()) -> None:
        self._place = place
        # Each level of shell quoting rewrites an apostrophe as more apostrophes and backslashes.
        longest_first = sorted(secrets, key=len, reverse=True)
        spellings = [re.escape(secret).replace("'", r"['\\]+") for secret in longest_first if secret]
        self._secret = re.compile("|".join(spellings) or _NO_MATCH)

    def begin(self, command: str) -> Begun:
        """Log a command as it starts, so that one which hangs shows too. Give what this returns to `end`."""
        number = next(_numbers)
        self._write(number, "$ ", command)
        return Begun(number, time.monotonic())

    def end(self, begun: Begun, outcome: str) -> None:
        """Log how a command ended, and how long it took."""
        milliseconds = 1000 * (time.monotonic() - begun.started_at)
        self._write(begun.number, f"after {milliseconds:.0f} ms: ", outcome)

    def _write(self, number: int, lead: str, text: str) -> None:
        if logger.isEnabledFor(logging.DEBUG):
            text = self._secret.sub("***", text.strip()).encode(errors="backslashreplace").decode()
            rest = f" [and {len(text) - _LONGEST_TEXT:,} more characters]" if len(text) > _LONGEST_TEXT else ""
            logger.debug("%s #%d %s%s%s", self._place, number, lead, text[:_LONGEST_TEXT], rest)
