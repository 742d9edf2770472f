"""Adds one test's phases to its story, and makes pytest's reports agree with the verdict of `session/account.py`."""

import pytest

from ..errors import EmulatorLimit, QnnvalError, Verdict, is_failure, worst
from ..records.diff import Differ
from ..records.record import Entry
from ..records.results import Change, Result
from ..session import account
from ..session.test_run import TestRun


def innermost_test_line(item: pytest.Item, error: pytest.ExceptionInfo[BaseException]) -> str:
    """The last place in the test's own file that an error passed through, as `file:line`."""
    lines = [entry.lineno + 1 for entry in error.traceback if str(entry.path) == str(item.path)]
    return f"{item.location[0]}:{lines[-1]}" if lines else item.location[0]


def _verdict_of_error(error: BaseException, phase: str) -> Verdict:
    """The verdict for an exception. Only an assertion is about the model, and any other is a mistake in the test."""
    if isinstance(error, BaseExceptionGroup):
        return worst(_verdict_of_error(each, phase) for each in error.exceptions)
    if isinstance(error, QnnvalError):
        return error.verdict
    if isinstance(error, AssertionError):
        return Verdict.FAIL
    if isinstance(error, pytest.fail.Exception) and phase == "call":
        return Verdict.FAIL
    return Verdict.ERROR


def _stems_from_a_check(error: BaseException) -> bool:
    """Whether an exception only passes on errors of the `qnn` fixture, which have results of their own."""
    if isinstance(error, BaseExceptionGroup):
        return all(_stems_from_a_check(each) for each in error.exceptions)
    return isinstance(error, QnnvalError) or isinstance(error.__cause__ or error.__context__, QnnvalError)


