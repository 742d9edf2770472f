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


def _junit_writers(config: pytest.Config) -> list[Any]:
    return [plugin for plugin in config.pluginmanager.get_plugins() if hasattr(plugin, "add_global_property")]


def _report(
    nodeid: str,
    when: Literal["call", "teardown"],
    outcome: Literal["passed", "failed", "skipped"],
    text: str = "",
    **extra: Any,
) -> pytest.TestReport:
    file, _, name = nodeid.partition("::")
    longrepr = (file, 1, text) if outcome == "skipped" else text or None
    return pytest.TestReport(nodeid, (file, None, name), {}, outcome, longrepr, when, **extra)


def close_in_junit(
    config: pytest.Config, nodeid: str, entry: Entry, worker: object = None, has_outcome: bool = False
) -> None:
    """Complete the JUnit case of a test that pytest never finished."""
    text = entry.checks[-1].summary
    reports = [_report(nodeid, "call", "failed" if is_failure(entry.verdict) else "skipped", text, node=worker)]
    reports.append(_report(nodeid, "teardown", "passed", user_properties=junit.properties(entry), node=worker))
    for writer in _junit_writers(config):
        for report in reports[has_outcome:]:
            writer.pytest_runtest_logreport(report)


def fail_the_run(config: pytest.Config, findings: Sequence[Result]) -> None:
    """Findings about the whole run, as one failed test in JUnit and in pytest's last line."""
    failure = _report(RUN_ID, "call", "failed", "\n".join(map(str, findings)))
    for writer in _junit_writers(config):
        writer.pytest_runtest_logreport(failure)
        writer.pytest_runtest_logreport(_report(RUN_ID, "teardown", "passed"))
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        terminal.stats.setdefault("failed", []).append(failure)
