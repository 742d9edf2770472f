"""The part of the plugin that runs tests, in the main process or in an xdist worker."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ..config.p_points import check_p
from ..config.per_device import for_device
from ..config.settings import DeviceGroup
from ..errors import QnnvalError, UsageError, Verdict
from ..reports import junit
from ..reports.progress import Progress
from ..session.bench import Bench
from ..session.session import Session
from ..session.test_run import TestRun
from .account import Account
from .selection import Selection
from .setup import Setup
from .time_limit import timer_stopped

_ACCOUNT = pytest.StashKey[Account]()
_Wrapper = Generator[None, None, None]


def _p_id(point: Any) -> str:
    return "P" + (",".join(f"{key}={p}" for key, p in point.items()) if isinstance(point, dict) else str(point))


class Running:
    """Gives each test that uses `qnn` its devices and its account."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._terminal: int | None = None
        self._progress = Progress(self._write, verbose=setup.option.verbose > 0)
        self._selected: set[pytest.Item] = set()

    @cached_property
    def session(self) -> Session:
        setup, option = self.setup, self.setup.option
        keep_golden = option.qnn_keep_golden or bool(setup.reference and setup.reference.has_golden)
        old_sdk = setup.settings.sdk(option.qnn_upgrade_from) if option.qnn_upgrade_from else None
        return Session(setup.settings, setup.config.hook, setup.run_folder, self._progress, keep_golden, old_sdk)

    def check_options(self) -> None:
        try:
            self.setup.check_options()
            _ = self.session
        except QnnvalError as error:
            raise pytest.UsageError(str(error)) from None

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        try:
            self._parametrize(metafunc)
        except QnnvalError as error:
            raise pytest.Collector.CollectError(str(error)) from None

    def _parametrize(self, metafunc: pytest.Metafunc) -> None:
        self.setup.check_applies_to(metafunc.definition.path.parent)
        marker, valid = metafunc.definition.get_closest_marker("qnn_p_points"), self.setup.settings.p_points
        if marker and (marker.kwargs or "qnn_p" not in metafunc.fixturenames):
            raise UsageError(
                f"{metafunc.definition.name} is marked qnn_p_points, which takes P values and needs the qnn_p fixture."
            )
        if "_qnn_device" in metafunc.fixturenames:
            can_group = self.setup.config.pluginmanager.has_plugin("xdist")
            devices = [
                pytest.param(
                    name, marks=[pytest.mark.xdist_group(name)] if can_group and len(group.members) == 1 else []
                )
                for name, group in self.setup.groups.items()
            ]
            metafunc.parametrize("_qnn_device", devices, indirect=True)
        if "qnn_p" in metafunc.fixturenames:
            points = self.setup.p_option or (marker and marker.args) or valid
            for point in points:
                for value in point.values() if isinstance(point, dict) else [point]:
                    check_p(value, valid)
            metafunc.parametrize("qnn_p", points, indirect=True, ids=_p_id)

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

    def _group(self, item: pytest.Item) -> DeviceGroup:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        return self.setup.groups[parameters.get("_qnn_device") or next(iter(self.setup.groups))]

    def _test_run(self, item: pytest.Item) -> TestRun:
        folders = [item.path.parent, self.setup.root, self.setup.config.rootpath, Path.cwd()]
        return TestRun(self.session, self._group(item), self.setup.test_id(item), folders, partial(timer_stopped, item))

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

    def _write(self, line: str) -> None:
        if self._terminal is not None:
            os.write(self._terminal, f"\n{line} ".encode(errors="replace"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._terminal = os.dup(2)  # between tests nothing is captured, so this is the real one
        try:
            return (yield)
        except pytest.exit.Exception as stop:
            if hasattr(self.setup.config, "workerinput"):
                stop.returncode = None  # xdist ends in an internal error if a worker gives any status of its own
            raise
        finally:
            terminal, self._terminal = self._terminal, None
            os.close(terminal)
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

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if "session" in vars(self):
            try:
                self.session.close()
            except QnnvalError as error:
                self.setup.config.issue_config_time_warning(pytest.PytestWarning(str(error)), stacklevel=2)
