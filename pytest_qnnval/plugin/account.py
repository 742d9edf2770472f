"""One test's account: whatever became of it, as one entry, with pytest's reports made to agree."""

import pytest

from ..errors import QnnvalError, Verdict, is_failure, worst
from ..records.diff import Differ
from ..records.record import Ending, Entry, verdict_of
from ..records.results import Change, Problem, Result
from ..session.test_run import TestRun


def innermost_test_line(item: pytest.Item, error: pytest.ExceptionInfo[BaseException]) -> str:
    lines = [entry.lineno + 1 for entry in error.traceback if str(entry.path) == str(item.path)]
    return f"{item.location[0]}:{lines[-1]}" if lines else item.location[0]


def _verdict_of_error(error: BaseException, phase: str) -> Verdict:
    """Only an assertion says something about the model. Any other exception is a mistake in the test."""
    if isinstance(error, BaseExceptionGroup):
        return worst(_verdict_of_error(each, phase) for each in error.exceptions)
    if isinstance(error, QnnvalError):
        return error.verdict
    is_assertion = isinstance(error, AssertionError) or (isinstance(error, pytest.fail.Exception) and phase == "call")
    return Verdict.FAIL if is_assertion else Verdict.ERROR


class Account:
    """Takes pytest's report of each phase and subtest of one test, in the process that runs it."""

    def __init__(self, item: pytest.Item, test_run: TestRun, differ: Differ | None) -> None:
        self.test_run = test_run
        self.is_in_phase = False
        """While this is set, a report is that of a subtest."""
        self._item = item
        self._differ = differ
        self._is_gate = test_run.session.settings.require_hardware
        self._failures: list[Result] = []
        self._ending: Ending = "ran"
        self._has_run = self._has_passed_subtest = self._was_shown_skipped = False
        self._shown: set[str] = set()

    def take(self, call: pytest.CallInfo[None], report: pytest.TestReport) -> Entry | None:
        """Adjust a report. For that of a phase, give the entry as it stands now."""
        self._take_ending(call, report)
        if self.is_in_phase:
            self._has_passed_subtest |= report.passed
            return None
        if call.when == "setup" and report.passed:
            return self.test_run.entry(Verdict.NOT_JUDGED)
        if call.when == "teardown" and not self._has_run:
            self._skip("the test was set up, and not run", "skipped")
        self._has_run = True
        self._fail_what_was_caught()
        if report.failed and call.excinfo is None and self._verdict() is Verdict.PASS:
            self._failures.append(self.test_run.note(Verdict.FAIL, f"the test failed: {report.longreprtext[:300]}"))
            self._shown.add(str(self._failures[-1]))
        entry = self._entry(is_final=call.when == "teardown")
        if not is_failure(entry.verdict) and not self._warn(entry):
            entry = self._entry(is_final=call.when == "teardown")
        self._make_agree(call, report, entry)
        return entry

    def _take_ending(self, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
        if (error := call.excinfo) is None:
            return
        is_expected = hasattr(report, "wasxfail")
        if isinstance(error.value, pytest.xfail.Exception) and is_expected:
            if any(result.asserted and result.verdict is Verdict.FAIL for result in self.test_run.own_results):
                self._excuse(report)
            else:
                self._skip(f"the test was ended as an expected failure: {report.wasxfail}", "xfailed")
        elif report.skipped and not is_expected:
            self._skip(f"the test was skipped: {error.value}", "skipped")
        else:
            verdict = _verdict_of_error(error.value, call.when)
            words = "the test failed" if call.when == "call" else f"the test's {call.when} failed"
            if not isinstance(error.value, QnnvalError):
                result = self.test_run.note(verdict, f"{words}: {error.exconly()[:300]}")
            else:
                result = self.test_run.note_error(error.value)
                report.longrepr = f"{result}\n\n{innermost_test_line(self._item, error)}"
            if is_expected and verdict is Verdict.FAIL and not self.test_run.is_binding(result):
                self._excuse(report)
            else:
                self._failures.append(result)
                self._shown.add(str(result))
                self._fail(report, verdict)

    def _excuse(self, report: pytest.TestReport) -> None:
        """An expected failure of the model neither fails the run nor counts as a pass."""
        self._ending = "xfailed"
        self.test_run.note(
            Verdict.NOT_JUDGED, f"this failure was expected (xfail): {report.wasxfail or 'no reason given'}"
        )

    def _skip(self, words: str, ending: Ending) -> None:
        if self._is_gate:
            self._failures.append(self.test_run.note(Verdict.FAIL, f"require_hardware is set, and {words}"))
        else:
            self.test_run.note(Verdict.NOT_JUDGED, words)
        if not self.is_in_phase:
            self._ending = ending

    def _fail_what_was_caught(self) -> None:
        """A test may expect a check to fail, and catch that. It cannot catch away a check that was not made."""
        unmade = {Verdict.INFRASTRUCTURE, *([Verdict.ERROR, Verdict.INCONCLUSIVE] if self._is_gate else [])}
        for result in self.test_run.results:
            is_lasting = self.test_run.is_binding(result) or (result.asserted and result.verdict in unmade)
            if is_lasting and is_failure(result.verdict) and not any(result is each for each in self._failures):
                self._failures.append(result)

    def _verdict(self) -> Verdict:
        if self._failures:
            return worst(result.verdict for result in self._failures)
        if self._ending != "ran" or self._was_shown_skipped:
            return Verdict.NOT_JUDGED
        asserted = [result for result in self.test_run.own_results if result.asserted]
        is_unjudged = asserted and verdict_of(asserted) is Verdict.NOT_JUDGED and not self._passed_unrecorded(asserted)
        return Verdict.NOT_JUDGED if is_unjudged else Verdict.PASS

    def _passed_unrecorded(self, asserted: list[Result]) -> bool:
        """Whether all that was not judged is skipped subtests, beside others that passed on their own assertions."""
        return self._has_passed_subtest and all(isinstance(result, Problem) for result in asserted)

    def _entry(self, is_final: bool) -> Entry:
        entry = self.test_run.entry(self._verdict())
        entry.ending = self._ending
        if self._differ:
            self._differ.apply(entry, is_final)
        return entry

    def _warn(self, entry: Entry) -> bool:
        """Hand new warnings to pytest. False if `-W error` makes one an error, which then fails the test."""
        for result in entry.results:
            is_unjudged = result.asserted and result.verdict is Verdict.NOT_JUDGED and entry.verdict is Verdict.PASS
            for text in [*result.warnings, *([f"not judged: {result.summary}"] if is_unjudged else [])]:
                if text not in self._shown:
                    self._shown.add(text)
                    try:
                        self._item.warn(pytest.PytestWarning(text))
                    except pytest.PytestWarning:
                        self._failures.append(self.test_run.note(Verdict.FAIL, f"warnings are errors here: {text}"))
                        return False
        return True

    def _make_agree(self, call: pytest.CallInfo[None], report: pytest.TestReport, entry: Entry) -> None:
        changes = [check for check in entry.checks if isinstance(check, Change) and is_failure(check.verdict)]
        failures = sorted([*self._failures, *changes], key=lambda result: list(Verdict).index(result.verdict))
        unshown = [text for text in dict.fromkeys(map(str, failures)) if text not in self._shown]
        self._shown.update(unshown)
        if unshown and report.failed:
            report.sections.append(("qnnval", "\n".join(unshown)))
        elif unshown or (failures and call.when == "call" and not report.failed):
            report.longrepr = "\n".join(unshown) or f"{entry.verdict.label}: a subtest did not pass"
            self._fail(report, entry.verdict)
        elif entry.verdict is Verdict.NOT_JUDGED and not (report.skipped or self._was_shown_skipped):
            reasons = [each.summary for each in entry.checks if each.asserted and each.verdict is Verdict.NOT_JUDGED]
            vars(report).pop("wasxfail", None)
            report.outcome = "skipped"
            line = (self._item.location[1] or 0) + 1
            report.longrepr = (str(self._item.path), line, f"not judged: {'; '.join(reasons)}")
        self._was_shown_skipped |= report.skipped

    @staticmethod
    def _fail(report: pytest.TestReport, verdict: Verdict) -> None:
        vars(report).pop("wasxfail", None)
        report.outcome = "failed"
        vars(report)["qnnval_verdict"] = verdict.value

    @property
    def failed_checks(self) -> list[Result]:
        """The checks that failed this test, which a second attempt at it cannot undo."""
        return [each for each in self._failures if each.verdict is Verdict.FAIL and not isinstance(each, Problem)]
