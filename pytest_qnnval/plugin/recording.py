"""The part of the plugin that keeps the record, the summary and the exit code, in the main process only."""

from functools import cached_property
from typing import Any

import msgspec
import pytest

from ..bench.lab import remove_scratch
from ..errors import QnnvalError, Verdict, worst
from ..records.record import Entry, Recorder
from ..records.results import AnyResult, Change, Problem, Upgrade
from ..records.waivers import idle_waivers
from ..reports.markdown import write_summary
from ..reports.terminal import summary_lines
from .running import Running

REQUEUE = 75  # EX_TEMPFAIL
_COLOURS = {Verdict.PASS: "green", Verdict.NOT_JUDGED: "yellow"}
_ENDED_NORMALLY = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)


class Recording:
    def __init__(self, config: pytest.Config, running: Running) -> None:
        self._config = config
        self._running = running
        self._used_p = False
        self._lab_failures = 0

    @cached_property
    def _recorder(self) -> Recorder:
        return Recorder(self._running.run_folder, self._config.rootpath)

    def take(self, report: pytest.TestReport) -> None:
        entry = msgspec.json.decode(vars(report).pop("qnnval_entry"), type=Entry)
        self._used_p |= vars(report)["qnnval_uses_p"]
        self._lab_failures += report.failed and entry.verdict is Verdict.INFRASTRUCTURE
        try:
            self._recorder.put(entry)
        except QnnvalError as error:
            pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)

    def _unused_option(self) -> str | None:
        option = self._config.option
        if option.qnn_p and not self._used_p:
            return "--qnn-p was given, but no test that uses the qnn_p fixture ran"
        checks = [check for entry in self._recorder.record.tests for check in entry.checks]
        if option.qnn_against and not any(isinstance(check, Change) for check in checks):
            return "--qnn-against was given, but no test had a result that could be compared with that record"
        if option.qnn_upgrade_from and not any(
            isinstance(check, Upgrade) and check.total is not None for check in checks
        ):
            return "--qnn-upgrade-from was given, but no test had a binary that could be compared between the SDKs"
        for name in ("qnn_device", "qnn_require_hardware"):
            if getattr(option, name) and not self._recorder.record.tests:
                return f"--{name.replace('_', '-')} was given, but no test that uses the qnn fixture ran"
        return None

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        remove_scratch(self._running.run_folder)
        if self._config.option.collectonly:
            return
        record = self._recorder.record
        record.complete = session.exitstatus in _ENDED_NORMALLY and not (session.shouldfail or session.shouldstop)
        if record.complete:
            record.findings += self._findings(session)
        overall = worst([Verdict.PASS, *(finding.verdict for finding in record.findings)])
        if overall is Verdict.ERROR:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif overall is Verdict.FAIL:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif session.exitstatus == pytest.ExitCode.TESTS_FAILED and self._lab_failures == session.testsfailed:
            session.exitstatus = REQUEUE
        if record.tests or record.findings:
            self._recorder.write()
            write_summary(record, self._recorder.path)

    def _findings(self, session: pytest.Session) -> list[AnyResult]:
        record = self._recorder.record
        differ = self._running.differ(record)
        findings = differ.overall() if differ else []
        if session.exitstatus == pytest.ExitCode.OK and (unused := self._unused_option()):
            findings.append(Problem(verdict=Verdict.ERROR, summary=unused))
        return findings + idle_waivers(self._running.waivers, record)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        record = self._recorder.record
        if record.tests or record.findings:
            terminalreporter.write_line("")
            terminalreporter.section("qnnval")
            for verdict, line in summary_lines(record, self._recorder.path):
                terminalreporter.write_line(line, **({_COLOURS.get(verdict, "red"): True} if verdict else {}))
