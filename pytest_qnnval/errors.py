"""Verdicts, and the errors that carry one. Every message is written to be shown without a traceback."""

from collections.abc import Iterable
from enum import StrEnum


class Verdict(StrEnum):
    """The outcome of a check, a test or a run. Each result has one as `verdict`.

    The members go from the one that matters most to the one that matters least. Each is also the string that a record
    has for it, such as `"not_judged"`.

    Attributes:
        FAIL: The model is wrong or slow, has changed, does not compile, or crashes where its baseline runs.
        ERROR: The test, a setting or a file is wrong.
        INFRASTRUCTURE: The device, its link or the host failed, so nothing is known about the model.
        INCONCLUSIVE: The check could not tell, as when timings are too close to a budget. This fails a test.
        NOT_JUDGED: The question cannot be answered here, as with latency on the emulator, or the test was skipped.
            This neither passes nor fails a test.
        PASS: The check was made, and the model met it.

    Example:
        ::

            assert qnn.compare(faulty, baseline=good).verdict is Verdict.FAIL
    """

    FAIL = "fail"
    ERROR = "error"
    INFRASTRUCTURE = "infrastructure"
    INCONCLUSIVE = "inconclusive"
    NOT_JUDGED = "not_judged"
    PASS = "pass"

    @property
    def label(self) -> str:
        """The verdict as reports print it, such as `NOT JUDGED`."""
        return self.replace("_", " ").upper()


def is_failure(verdict: Verdict) -> bool:
    """Whether a verdict fails a test. What was not judged neither passes nor fails."""
    return verdict not in (Verdict.PASS, Verdict.NOT_JUDGED)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict that matters most. With no verdicts at all it is `NOT_JUDGED`, and never a pass."""
    return min(verdicts, key=list(Verdict).index, default=Verdict.NOT_JUDGED)


class QnnvalError(Exception):
    """The base class of this plugin's exceptions. The message is written to be read without a traceback.

    Attributes:
        verdict (Verdict): The verdict of a test or command that the error ends.
    """

    verdict = Verdict.ERROR


class UsageError(QnnvalError):
    """Raised for a wrong argument, setting or file. It says nothing about the model.

    Its verdict is `Verdict.ERROR`, for which `qnnval` exits with 2.
    """


class EmulatorLimit(QnnvalError):
    """The emulator cannot run a binary that a board can, so nothing is known about the model."""

    verdict = Verdict.NOT_JUDGED


class InfrastructureError(QnnvalError):
    """Raised when the device, its link or the host fails, so that nothing is known about the model.

    Its verdict is `Verdict.INFRASTRUCTURE`, which a test gets even if it catches the error. If nothing else failed,
    pytest exits with 75 so that CI can run the job again, and `qnnval` exits with 3.
    """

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
    """Raised by an `assert_` method of `qnn` whose check fails or is inconclusive. It is also an `AssertionError`.

    Any method raises it for a binary that crashes or hangs where its baseline runs.

    Args:
        message: What was found.
        verdict: The check's verdict. The default is `Verdict.FAIL`.

    Attributes:
        verdict (Verdict): `Verdict.FAIL` or `Verdict.INCONCLUSIVE`.
        culprit: For the plugin's own use: the facts of the binary that is to blame, if no result names it.

    Example:
        ::

            with pytest.raises(CheckFailed, match="differs"):
                qnn.assert_bit_accurate(faulty, baseline=good)
    """

    def __init__(self, message: str, verdict: Verdict = Verdict.FAIL) -> None:
        super().__init__(message)
        self.verdict = verdict
        self.culprit: object = None
