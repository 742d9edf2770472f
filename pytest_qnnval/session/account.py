"""The one place that turns what happened into entries, the run's verdict and the exit status.

pytest and the commands only report events here. What the release gate refuses is in `gate.py`.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import msgspec

from ..errors import QnnvalError, Verdict, is_failure, worst
from ..records.record import DeviceFacts, Ending, Entry, Record
from ..records.recorder import valid_text
from ..records.result import Fault
from ..records.results import AnyResult, BinaryFacts, Problem, Result, Run
from ..wording import counted, some
from . import gate
from .stories import Outcome, RunStory, Story, Uncollected

# pytest's exit statuses, and EX_TEMPFAIL.
OK, TESTS_FAILED, INTERRUPTED, USAGE_ERROR, NO_TESTS_COLLECTED, REQUEUE = 0, 1, 2, 4, 5, 75
_STATUS_OF_COMMAND = {
    Verdict.PASS: 0,
    Verdict.FAIL: 1,
    Verdict.ERROR: 2,
    Verdict.INFRASTRUCTURE: 3,
    Verdict.INCONCLUSIVE: 4,
    Verdict.NOT_JUDGED: 4,
}
_BY_A_PLUGIN = "the run as a whole, through another plugin"


def problem(verdict: Verdict, words: str) -> Problem:
    """A result that is only a verdict and a message."""
    return Problem(verdict=verdict, summary=valid_text(words))


# What happens to a test


def take_result(story: Story, result: Result) -> Outcome:
    """Add a check's result to a test's story. The release gate may turn it into a failure."""
    outcome = story.add(result)
    if story.is_gated:
        outcome.is_binding = gate.refuse_weak_result(result)
    return outcome


def take_own_error(story: Story, verdict: Verdict, words: str) -> Outcome:
    """Add an error of the test's own code. A failed assertion stands against a binary if the test used no other."""
    result = problem(verdict, words)
    used = _binaries_in(story.own_results)
    if verdict is Verdict.FAIL and len({binary.file_identity for binary in used}) == 1:
        result.binary = used[-1]
        result.fault = "assertion"
    return story.add(result)


def _binaries_in(results: Iterable[Result]) -> list[BinaryFacts]:
    binaries = []
    for result in results:
        binaries += [judgement.binary for judgement in result.judgements]
    return binaries


def take_raise(story: Story, outcome: Outcome, expectation: str | None = None) -> None:
    """Note that an outcome was raised out of the test. `expectation` is the reason of its xfail mark, if it has one."""
    if expectation is not None and outcome.result.verdict is Verdict.FAIL and not outcome.is_binding:
        _excuse(story, expectation)
    else:
        outcome.has_ended_test = True


def take_xfail(story: Story, reason: str, is_subtest: bool) -> None:
    """Note a call of `pytest.xfail`. Unless a check of the test's own has failed, that is a skip."""
    if any(result.asserted and result.verdict is Verdict.FAIL for result in story.own_results):
        _excuse(story, reason)
    else:
        take_skip(story, f"the test was ended as an expected failure: {reason}", is_subtest, "xfailed")


def _excuse(story: Story, reason: str) -> None:
    """End the test as an expected failure of the model, which neither fails the run nor counts as a pass."""
    story.ending = "xfailed"
    story.add(problem(Verdict.NOT_JUDGED, f"this failure was expected (xfail): {reason or 'no reason given'}"))


def take_skip(story: Story, words: str, is_subtest: bool = False, ending: Ending = "skipped") -> None:
    """Note that a test or subtest was skipped. That is not judged, or a failure under the release gate."""
    if story.is_gated:
        story.add(gate.refusal(valid_text(words))).has_ended_test = True
    else:
        story.add(problem(Verdict.NOT_JUDGED, words))
    if not is_subtest:
        story.ending = ending


def take_unjudged_end(story: Story, is_subtest: bool) -> None:
    """Note that a check which this device cannot make has ended the test. The rest never ran, so it is skipped."""
    if not is_subtest:
        story.ending = "skipped"


def void_results(story: Story, since: int) -> None:
    """Drop the results of whatever ran from the outcome at `since` on, because the lab was at fault.

    They show nothing, not even a change from a record.
    """
    kept = [outcome for outcome in story.outcomes[since:] if not outcome.result.ran_binary]
    story.outcomes[since:] = kept


def take_earlier_attempt(story: Story, earlier: Story) -> None:
    """Carry the failed checks of an earlier attempt over into a test that is being run again.

    Running again undoes a fault of the lab or of the test's own code, but no failed check.
    """
    failures = failures_of(earlier)
    for outcome in earlier.outcomes:
        has_failed_test = outcome in failures and outcome.result.verdict is Verdict.FAIL
        for reminder in _reminders_of(outcome.result):
            reminder.asserted = has_failed_test
            story.add(reminder).is_binding = has_failed_test


