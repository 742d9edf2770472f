"""Verdicts, and the errors that carry one. Every message is written to be shown without a traceback."""

from collections.abc import Iterable
from enum import StrEnum


class Verdict(StrEnum):
    """Outcomes, from the one that matters most to the one that matters least."""

    FAIL = "fail"
    ERROR = "error"
    INFRASTRUCTURE = "infrastructure"
    INCONCLUSIVE = "inconclusive"
    NOT_JUDGED = "not_judged"
    PASS = "pass"

    @property
    def label(self) -> str:
        return self.replace("_", " ").upper()


def is_failure(verdict: Verdict) -> bool:
    """Whether it fails a test. What was not judged neither passes nor fails."""
    return verdict not in (Verdict.PASS, Verdict.NOT_JUDGED)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict that matters most. Nothing at all is not a pass."""
    return min(verdicts, key=list(Verdict).index, default=Verdict.NOT_JUDGED)


class QnnvalError(Exception):
    """The base of this plugin's errors. `verdict` is what the error makes of a test."""

    verdict = Verdict.ERROR


class UsageError(QnnvalError):
    """Bad usage, configuration or file."""


class EmulatorLimit(QnnvalError):
    """The emulator cannot run a binary that a board can, so nothing is known about the model."""

    verdict = Verdict.NOT_JUDGED


class InfrastructureError(QnnvalError):
    """The lab failed, so nothing is known about the model."""

    verdict = Verdict.INFRASTRUCTURE


class LinkError(InfrastructureError):
    """The connection dropped or froze: the only kind of error that is ever retried."""


class DamagedFile(InfrastructureError):
    """A file on the target was not as it was sent, so whatever was worked out from it is void."""


class LaunchError(InfrastructureError):
    """A binary crashed or hung on the target. It becomes the model's failure once its baseline is seen to run."""


class BuildError(QnnvalError):
    """The compiler refused the model, crashed or ran out of time."""

    verdict = Verdict.FAIL


class CheckFailed(QnnvalError, AssertionError):
    """An assertion of the `qnn` fixture did not pass."""

    def __init__(self, message: str, verdict: Verdict = Verdict.FAIL) -> None:
        super().__init__(message)
        self.verdict = verdict
        self.culprit: object = None
        """The facts of the binary that it stands against, if no result names that."""
