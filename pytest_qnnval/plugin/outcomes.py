"""From a test's verdict to what pytest reports."""

import pytest

from ..bench.visit import Visit
from ..errors import QnnvalError, Verdict
from ..records.record import verdict_of


def _innermost_test_line(item: pytest.Item, error: pytest.ExceptionInfo[BaseException]) -> str:
    lines = [entry.lineno + 1 for entry in error.traceback if str(entry.path) == str(item.path)]
    return f"{item.location[0]}:{lines[-1]}" if lines else item.location[0]


def settle(item: pytest.Item, call: pytest.CallInfo[None], report: pytest.TestReport, visit: Visit) -> Verdict:
    """Adjust the report of a phase that ran the test or ended it, and return the test's verdict."""
    error = call.excinfo
    if error and isinstance(error.value, QnnvalError):
        verdict, message = error.value.verdict, str(error.value)
        visit.note(verdict, message)
        if hasattr(report, "wasxfail") and verdict is not Verdict.FAIL:
            # An expected failure is one of the model. A dead device must not count as it.
            del report.wasxfail
            report.outcome = "failed"
        heading = message if message.startswith(verdict.label) else f"{verdict.label}: {message}"
        report.longrepr = f"{heading}\n\n{_innermost_test_line(item, error)}"
        return verdict
    if report.failed or (error and hasattr(report, "wasxfail")):
        visit.note(Verdict.FAIL, f"the test failed: {error.exconly()[:300]}" if error else "the test failed")
        return Verdict.FAIL
    unjudged = [result.summary for result in visit.results if result.asserted and result.verdict is Verdict.NOT_JUDGED]
    if report.skipped:
        visit.note(Verdict.NOT_JUDGED, f"the test was skipped: {error.value if error else ''}")
        if not visit.lab.settings.require_hardware:
            return Verdict.NOT_JUDGED
        report.outcome, report.longrepr = "failed", f"FAIL: require_hardware is set, and {visit.results[-1].summary}"
        return Verdict.FAIL
    # The test ran to its end, so any failure among its results is one that it expected and caught.
    verdict = verdict_of(visit.results)
    if verdict is Verdict.NOT_JUDGED and unjudged:
        report.outcome = "skipped"
        report.longrepr = (str(item.path), (item.location[1] or 0) + 1, f"not judged: {'; '.join(unjudged)}")
        return verdict
    if lab_faults := [result for result in visit.results if result.verdict is Verdict.INFRASTRUCTURE]:
        report.outcome, report.longrepr = (
            "failed",
            f"{lab_faults[0]}\n(The test caught this error, which does not make it pass.)",
        )
        return Verdict.INFRASTRUCTURE
    return Verdict.PASS


def warn(item: pytest.Item, visit: Visit) -> None:
    """Called within the test, so that `-W error` fails it in the usual way."""
    is_skipped = verdict_of(visit.results) is Verdict.NOT_JUDGED
    for result in visit.results:
        unjudged = result.asserted and result.verdict is Verdict.NOT_JUDGED and not is_skipped
        for text in [*result.warnings, *([f"not judged: {result.summary}"] if unjudged else [])]:
            item.warn(pytest.PytestWarning(text))