class Reporter:
    """Takes pytest's report of each phase and subtest of one test, in the process that runs it."""

    def __init__(self, item: pytest.Item, test_run: TestRun, differ: Differ | None) -> None:
        self.test_run = test_run
        self.is_in_phase = False
        """Whether setup, call or teardown is running. Its own report comes afterwards, so any other is a subtest's."""
        self._story = test_run.story
        self._item = item
        self._differ = differ
        self._has_run = False
        """Whether there has been a report of the call, or of a setup that did not pass."""
        self._shown: set[str] = set()
        """The failures and warnings that pytest has been given, so that none is shown twice."""

    def take(self, call: pytest.CallInfo[None], report: pytest.TestReport) -> Entry | None:
        """Take and adjust pytest's report. Returns the test's entry as it stands, or None for a subtest's report."""
        story = self._story
        if call.excinfo is not None:
            self._take_exception(call.excinfo, call.when, report)
        if self.is_in_phase:
            story.has_passed_subtest |= report.passed
            return None
        if call.when == "setup" and report.passed:
            return self.test_run.entry(Verdict.NOT_JUDGED)
        if call.when == "teardown" and not self._has_run:
            account.take_skip(story, "the test was set up, and not run")
        self._has_run = True
        if report.failed and call.excinfo is None and account.verdict_of_test(story) is Verdict.PASS:
            # Nothing was raised, as when a test with a strict xfail mark passes.
            failure = self._fail_test(f"the test failed: {report.longreprtext[:300]}")
            self._shown.add(str(failure))
        is_final = call.when == "teardown"
        entry = self._entry(is_final)
        if not is_failure(entry.verdict):
            has_failed_on_warning = not self._warn(entry)
            if has_failed_on_warning:
                entry = self._entry(is_final)
        self._make_agree(call, report, entry)
        return entry

    def _fail_test(self, words: str) -> Result:
        """Fail the test for a reason of pytest's own, which says nothing of any binary."""
        outcome = self._story.add(account.problem(Verdict.FAIL, words))
        account.take_raise(self._story, outcome)
        return outcome.result

    def _take_exception(
        self, error: pytest.ExceptionInfo[BaseException], phase: str, report: pytest.TestReport
    ) -> None:
        """Add to the story the exception that ended a phase or a subtest: an xfail, a skip or a failure."""
        expectation = getattr(report, "wasxfail", None)
        if isinstance(error.value, pytest.xfail.Exception) and expectation is not None:
            account.take_xfail(self._story, expectation, self.is_in_phase)
            return
        if report.skipped and expectation is None:
            account.take_skip(self._story, f"the test was skipped: {error.value}", self.is_in_phase)
            return
        if isinstance(error.value, EmulatorLimit):
            self._take_unjudged_end(error.value, report)
            return
        verdict = _verdict_of_error(error.value, phase)
        what = "the test" if phase == "call" else f"the test's {phase}"
        words = f"{what} failed: {error.exconly()[:300]}"
        if isinstance(error.value, QnnvalError):
            outcome = self.test_run.note_error(error.value)
            report.longrepr = f"{outcome.result}\n\n{innermost_test_line(self._item, error)}"
        elif _stems_from_a_check(error.value):
            outcome = self._story.add(account.problem(verdict, words))
        elif verdict is Verdict.FAIL and not self.test_run.is_lab_sound():
            verdict = Verdict.INFRASTRUCTURE
            outcome = self._story.add(account.problem(verdict, words))
        else:
            outcome = account.take_own_error(self._story, verdict, words)
            self.test_run.announce(outcome.result)
        account.take_raise(self._story, outcome, expectation)
        if outcome.has_ended_test:
            self._shown.add(str(outcome.result))
            self._fail(report, verdict)

    def _take_unjudged_end(self, error: EmulatorLimit, report: pytest.TestReport) -> None:
        """Show the test as skipped. Where the release gate has refused that, `_make_agree` then fails it."""
        self.test_run.note_error(error)
        account.take_unjudged_end(self._story, self.is_in_phase)
        self._skip(report, str(error))

    def _entry(self, is_final: bool) -> Entry:
        """The test's entry as it stands, with what has changed since the record of `--qnn-against`."""
        entry = self.test_run.entry(account.verdict_of_test(self._story))
        if self._differ:
            changes = self._differ.apply(entry, is_final)
            is_changed = any(change.verdict is Verdict.FAIL for change in changes)
            if is_changed and not self.test_run.is_lab_sound():  # which has dropped the results that changed
                entry = self.test_run.entry(account.verdict_of_test(self._story))
                self._differ.apply(entry, is_final)
        return entry

    def _warn(self, entry: Entry) -> bool:
        """Hand new warnings to pytest. False if `-W error` makes one an error, which then fails the test."""
        texts = []
        for result in entry.results:
            texts += result.warnings
            if result.asserted and result.verdict is Verdict.NOT_JUDGED and entry.verdict is Verdict.PASS:
                texts.append(f"not judged: {result.summary}")
        for text in texts:
            if text in self._shown:
                continue
            self._shown.add(text)
            try:
                self._item.warn(pytest.PytestWarning(text))
            except pytest.PytestWarning:
                self._fail_test(f"warnings are errors here: {text}")
                return False
        return True

    def _make_agree(self, call: pytest.CallInfo[None], report: pytest.TestReport, entry: Entry) -> None:
        """Fail or skip pytest's report where the entry's verdict says so, and add the failures not yet shown."""
        failures = [outcome.result for outcome in account.failures_of(self._story)]
        failures += [check for check in entry.checks if isinstance(check, Change) and is_failure(check.verdict)]
        failures.sort(key=lambda result: list(Verdict).index(result.verdict))
        texts = dict.fromkeys(str(failure) for failure in failures)
        unshown = [text for text in texts if text not in self._shown]
        self._shown.update(unshown)
        would_hide_failure = bool(failures) and call.when == "call" and not report.failed
        if unshown and report.failed:
            report.sections.append(("qnnval", "\n".join(unshown)))
        elif unshown or would_hide_failure:
            report.longrepr = "\n".join(unshown) or f"{entry.verdict.label}: a subtest did not pass"
            self._fail(report, entry.verdict)
        elif entry.verdict is Verdict.NOT_JUDGED and not (report.skipped or self._story.was_shown_skipped):
            reasons = [each.summary for each in entry.checks if each.asserted and each.verdict is Verdict.NOT_JUDGED]
            self._skip(report, "; ".join(reasons))
        self._story.was_shown_skipped |= report.skipped

    def _skip(self, report: pytest.TestReport, reason: str) -> None:
        vars(report).pop("wasxfail", None)
        report.outcome = "skipped"
        line = (self._item.location[1] or 0) + 1
        report.longrepr = (str(self._item.path), line, f"not judged: {reason}")

    @staticmethod
    def _fail(report: pytest.TestReport, verdict: Verdict) -> None:
        vars(report).pop("wasxfail", None)
        report.outcome = "failed"
        vars(report)["qnnval_verdict"] = verdict.value
