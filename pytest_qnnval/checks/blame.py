"""The step before blame. A build is at fault only if its files were whole, the device awake, and its baseline runs.

The executor vouches that the device was awake: it runs again what was timed, crashed or hung while the device stood
still. A full disk and a kill from outside never get here either, since it reports them as faults of the lab.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ..artifacts.programs import Program
from ..backends.protocol import Build
from ..errors import CheckFailed, InfrastructureError, LaunchError, QnnvalError, is_failure
from ..records.recorder import as_recorded, valid_text
from ..records.results import BinaryFacts, Problem, Result
from ..runners.executor import Executor
from .context import Context
from .provenance import facts_of

T = TypeVar("T")


class BuildCrashed(CheckFailed):
    """A build crashed or hung in a job that its baseline survived."""


def may_blame(result: Result) -> bool:
    """Whether a result could be held against a binary that ran."""
    has_failed = is_failure(result.verdict) or any(is_failure(each.verdict) for each in result.judgements)
    return result.ran_binary and (has_failed or bool(result.hollow))


def require_whole_files(executors: Iterable[Executor]) -> None:
    """Raise `DamagedFile` unless every file that the test has used on these devices is still as it was sent."""
    for executor in executors:
        executor.require_intact_files()


@contextmanager
def held_against(build: Build) -> Iterator[None]:
    """Name this build as the culprit of a check that fails in the block, unless an inner block has named another."""
    try:
        yield
    except CheckFailed as error:
        error.culprit = error.culprit or facts_of(build)
        raise


def problem_of(error: QnnvalError) -> Problem:
    """An error as a result, which names the binary that the error stands against."""
    problem = Problem(verdict=error.verdict, summary=valid_text(str(error)))
    if isinstance(error, CheckFailed) and isinstance(error.culprit, BinaryFacts):
        problem.binary = error.culprit
        problem.fault = "crash" if isinstance(error, BuildCrashed) else "check"
        return as_recorded(problem)
    return problem


@contextmanager
def as_yardstick(executor: Executor, role: str) -> Iterator[None]:
    """Mark the block as a run of the baseline or the reference, whose crash says nothing about the candidate."""
    try:
        yield
    except LaunchError as error:
        executor.require_intact_files()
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
    executor.require_intact_files()
    try:
        program = baseline()
        if program is None:
            return error
        job(program)
    except QnnvalError as second:
        return InfrastructureError(
            f"The baseline fails too, so the candidate is not blamed. The candidate: {str(error).rstrip('.')}. "
            f"The baseline: {second}"
        )
    if candidates_executor and candidates_executor is not executor:
        return BuildCrashed(
            f"{program.label} runs on runtime {executor.runtime_build}, and the candidate does not on "
            f"{candidates_executor.runtime_build}. {error}"
        )
    return BuildCrashed(f"{program.label} runs, and the candidate does not. {error}")


def run_or_blame(context: Context, build: Build, program: Program, job: Callable[[Program], T]) -> T:
    """Do `job` with one of a build's programs. A crash is the model's only if the baseline's survives the job."""

    def counterpart() -> Program | None:
        """The baseline's program that has the same job as `program`."""
        is_shipped = program is build.shipped
        baseline = build.baseline(with_twins=not is_shipped)
        if baseline is None:
            return None
        if is_shipped:
            return baseline.shipped
        # A twin that exposes fewer layers has a lighter job, and its survival would show nothing.
        names = {spec.name for spec in program.graph.outputs}
        for twin in baseline.twins:
            if names <= {spec.name for spec in twin.graph.outputs}:
                return twin
        return None

    with held_against(build):
        try:
            return job(program)
        except LaunchError as error:
            raise blame(error, context.executor(build), counterpart, job) from None
