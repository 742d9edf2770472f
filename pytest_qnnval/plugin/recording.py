"""Keeps a pytest run's record in the main process, and sets the exit status as `session/account.py` decides it."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import msgspec
import pytest

from ..errors import QnnvalError, Verdict, is_failure
from ..records.record import Entry, Record
from ..records.recorder import new_record, valid_text
from ..records.results import Upgrade
from ..records.waivers import idle_waivers
from ..reports.terminal import summary_lines
from ..session import account, gate
from ..session.run_record import RunRecord
from ..session.session import remove_scratch
from ..session.stories import RunStory
from . import telling, unfinished
from .selection import Selection, narrowing_arguments
from .setup import Setup
from .uncollected import as_uncollected

_COLOURS = {Verdict.PASS: "green", Verdict.NOT_JUDGED: "yellow"}


def _has_compared_sdks(entry: Entry) -> bool:
    return any(isinstance(check, Upgrade) and check.total is not None for check in entry.checks)


class Recording:
    """The plugin that keeps one entry for each selected test that uses `qnn`, from selection to the end of the run."""

    def __init__(self, setup: Setup, uncollected: Sequence[pytest.CollectReport]) -> None:
        self._setup = setup
        self._config = setup.config
        self._uncollected = uncollected
        # These three go by pytest's ids.
        self._selected: dict[str, Entry] = {}
        self._under_way: dict[str, Entry] = {}
        self._failed: set[str] = set()
        self._used_p = False
        self._was_interrupted = False
        self._has_shown_header = False
        self._write_error: QnnvalError | None = None

    @cached_property
    def _run_record(self) -> RunRecord:
        return RunRecord(self._setup.run_folder, new_record(self._setup.root))

    def _write(self, step: Callable[[], None]) -> None:
        """Do a step that writes the record. If it fails the run is ended, since an unrecorded run proves nothing."""
        try:
            step()
        except QnnvalError as error:
            self._write_error = self._write_error or error
            plugins = self._config.pluginmanager
            session = plugins.get_plugin("dsession") or plugins.get_plugin("session")  # xdist's, or pytest's own
            session.shouldstop = "the record cannot be written"  # type: ignore[union-attr]

    def pytest_report_header(self) -> list[str]:
        self._has_shown_header = True
        return list(self._setup.header())

    def expect(self, selection: Selection) -> None:
        """Take note of the selected tests, each of which will get an entry, and of what was left out."""
        self._selected.update(selection.entries)
        self._run_record.record.deselected = selection.deselected
        self._run_record.record.narrowed_by = narrowing_arguments(self._config, self._setup.root)
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        # Without an option of ours, only collection shows that the plugin is used, and by then the header is out.
        if terminal and terminal.showheader and not (self._has_shown_header or self._config.option.no_header):
            for line in self.pytest_report_header():
                terminal.write_line(line)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if nodeid in self._selected:
            self.note_under_way(nodeid, self._selected[nodeid])

    def note_under_way(self, nodeid: str, entry: Entry) -> None:
        """Write a test's entry as lost, which is what will stand for it if it never ends."""
        self._under_way[nodeid] = entry
        self._write(partial(self._run_record.begin, account.lost(entry)))

    def take(self, report: pytest.TestReport) -> None:
        """Record the entry that a report carries. That of a test's teardown is final."""
        nodeid = report.nodeid
        encoded = vars(report).pop("qnnval_entry", None)
        if report.failed and not hasattr(report, "wasxfail"):
            self._failed.add(nodeid)
        if encoded is None:
            return
        entry = msgspec.json.decode(encoded, type=Entry)
        self._selected.setdefault(nodeid, entry)
        self._used_p |= vars(report)["qnnval_uses_p"]
        if report.when != "teardown":
            self.note_under_way(nodeid, entry)
            return
        self._finish(nodeid, account.as_pytest_ended_it(entry, has_failed=nodeid in self._failed))

    def _finish(self, nodeid: str, entry: Entry) -> None:
        self._under_way.pop(nodeid, None)
        self._selected[nodeid] = msgspec.structs.replace(entry, checks=[], runs=[])  # the record keeps the results
        self._write(partial(self._run_record.put, entry))

    def _finish_lost(self, nodeid: str, reported: Entry, cause: str | None = None) -> Entry:
        """Finish a test that never ended, with the fullest entry that it left behind."""
        entry = account.lost(unfinished.latest(self._setup.run_folder, nodeid, reported), cause)
        if self._setup.differ:
            self._setup.differ.apply(entry)
        self._finish(nodeid, entry)
        return entry

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Any:
        """Finish the entry of a test whose xdist worker has died."""
        yield
        # xdist reports a dead worker's test under a phase that is none of pytest's.
        is_lost_with_worker = report.when not in ("setup", "call", "teardown")
        reported = self._under_way.get(report.nodeid) or self._selected.get(report.nodeid)
        if is_lost_with_worker and reported:
            entry = self._finish_lost(report.nodeid, reported, report.longreprtext)
            worker = getattr(report, "node", None)
            telling.close_in_junit(self._config, report.nodeid, entry, worker, has_outcome=True)

    def pytest_keyboard_interrupt(self) -> None:
        self._was_interrupted = True

    def _account_for_the_rest(self) -> bool:
        """Give an entry to each test that the run did not finish or never reached. False if there was none."""
        lost = {}
        for nodeid, entry in list(self._under_way.items()):
            lost[nodeid] = self._finish_lost(nodeid, entry)
        unreached = {}
        for nodeid, entry in self._selected.items():
            if self._run_record.finished(entry.key) is None:
                unreached[nodeid] = account.not_reached(entry)
        if unreached:
            self._write(partial(self._run_record.put, *unreached.values()))
        for nodeid, entry in (lost | unreached).items():
            telling.close_in_junit(self._config, nodeid, entry)
        return bool(lost or unreached)

    def _is_gated(self) -> bool:
        try:
            return gate.is_on(self._setup.settings)
        except QnnvalError:
            return False

    def _unused_option(self) -> str | None:
        """A message about an option that was given and had nothing to apply to, if there is one."""
        option, tests = self._config.option, self._run_record.record.tests
        if option.qnn_p and not self._used_p:
            return "--qnn-p was given, but no test that uses the qnn_p fixture ran"
        if option.qnn_upgrade_from and not any(_has_compared_sdks(entry) for entry in tests):
            return "--qnn-upgrade-from was given, but no test had a binary that could be compared between the SDKs"
        for name in ("qnn_device", "qnn_require_hardware"):
            if getattr(option, name) and not tests:
                return f"--{name.replace('_', '-')} was given, but no test that uses the qnn fixture ran"
        return None

    def _story(self, own_status: int) -> RunStory:
        """Finish every entry that is still open, and gather how the run ended. `own_status` is pytest's exit status."""
        is_cut_short = self._account_for_the_rest()
        return RunStory(
            is_gated=self._is_gated(),
            is_complete=not is_cut_short,
            was_interrupted=self._was_interrupted,
            own_status=own_status,
            other_failures=valid_text(sorted(self._failed - self._selected.keys())),
            uncollected=[as_uncollected(self._config, report) for report in self._uncollected],
            unused_option=self._unused_option(),
        )

    def _compare_with_earlier(self, record: Record) -> None:
        """Add the findings of `--qnn-against` about the whole run, or else the waivers that an upgrade left idle."""
        if self._setup.differ:
            self._setup.differ.conclude(record)
        elif record.complete and self._config.option.qnn_upgrade_from:
            record.findings += idle_waivers(self._setup.waivers, record)

    def _conclude(self, own_status: int) -> int:
        """Finish the record, and give the exit status."""
        record = self._run_record.record
        story = self._story(own_status)
        account.take_ending(record, story)
        self._compare_with_earlier(record)
        account.conclude(record, story)
        if record.tests or record.findings:
            self._write(self._run_record.finish)
        if self._write_error:
            account.take_write_error(record, story, self._write_error)
        return account.exit_status_of_pytest(record, story)

    @pytest.hookimpl(tryfirst=True)  # because JUnit's file is written in this hook too
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Finish the record, set pytest's exit status, and show any failure of the run as a whole."""
        option = self._config.option
        if option.collectonly or option.showfixtures or option.show_fixtures_per_test:
            return
        session.exitstatus = self._conclude(session.exitstatus)
        failed = [each for each in self._run_record.record.findings if each.asserted and is_failure(each.verdict)]
        if failed and not any(report.failed for report in self._uncollected):
            telling.fail_the_run(self._config, failed)

    def pytest_unconfigure(self) -> None:
        remove_scratch(self._setup.run_folder)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        record = self._run_record.record
        if record.tests or record.findings:
            terminalreporter.write_line("")
            terminalreporter.section("qnnval")
            if self._setup.reference:
                terminalreporter.write_line(f"against {self._setup.reference}")
            path = None if self._write_error else self._run_record.path
            for verdict, line in summary_lines(record, path):
                markup = {_COLOURS.get(verdict, "red"): True} if verdict else {}
                terminalreporter.write_line(line, **markup)
