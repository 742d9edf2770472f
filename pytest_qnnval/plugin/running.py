"""The part of the plugin that runs tests, in the main process or in an xdist worker."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import msgspec
import pytest

from ..config.per_device import for_device
from ..errors import QnnvalError, UsageError, Verdict
from ..reports import junit
from ..session import account
from ..session.bench import Bench
from ..session.test_run import TestRun
from . import RECORDING, unfinished
from .device_tests import DeviceTests
from .reporter import Reporter
from .selection import Selection
from .setup import Setup
from .time_limit import timer_stopped

_REPORTER = pytest.StashKey[Reporter]()
_Wrapper = Generator[None, None, None]


class Running(DeviceTests):
    """The plugin that gives each test that uses `qnn` its device, and a `Reporter` that follows its phases."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._selected: set[pytest.Item] = set()

    def select(self, items: Sequence[pytest.Item]) -> Selection:
        """Take note of the selected tests that use `qnn`, each of which gets an entry whatever becomes of it."""
        try:
            for item in items:
                self.setup.check_applies_to(item.path.parent)
            entries = [(item.nodeid, self._test_run(item).entry(Verdict.NOT_JUDGED)) for item in items]
        except QnnvalError as error:
            raise pytest.UsageError(str(error)) from None
        self._selected.update(items)
        return Selection(entries)

    def _test_run(self, item: pytest.Item) -> TestRun:
        waiting = partial(timer_stopped, item)
        return TestRun(self.session, self._group(item), self.setup.test_id(item), self._folders(item), waiting)

    def _open_reporter(self, item: pytest.Item) -> Reporter:
        """Begin an attempt at a test. If a plugin runs it again, the earlier attempt's failures are carried over."""
        test_run = self._test_run(item)
        if _REPORTER in item.stash:
            account.take_earlier_attempt(test_run.story, item.stash[_REPORTER].test_run.story)
        test_run.on_failure = partial(self._keep_unfinished, item, test_run)
        item.stash[_REPORTER] = Reporter(item, test_run, self.setup.differ)
        return item.stash[_REPORTER]

    def _keep_unfinished(self, item: pytest.Item, test_run: TestRun) -> None:
        """Save a test's entry as it stands, so that a failure is not lost if the test never ends."""
        entry = test_run.entry(Verdict.NOT_JUDGED)
        recording = item.config.pluginmanager.get_plugin(RECORDING)
        if recording:
            recording.note_under_way(item.nodeid, entry)
        else:
            unfinished.leave(self.setup.run_folder, item.nodeid, entry)

    def bench(self, item: pytest.Item, device: str | None) -> Iterator[Bench]:
        """The body of the `qnn` fixture: wait for the device, yield a `Bench` on it, and then release it."""
        if item not in self._selected:  # it asked for the fixture by name, while it ran
            self._selected.add(item)
            self._open_reporter(item).is_in_phase = True
        if device is None and len(self.setup.groups) > 1:
            raise UsageError("With several devices, qnn must be an argument of the test or of one of its fixtures.")
        test_run = item.stash[_REPORTER].test_run
        # The last folder is the working folder, which an earlier fixture may have changed.
        test_run.folders = [*test_run.folders[:-1], Path.cwd()]
        with self._progress, closing(test_run):
            with suppress(QnnvalError):  # raised again in the call, where it fails the test instead of its setup
                _ = test_run.context  # the first use connects to the device, and waits until it is ours
            yield Bench(test_run)

    # `specname` gives a hook a second implementation here, beside that of the base class or the one further down.
    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_account(self, item: pytest.Item) -> Generator[None, object, object]:
        """Drop a test's reporter once the test is over."""
        try:
            return (yield)
        finally:
            if _REPORTER in item.stash:
                del item.stash[_REPORTER]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _Wrapper:
        if item in self._selected:
            self._open_reporter(item)
        return (yield from self._phase(item))

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_call")
    def pytest_runtest_call_phase(self, item: pytest.Item) -> _Wrapper:
        return (yield from self._phase(item))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> _Wrapper:
        return (yield from self._phase(item))

    @staticmethod
    def _phase(item: pytest.Item) -> _Wrapper:
        """Wrap a phase of a test, so that its reporter can tell a subtest's report from the phase's own."""
        if _REPORTER in item.stash:
            item.stash[_REPORTER].is_in_phase = True
        try:
            return (yield)
        finally:
            if _REPORTER in item.stash:  # the fixture may have opened it meanwhile
                item.stash[_REPORTER].is_in_phase = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        """Fail the test if it did not get its device. If `qnn_p` is a mapping by device, pick this device's value."""
        arguments = getattr(item, "funcargs", {})
        if _REPORTER in item.stash:
            device = item.stash[_REPORTER].test_run.context.device
            if "qnn_p" in arguments:
                arguments["qnn_p"] = for_device(arguments["qnn_p"], device, "qnn_p_points")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Let the reporter adjust pytest's report, and attach the test's entry for the main process to record."""
        report = yield
        if _REPORTER not in item.stash:
            return report
        entry = item.stash[_REPORTER].take(call, report)
        if entry:
            if call.when == "teardown":
                report.user_properties += junit.properties(entry)
            uses_p = "qnn_p" in getattr(item, "fixturenames", ())
            # xdist sends a report's attributes to the main process as they are.
            vars(report).update(qnnval_entry=msgspec.json.encode(entry).decode(), qnnval_uses_p=uses_p)
        return report

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """Name the verdict beside FAILED if the failure is not known to be the model's."""
        verdict = getattr(report, "qnnval_verdict", None)
        if report.failed and report.when == "call" and verdict in (Verdict.INFRASTRUCTURE, Verdict.INCONCLUSIVE):
            return "failed", "F", f"FAILED ({verdict})"
        return None
