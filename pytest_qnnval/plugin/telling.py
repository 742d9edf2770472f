"""Telling pytest's own reporters what only the run's account knows, so that they cannot disagree with it."""

from collections.abc import Sequence
from typing import Any, Literal

import pytest

from ..errors import is_failure
from ..records.record import Entry
from ..records.results import Result
from ..reports import junit

RUN_ID = "qnnval::run"
"""The test that stands for the run as a whole."""
_Outcome = Literal["passed", "failed", "skipped"]


def _junit_writers(config: pytest.Config) -> list[Any]:
    """pytest's JUnit plugin, if it is on. Its class is private, so it is known by a method."""
    return [plugin for plugin in config.pluginmanager.get_plugins() if hasattr(plugin, "add_global_property")]


def _report(
    nodeid: str,
    when: Literal["call", "teardown"],
    outcome: _Outcome,
    text: str = "",
    **extra: Any,
) -> pytest.TestReport:
    """A report for a phase that pytest never ran."""
    file, _, name = nodeid.partition("::")
    longrepr: tuple[str, int, str] | str | None = text or None
    if outcome == "skipped":
        longrepr = (file, 1, text)
    return pytest.TestReport(
        nodeid, location=(file, None, name), keywords={}, outcome=outcome, longrepr=longrepr, when=when, **extra
    )


def close_in_junit(
    config: pytest.Config, nodeid: str, entry: Entry, worker: object = None, has_outcome: bool = False
) -> None:
    """Complete the JUnit case of a test that never finished. `has_outcome` says that xdist has failed it already."""
    text = entry.checks[-1].summary
    reports = []
    if not has_outcome:
        outcome: _Outcome = "failed" if is_failure(entry.verdict) else "skipped"
        reports.append(_report(nodeid, "call", outcome, text, node=worker))
    reports.append(_report(nodeid, "teardown", "passed", user_properties=junit.properties(entry), node=worker))
    for writer in _junit_writers(config):
        for report in reports:
            writer.pytest_runtest_logreport(report)


def fail_the_run(config: pytest.Config, findings: Sequence[Result]) -> None:
    """Show findings about the whole run as one failed test, in JUnit and in pytest's last line."""
    failure = _report(RUN_ID, "call", "failed", "\n".join(map(str, findings)))
    for writer in _junit_writers(config):
        writer.pytest_runtest_logreport(failure)
        writer.pytest_runtest_logreport(_report(RUN_ID, "teardown", "passed"))
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal:
        terminal.stats.setdefault("failed", []).append(failure)