def _reminders_of(result: Result) -> list[Problem]:
    """Results that recall a check which failed in another attempt, one for each binary that it stands against."""
    fault = _fault_of(result)
    if fault is None or fault == "assertion":
        return []
    blamed: list[BinaryFacts | None] = [each.binary for each in result.judgements if each.verdict is Verdict.FAIL]
    if not blamed and result.verdict is Verdict.FAIL:
        blamed.append(None)
    summary = f"an earlier attempt failed: {result.summary}"
    return [Problem(verdict=Verdict.FAIL, summary=summary, asserted=False, binary=each, fault=fault) for each in blamed]


def _fault_of(result: Result) -> Fault | None:
    if isinstance(result, Problem):
        return result.fault
    return "mismatch" if result.has_mismatch else "check"


# What a test comes to


def failures_of(story: Story) -> list[Outcome]:
    """The outcomes that fail a test.

    A test may expect a check to fail, and catch that. Catching does not help if the check could not be made.
    """
    unmade = [Verdict.INFRASTRUCTURE]
    if story.is_gated:
        unmade += gate.UNMADE_CHECKS
    failures = []
    for outcome in story.outcomes:
        result = outcome.result
        is_unmade = result.asserted and result.verdict in unmade
        if is_failure(result.verdict) and (outcome.has_ended_test or outcome.is_binding or is_unmade):
            failures.append(outcome)
    return failures


def verdict_of_test(story: Story) -> Verdict:
    """A pytest test's verdict. One that asserts through no check passes on its own assertions."""
    failures = failures_of(story)
    if failures:
        return worst(outcome.result.verdict for outcome in failures)
    if story.ending != "ran" or story.was_shown_skipped:
        return Verdict.NOT_JUDGED
    asserted = [result for result in story.own_results if result.asserted]
    if not asserted or verdict_of_results(asserted) is not Verdict.NOT_JUDGED:
        return Verdict.PASS
    has_only_skipped_subtests = all(isinstance(result, Problem) for result in asserted)
    if story.has_passed_subtest and has_only_skipped_subtests:
        return Verdict.PASS
    return Verdict.NOT_JUDGED


def verdict_of_results(results: Sequence[Result]) -> Verdict:
    """The verdict of a command's checks on one device. It is not judged only if nothing else was judged."""
    asserted = [result for result in results if result.asserted]
    verdict = worst(result.verdict for result in asserted)
    if verdict is Verdict.NOT_JUDGED and any(result.passed_something for result in asserted):
        return Verdict.PASS
    return verdict


def entry_of(story: Story, test: str, device: DeviceFacts, verdict: Verdict) -> Entry:
    """A test's entry for the record, with its results sorted into runs and checks."""
    entry = Entry(test=test, device=device, verdict=verdict, ending=story.ending)
    for result in story.results:
        if isinstance(result, Run):
            entry.runs.append(result)
        else:
            entry.checks.append(cast(AnyResult, result))
    return entry


# Entries that end otherwise than their own process last said


def lost(entry: Entry, cause: str | None = None) -> Entry:
    """A copy of an entry for a test that did not finish, which is a fault of the infrastructure."""
    words = f"the test did not finish: {cause}" if cause else "the test did not finish"
    return _ended(entry, "lost", problem(Verdict.INFRASTRUCTURE, words))


def not_reached(entry: Entry) -> Entry:
    """A copy of an entry for a test that the run ended before."""
    return _ended(entry, "not reached", problem(Verdict.NOT_JUDGED, "the run ended before this test"))


def as_pytest_ended_it(entry: Entry, has_failed: bool) -> Entry:
    """The entry, made a failure if pytest has failed the test although nothing here did."""
    if has_failed and not is_failure(entry.verdict):
        return _ended(entry, entry.ending, problem(Verdict.FAIL, "another plugin failed the test"))
    return entry


def _ended(entry: Entry, ending: Ending, cause: Problem) -> Entry:
    """A copy of an entry with another ending, and with the cause of that among its checks."""
    ended = msgspec.structs.replace(entry, ending=ending, checks=[*entry.checks, cause])
    ended.verdict = worst([entry.verdict, cause.verdict])
    if entry.verdict_before_diff:
        ended.verdict_before_diff = worst([entry.verdict_before_diff, cause.verdict])
    return ended


def merged(earlier: Entry, later: Entry) -> Entry:
    """One entry for a test that was collected twice: the worse, with what the other found against any binary."""
    if worst([earlier.verdict, later.verdict]) is later.verdict:
        kept, dropped = later, earlier
    else:
        kept, dropped = earlier, later
    checks = list(kept.checks)
    for result in dropped.checks:
        checks += _reminders_of(result)
    return msgspec.structs.replace(kept, checks=checks)


# What a run comes to


