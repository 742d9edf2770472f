"""Whose fault a crash or hang is: the model's only if its baseline runs and the device's files are whole."""

from collections.abc import Callable

from ..artifacts.builds import Program
from ..errors import CheckFailed, InfrastructureError, LaunchError
from ..runners.executor import Executor


def require_intact_files(executor: Executor) -> None:
    """A file that rotted on the device without changing its date must not get a build blamed."""
    target = executor.target
    if damaged := target.retrying(target.store.remove_damaged):
        raise InfrastructureError(
            f"The stored copy of {damaged[0]} on device {target.config.name!r} was damaged, so the result is void. "
            "It has been removed: run the test again."
        )


def blame(
    error: LaunchError, executor: Executor, baseline: Callable[[], Program | None], job: Callable[[Program], object]
) -> Exception:
    """What to raise for a crash or hang in `job`. The baseline has to survive the very same job first."""
    require_intact_files(executor)
    if (program := baseline()) is None:
        return error
    job(program)
    return CheckFailed(f"{program.label} runs, and the candidate does not. {error}")
