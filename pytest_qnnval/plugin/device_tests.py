"""What running tests and only building for them share: their devices, their P points and their progress."""

import os
from collections.abc import Generator, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from ..config.p_points import check_p
from ..config.settings import DeviceGroup
from ..errors import QnnvalError, UsageError
from ..reports.progress import Progress
from ..session.bench import Bench
from ..session.session import Session
from .selection import Selection
from .setup import Setup


def parameters_of(item: pytest.Item) -> dict[str, Any]:
    """The values with which a test is parametrized, by name."""
    callspec = getattr(item, "callspec", None)
    return dict(getattr(callspec, "params", {}))


def _p_id(point: Any) -> str:
    """A P point's part of a test's id, such as `P13` or `Pphone=6,ride=13`."""
    if isinstance(point, dict):
        return "P" + ",".join(f"{key}={p}" for key, p in point.items())
    return f"P{point!s}"


class DeviceTests:
    """The base of `Running` and `Building`. It parametrizes tests, in the main process or in an xdist worker."""

    keeps_a_device_to_a_worker = True
    """Whether the tests of one device are marked as one group for xdist."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._terminal: int | None = None
        """While a test runs, a descriptor of the real standard error, past pytest's capture."""
        self._progress = Progress(self._write, verbose=setup.option.verbose > 0)

    @cached_property
    def session(self) -> Session:
        """This process's devices and settings."""
        setup, option = self.setup, self.setup.option
        keep_golden = option.qnn_keep_golden
        if not keep_golden and setup.reference:
            keep_golden = bool(setup.reference.has_golden)
        old_sdk = setup.settings.sdk(option.qnn_upgrade_from) if option.qnn_upgrade_from else None
        return Session(
            settings=setup.settings,
            hooks=self._hooks(),
            run_folder=setup.run_folder,
            progress=self._progress,
            keep_golden=keep_golden,
            upgrade_from=old_sdk,
            supply=setup.supply,
        )

    def _hooks(self) -> Any:
        """The caller of the project's `pytest_qnn_` hooks."""
        return self.setup.config.hook

    def check_options(self) -> None:
        """Refuse bad options now, before any test is collected."""
        try:
            self.setup.check_options()
            _ = self.session
        except QnnvalError as error:
            raise pytest.UsageError(str(error)) from None

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        """Make a test run once for each device and each P point that it asks for."""
        try:
            self._parametrize(metafunc)
        except QnnvalError as error:
            raise pytest.Collector.CollectError(str(error)) from None

    def _parametrize(self, metafunc: pytest.Metafunc) -> None:
        self.setup.check_applies_to(metafunc.definition.path.parent)
        marker = metafunc.definition.get_closest_marker("qnn_p_points")
        valid = self.setup.settings.p_points
        if marker and (marker.kwargs or "qnn_p" not in metafunc.fixturenames):
            raise UsageError(
                f"{metafunc.definition.name} is marked qnn_p_points, which takes P values and needs the qnn_p fixture."
            )
        if "_qnn_device" in metafunc.fixturenames:
            devices = [pytest.param(name, marks=self._marks(group)) for name, group in self.setup.groups.items()]
            metafunc.parametrize("_qnn_device", devices, indirect=True)
        if "qnn_p" in metafunc.fixturenames:
            marked = marker.args if marker else ()
            points = self.setup.p_option or marked or valid
            for point in points:
                values = point.values() if isinstance(point, dict) else [point]
                for value in values:
                    check_p(value, valid)
            metafunc.parametrize("qnn_p", points, indirect=True, ids=_p_id)

    def _marks(self, group: DeviceGroup) -> list[pytest.MarkDecorator]:
        """The mark that keeps a single device's tests to one xdist worker. A pool's tests may be spread."""
        has_xdist = self.setup.config.pluginmanager.has_plugin("xdist")
        if self.keeps_a_device_to_a_worker and has_xdist and len(group.members) == 1:
            return [pytest.mark.xdist_group(group.name)]
        return []

    def select(self, items: Sequence[pytest.Item]) -> Selection:
        """Take note of the selected tests that use `qnn`, and give the entries that the record is to have."""
        raise NotImplementedError

    def bench(self, item: pytest.Item, device: str | None) -> Iterator[Bench]:
        """The body of the `qnn` fixture: yield the test's `Bench`, and clean up after it."""
        raise NotImplementedError

    def _group(self, item: pytest.Item) -> DeviceGroup:
        """A test's device or pool. One that is not parametrized by device gets the first."""
        name = parameters_of(item).get("_qnn_device") or next(iter(self.setup.groups))
        return self.setup.groups[name]

    def _folders(self, item: pytest.Item) -> list[Path]:
        """Where a test's relative paths are looked up. The working folder is last."""
        return [item.path.parent, self.setup.root, self.setup.config.rootpath, Path.cwd()]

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

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if "session" in vars(self):  # only if it was ever opened
            try:
                self.session.close()
            except QnnvalError as error:
                self.setup.config.issue_config_time_warning(pytest.PytestWarning(str(error)), stacklevel=2)
