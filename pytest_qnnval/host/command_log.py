"""The debug log of every command, on a device or on this host: its text, its status and its duration."""

import itertools
import logging
import re
import time
from collections.abc import Iterable

logger = logging.getLogger("pytest_qnnval")
_LONGEST_TEXT = 8000
_numbers = itertools.count(1)


class CommandLog:
    """The log of the commands that run in one place. It never shows any of `secrets`."""

    def __init__(self, place: str, secrets: Iterable[str] = ()) -> None:
        self._place = place
        # Each level of shell quoting rewrites an apostrophe as more apostrophes and backslashes.
        spellings = [re.escape(secret).replace("'", r"['\\]+") for secret in sorted(secrets, key=len, reverse=True)]
        self._secret = re.compile("|".join(filter(None, spellings)) or "(?!)")

    def begin(self, command: str) -> tuple[int, float]:
        """Log a command as it starts, so that one which hangs shows too. Give what this returns to `end`."""
        number = next(_numbers)
        self._write(number, "$ ", command)
        return number, time.monotonic()

    def end(self, begun: tuple[int, float], outcome: str) -> None:
        self._write(begun[0], f"after {1000 * (time.monotonic() - begun[1]):.0f} ms: ", outcome)

    def _write(self, number: int, lead: str, text: str) -> None:
        if logger.isEnabledFor(logging.DEBUG):
            text = self._secret.sub("***", text.strip()).encode(errors="backslashreplace").decode()
            rest = f" [and {len(text) - _LONGEST_TEXT:,} more characters]" if len(text) > _LONGEST_TEXT else ""
            logger.debug("%s #%d %s%s%s", self._place, number, lead, text[:_LONGEST_TEXT], rest)
