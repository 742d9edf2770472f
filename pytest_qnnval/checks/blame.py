"""Whose fault a crash or hang is: the model's only if its baseline runs and the device's files are whole.

A full disk and a kill from outside never get here: the executor reports them as faults of the lab.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..artifacts.builds import Program
from ..errors import CheckFailed, InfrastructureError, LaunchError, QnnvalError
from ..runners.executor import Executor


def require_intact_files(executor: Executor) -> None:
    """A file that rotted on the device without changing its date must not get a build blamed."""
    target = executor.target
    if damaged := target.retrying(target.store.remove_damaged):
        raise InfrastructureError(
            f"The stored copy of {damaged[0]} on device {target.config.name!r} was damaged, so the result is void. "
            "It has been removed: run the test again."
        )


@contextmanager
def as_yardstick(executor: Executor, role: str) -> Iterator[None]:
    """Around a run of the baseline or the reference, whose crash says nothing about the candidate."""
    try:
        yield
    except LaunchError as error:
        require_intact_files(executor)
        raise LaunchError(f"The {role} does not run, so nothing is known about the candidate. {error}") from None


def blame(
    error: LaunchError,
    executor: Executor,
    baseline: Callable[[], Program | None],
    job: Callable[[Program], object],
    candidates_executor: Executor | None = None,
) -> Exception:
    """What to raise for a crash or hang in `job`. The baseline has to survive the very same job first.

    `executor` is the baseline's, and the candidate's too unless that has another runtime.
    """
    require_intact_files(executor)
    try:
        if (program := baseline()) is None:
            return error
        job(program)
    except QnnvalError as second:
        return InfrastructureError(
            f"The baseline fails too, so the candidate is not blamed. The candidate: {str(error).rstrip('.')}. "
            f"The baseline: {second}"
        )
    if candidates_executor and candidates_executor is not executor:
        return CheckFailed(
            f"{program.label} runs on runtime {executor.runtime_build}, and the candidate does not on "
            f"{candidates_executor.runtime_build}. {error}"
        )
    return CheckFailed(f"{program.label} runs, and the candidate does not. {error}")
