"""What happened to a test and to a run, as pytest or a command reports it. `account.py` decides the verdicts."""

from dataclasses import dataclass, field

from ..records.record import Ending
from ..records.results import Result


@dataclass(eq=False)
class Outcome:
    """One result of a test, and how it came about."""

    result: Result
    is_aside: bool = False
    """The test did not ask for it. It can fail the test, but never pass it."""
    is_binding: bool = False
    """If it fails, so does the test, even one that expects a failure, catches it or skips."""
    has_ended_test: bool = False
    """It was raised out of the test, or out of one of its subtests or fixtures."""


@dataclass
class Story:
    """All that has happened to one test on one device."""

    is_gated: bool
    outcomes: list[Outcome] = field(default_factory=list)
    ending: Ending = "ran"
    has_passed_subtest: bool = False
    was_shown_skipped: bool = False

    @property
    def results(self) -> list[Result]:
        return [outcome.result for outcome in self.outcomes]

    @property
    def own_results(self) -> list[Result]:
        """The results that the test asked for."""
        return [outcome.result for outcome in self.outcomes if not outcome.is_aside]

    def add(self, result: Result) -> Outcome:
        """Append a result, and return its outcome for the caller to mark."""
        outcome = Outcome(result)
        self.outcomes.append(outcome)
        return outcome


@dataclass(frozen=True)
class Uncollected:
    """A file or folder that pytest skipped whole or could not collect, so that its tests have no entries."""

    name: str
    reason: str
    has_failed: bool
    may_use_qnn: bool


@dataclass
class RunStory:
    """What happened in a run beside its entries."""

    is_gated: bool
    is_complete: bool = True
    """Whether every selected test got to its end."""
    was_interrupted: bool = False
    own_status: int = 0
    """What pytest would exit with."""
    other_failures: list[str] = field(default_factory=list)
    """The failed tests that do not use `qnn`."""
    uncollected: list[Uncollected] = field(default_factory=list)
    unused_option: str | None = None
    """In words, an option that was given and had nothing to apply to."""
    is_recorded: bool = True
    """False if the record could not be written."""
