"""The run's account, in the main process. The record, the summary and the exit status are all drawn from it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import msgspec
import pytest

from ..errors import QnnvalError, Verdict, is_failure, worst
from ..records.record import Ending, Entry, verdict_of_run
from ..records.recorder import new_record, valid_text
from ..records.results import AnyResult, Problem, Upgrade
from ..records.waivers import idle_waivers
from ..reports.terminal import summary_lines
from ..session.account import RunAccount
from ..session.session import remove_scratch
from ..wording import counted, some
from . import telling
from .selection import Selection
from .setup import Setup
from .uncollected import may_use_qnn, reason_of

REQUEUE = 75  # EX_TEMPFAIL
_COLOURS = {Verdict.PASS: "green", Verdict.NOT_JUDGED: "yellow"}
_ENDED_NORMALLY = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


def _ended(entry: Entry, ending: Ending, verdict: Verdict, words: str) -> Entry:
    """An entry that ends otherwise than its own process last said."""

    def with_it(earlier: Verdict) -> Verdict:
        return worst([earlier, verdict])

    return msgspec.structs.replace(
        entry,
        ending=ending,
        verdict=with_it(entry.verdict),
        verdict_before_diff=entry.verdict_before_diff and with_it(entry.verdict_before_diff),
        checks=[*entry.checks, Problem(verdict=verdict, summary=valid_text(words))],
    )


def _lost(entry: Entry, words: str = "the test did not finish") -> Entry:
    return _ended(entry, "lost", Verdict.INFRASTRUCTURE, words)


class Recording:
    """Keeps one entry for each selected test that uses `qnn`, from its selection to the end of the run."""

    def __init__(self, setup: Setup, uncollected: Sequence[pytest.CollectReport]) -> None:
        self._setup = setup
        self._config = setup.config
        self._uncollected = uncollected
        self._selected: dict[str, Entry] = {}
        self._under_way: dict[str, Entry] = {}
        self._failed: set[str] = set()
        self._used_p = self._was_interrupted = self._has_shown_header = False
        self._write_error: QnnvalError | None = None

    @cached_property
    def _account(self) -> RunAccount:
        return RunAccount(self._setup.run_folder, new_record(self._setup.root))

    def _write(self, step: Callable[[], None]) -> None:
        """A run that cannot be recorded proves nothing, so it is ended."""
        try:
            step()
        except QnnvalError as error:
            self._write_error = self._write_error or error
            session = self._config.pluginmanager.get_plugin("dsession") or self._config.pluginmanager.get_plugin(
                "session"
            )
            session.shouldstop = "the record cannot be written"  # type: ignore[union-attr]

    def pytest_report_header(self) -> list[str]:
        self._has_shown_header = True
        return list(self._setup.header())

    def expect(self, selection: Selection) -> None:
        self._selected.update(selection)
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        # Without an option of ours, only collection shows that the plugin is used, and by then the header is out.
        if terminal and terminal.showheader and not (self._has_shown_header or self._config.option.no_header):
            for line in self.pytest_report_header():
                terminal.write_line(line)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if entry := self._selected.get(nodeid):
            self._note_under_way(nodeid, entry)

    def _note_under_way(self, nodeid: str, entry: Entry) -> None:
        self._under_way[nodeid] = entry
        self._write(partial(self._account.begin, _lost(entry)))

    def take(self, report: pytest.TestReport) -> None:
        nodeid, encoded = report.nodeid, vars(report).pop("qnnval_entry", None)
        if report.failed and not hasattr(report, "wasxfail"):
            self._failed.add(nodeid)
        if encoded is None:
            return
        entry = msgspec.json.decode(encoded, type=Entry)
        self._selected.setdefault(nodeid, entry)
        self._used_p |= vars(report)["qnnval_uses_p"]
        if report.when != "teardown":
            self._note_under_way(nodeid, entry)
            return
        if nodeid in self._failed and not is_failure(entry.verdict):
            entry = _ended(entry, entry.ending, Verdict.FAIL, "another plugin failed the test")
        self._finish(nodeid, entry)

    def _finish(self, nodeid: str, entry: Entry) -> None:
        self._under_way.pop(nodeid, None)
        self._selected[nodeid] = msgspec.structs.replace(entry, checks=[], runs=[])
        self._write(partial(self._account.put, entry))

    def _finish_lost(self, nodeid: str, entry: Entry) -> Entry:
        if self._setup.differ:
            self._setup.differ.apply(entry)
        self._finish(nodeid, entry)
        return entry

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Any:
        yield
        is_lost_with_worker = report.when not in ("setup", "call", "teardown")
        if is_lost_with_worker and (entry := self._under_way.get(report.nodeid) or self._selected.get(report.nodeid)):
            entry = self._finish_lost(report.nodeid, _lost(entry, f"the test did not finish: {report.longreprtext}"))
            telling.close_in_junit(self._config, report.nodeid, entry, getattr(report, "node", None), has_outcome=True)

    def pytest_keyboard_interrupt(self) -> None:
        self._was_interrupted = True

    def _account_for_the_rest(self) -> bool:
        """Give an entry to each test that the run did not finish or never reached. False if there was none."""
        lost = {nodeid: self._finish_lost(nodeid, _lost(entry)) for nodeid, entry in list(self._under_way.items())}
        unreached = {
            nodeid: _ended(entry, "not reached", Verdict.NOT_JUDGED, "the run ended before this test")
            for nodeid, entry in self._selected.items()
            if not self._account.has(entry.key)
        }
        if unreached:
            self._write(partial(self._account.put, *unreached.values()))
        for nodeid, entry in (lost | unreached).items():
            telling.close_in_junit(self._config, nodeid, entry)
        return bool(lost or unreached)

    def _uncollected_findings(self) -> Iterator[AnyResult]:
        try:
            is_gate = self._setup.settings.require_hardware
        except QnnvalError:
            is_gate = False
        for report in self._uncollected:
            words = valid_text(f"{report.nodeid or 'a file'} was {'skipped' if report.skipped else 'not collected'}")
            reason, is_ours = valid_text(reason_of(report)), may_use_qnn(self._config, report)
            if is_ours and report.failed:
                yield Problem(verdict=Verdict.ERROR, summary=f"{words}: {reason}")
            elif is_ours and is_gate:
                yield Problem(verdict=Verdict.FAIL, summary=f"require_hardware is set, and {words} whole: {reason}")
            elif is_ours or is_gate:
                yield Problem(
                    verdict=Verdict.NOT_JUDGED, summary=f"{words} whole, so its tests are not known: {reason}"
                )

    def _unused_option(self) -> str | None:
        option, tests = self._config.option, self._account.record.tests
        if option.qnn_p and not self._used_p:
            return "--qnn-p was given, but no test that uses the qnn_p fixture ran"
        checks = [check for entry in tests for check in entry.checks]
        if option.qnn_upgrade_from and not any(
            isinstance(check, Upgrade) and check.total is not None for check in checks
        ):
            return "--qnn-upgrade-from was given, but no test had a binary that could be compared between the SDKs"
        for name in ("qnn_device", "qnn_require_hardware"):
            if getattr(option, name) and not tests:
                return f"--{name.replace('_', '-')} was given, but no test that uses the qnn fixture ran"
        return None

    def _conclude(self, session: pytest.Session) -> None:
        record, is_cut_short = self._account.record, self._account_for_the_rest()
        record.complete = session.exitstatus in _ENDED_NORMALLY and not (is_cut_short or self._was_interrupted)
        record.findings += self._uncollected_findings()
        if self._setup.differ:
            self._setup.differ.conclude(record)
        elif record.complete and self._config.option.qnn_upgrade_from:
            record.findings += idle_waivers(self._setup.waivers, record)
        if others := sorted(self._failed - self._selected.keys()):
            words = f"pytest also failed {counted(len(others), 'test')} without the qnn fixture: {some(others)}"
            record.findings.append(Problem(verdict=Verdict.NOT_JUDGED, summary=valid_text(words)))
        is_green = session.exitstatus == pytest.ExitCode.OK and not is_failure(verdict_of_run(record))
        if is_green and (unused := self._unused_option()):
            record.findings.append(Problem(verdict=Verdict.ERROR, summary=unused))
        if record.tests or record.findings:
            self._write(self._account.finish)
        if error := self._write_error:
            record.findings.append(Problem(verdict=error.verdict, summary=str(error)))
            record.verdict = verdict_of_run(record)

    def _exit_status(self, own: int) -> int:
        """`own` is what pytest would exit with."""
        record = self._account.record
        findings = {finding.verdict for finding in record.findings if finding.asserted}
        failures = set(filter(is_failure, findings | {entry.verdict for entry in record.tests}))
        has_others = bool(self._failed - self._selected.keys()) or any(each.failed for each in self._uncollected)
        if not self._write_error:
            if self._was_interrupted:
                return own or pytest.ExitCode.INTERRUPTED
            if own not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
                return own
        if failures == {Verdict.INFRASTRUCTURE} and not has_others:
            return REQUEUE
        if Verdict.ERROR in findings and not has_others:
            return pytest.ExitCode.USAGE_ERROR
        return pytest.ExitCode.TESTS_FAILED if failures or not record.complete else own

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """First, because JUnit's file is written in this hook too."""
        option = self._config.option
        if option.collectonly or option.showfixtures or option.show_fixtures_per_test:
            return
        self._conclude(session)
        failed = [each for each in self._account.record.findings if each.asserted and is_failure(each.verdict)]
        if failed and not any(report.failed for report in self._uncollected):
            telling.fail_the_run(self._config, failed)
        session.exitstatus = self._exit_status(session.exitstatus)

    def pytest_unconfigure(self) -> None:
        remove_scratch(self._setup.run_folder)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        record = self._account.record
        if record.tests or record.findings:
            terminalreporter.write_line("")
            terminalreporter.section("qnnval")
            if self._setup.reference:
                terminalreporter.write_line(f"against {self._setup.reference}")
            for verdict, line in summary_lines(record, None if self._write_error else self._account.path):
                terminalreporter.write_line(line, **({_COLOURS.get(verdict, "red"): True} if verdict else {}))
