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
from ..session.bench import Bench
from ..session.test_run import TestRun
from .account import Account
from .device_tests import DeviceTests
from .selection import Selection
from .setup import Setup
from .time_limit import timer_stopped

_ACCOUNT = pytest.StashKey[Account]()
_Wrapper = Generator[None, None, None]


class Running(DeviceTests):
    """Gives each test that uses `qnn` its device and its account."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._selected: set[pytest.Item] = set()

    def select(self, items: Sequence[pytest.Item]) -> Selection:
        """Take note of the selected tests that use `qnn`, each of which gets an entry whatever becomes of it."""
        try:
            for item in items:
                self.setup.check_applies_to(item.path.parent)
            selection = [(item.nodeid, self._test_run(item).entry(Verdict.NOT_JUDGED)) for item in items]
        except QnnvalError as error:
            raise pytest.UsageError(str(error)) from None
        self._selected.update(items)
        return selection

    def _test_run(self, item: pytest.Item) -> TestRun:
        waiting = partial(timer_stopped, item)
        return TestRun(self.session, self._group(item), self.setup.test_id(item), self._folders(item), waiting)

    def _open_account(self, item: pytest.Item) -> Account:
        earlier = item.stash.get(_ACCOUNT, None)
        account = item.stash[_ACCOUNT] = Account(item, self._test_run(item), self.setup.differ)
        for check in earlier.failed_checks if earlier else ():
            account.test_run.bind(account.test_run.note(check.verdict, f"an earlier attempt failed: {check.summary}"))
        return account

    def bench(self, item: pytest.Item, device: str | None) -> Iterator[Bench]:
        if item not in self._selected:  # it asked for the fixture by name, while it ran
            self._selected.add(item)
            self._open_account(item).is_in_phase = True
        if device is None and len(self.setup.groups) > 1:
            raise UsageError("With several devices, qnn must be an argument of the test or of one of its fixtures.")
        test_run = item.stash[_ACCOUNT].test_run
        test_run.folders = [*test_run.folders[:-1], Path.cwd()]  # an earlier fixture may have changed it
        with self._progress, closing(test_run):
            with suppress(QnnvalError):  # raised again in the call, where it fails the test instead of its setup
                _ = test_run.context
            yield Bench(test_run)

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_account(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if _ACCOUNT in item.stash:
                del item.stash[_ACCOUNT]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> _Wrapper:
        if item in self._selected:
            self._open_account(item)
        return (yield from self._phase(item))

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_call")
    def pytest_runtest_call_phase(self, item: pytest.Item) -> _Wrapper:
        return (yield from self._phase(item))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> _Wrapper:
        return (yield from self._phase(item))

    @staticmethod
    def _phase(item: pytest.Item) -> _Wrapper:
        if account := item.stash.get(_ACCOUNT, None):
            account.is_in_phase = True
        try:
            return (yield)
        finally:
            if account := item.stash.get(_ACCOUNT, None):
                account.is_in_phase = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        arguments = getattr(item, "funcargs", {})
        if account := item.stash.get(_ACCOUNT, None):
            device = account.test_run.context.device
            if "qnn_p" in arguments:
                arguments["qnn_p"] = for_device(arguments["qnn_p"], device, "qnn_p_points")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        account = item.stash.get(_ACCOUNT, None)
        if account and (entry := account.take(call, report)):
            if call.when == "teardown":
                report.user_properties += junit.properties(entry)
            uses_p = "qnn_p" in getattr(item, "fixturenames", ())
            # xdist sends a report's attributes to the main process as they are.
            vars(report).update(qnnval_entry=msgspec.json.encode(entry).decode(), qnnval_uses_p=uses_p)
        return report

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        verdict = getattr(report, "qnnval_verdict", None)
        if report.failed and report.when == "call" and verdict in (Verdict.INFRASTRUCTURE, Verdict.INCONCLUSIVE):
            return "failed", "F", f"FAILED ({verdict})"
        return None