def take_ending(record: Record, run: RunStory) -> None:
    """Put into a record how its run ended, and what else failed in it or was never collected."""
    has_ended_normally = run.own_status in (OK, TESTS_FAILED, NO_TESTS_COLLECTED)
    record.complete = run.is_complete and has_ended_normally and not run.was_interrupted
    record.other_failures = _other_failures(record, run)
    for each in run.uncollected:
        record.findings += _findings_of_uncollected(each, run.is_gated)
    if run.other_failures:
        tests = f"{counted(len(run.other_failures), 'test')} without the qnn fixture"
        record.findings.append(_noted_or_refused(f"pytest also failed {tests}: {some(run.other_failures)}", run))
    elif record.other_failures == [_BY_A_PLUGIN]:
        record.findings.append(_noted_or_refused(f"pytest also failed {_BY_A_PLUGIN}", run))


def conclude(record: Record, run: RunStory) -> None:
    """Settle a run's verdict. One that nothing has failed may still have checked too little."""
    if run.own_status == OK and not is_failure(verdict_of_run(record)):
        if run.unused_option:
            record.findings.append(problem(Verdict.ERROR, run.unused_option))
        elif run.is_gated:
            record.findings += gate.refuse_what_never_ran(record)
    record.verdict = verdict_of_run(record)


def _other_failures(record: Record, run: RunStory) -> list[str]:
    """The names of all that pytest failed and that has no entry."""
    failures = run.other_failures + [each.name for each in run.uncollected if each.has_failed]
    has_failed_entry = any(is_failure(entry.verdict) for entry in record.tests)
    if run.own_status == TESTS_FAILED and not failures and not has_failed_entry:
        return [_BY_A_PLUGIN]
    return failures


def _noted_or_refused(words: str, run: RunStory) -> Problem:
    if run.is_gated:
        return gate.refusal(valid_text(words))
    return problem(Verdict.NOT_JUDGED, words)


def _findings_of_uncollected(file: Uncollected, is_gated: bool) -> Iterator[Problem]:
    """The finding, if any, for a file or folder whose tests were never collected."""
    words = f"{file.name} was not collected" if file.has_failed else f"{file.name} was skipped"
    if file.may_use_qnn and file.has_failed:
        yield problem(Verdict.ERROR, f"{words}: {file.reason}")
    elif is_gated and (file.may_use_qnn or file.has_failed):
        yield gate.refusal(f"{words} whole: {file.reason}")
    elif is_gated or file.may_use_qnn or file.has_failed:
        yield problem(Verdict.NOT_JUDGED, f"{words} whole, so its tests are not known: {file.reason}")


def take_write_error(record: Record, run: RunStory, error: QnnvalError) -> None:
    """Note that the record could not be written. Such a run proves nothing, so it cannot pass."""
    run.is_recorded = False
    record.findings.append(problem(error.verdict, str(error)))
    record.verdict = verdict_of_run(record)


def refuse_run(record: Record, cause: str) -> None:
    """Note that a run was refused before it checked anything, so that no earlier record passes for the latest."""
    record.findings.append(problem(Verdict.ERROR, f"the run was refused: {cause}"))
    record.verdict = verdict_of_run(record)


def verdict_of_run(record: Record) -> Verdict:
    """A run's verdict: the worst of all that was judged. A run that did not finish has not passed.

    pytest shows a test that was not judged as skipped, and passes. A command has to pass on every device.
    """
    verdicts = [entry.verdict for entry in record.tests]
    verdicts += [finding.verdict for finding in record.findings if finding.asserted]
    if not record.complete:
        verdicts.append(Verdict.INCONCLUSIVE)
    verdict = worst(each for each in verdicts if each is not Verdict.NOT_JUDGED)
    has_unjudged_device = any(entry.is_command and entry.verdict is Verdict.NOT_JUDGED for entry in record.tests)
    if verdict is Verdict.PASS and has_unjudged_device:
        return Verdict.NOT_JUDGED
    return verdict


def exit_status_of_pytest(record: Record, run: RunStory) -> int:
    """The status for pytest to exit with. It is `REQUEUE` if only the infrastructure failed."""
    if run.is_recorded and run.was_interrupted:
        return run.own_status or INTERRUPTED
    if run.is_recorded and run.own_status not in (OK, TESTS_FAILED):
        return run.own_status
    findings = {finding.verdict for finding in record.findings if finding.asserted}
    verdicts = findings | {entry.verdict for entry in record.tests}
    failures = {verdict for verdict in verdicts if is_failure(verdict)}
    if not record.other_failures:
        if failures == {Verdict.INFRASTRUCTURE}:
            return REQUEUE
        if Verdict.ERROR in findings:
            return USAGE_ERROR
    if failures or not record.complete:
        return TESTS_FAILED
    return run.own_status


def exit_status_of_command(verdict: Verdict) -> int:
    """The status for `qnnval` to exit with."""
    return _STATUS_OF_COMMAND[verdict]
