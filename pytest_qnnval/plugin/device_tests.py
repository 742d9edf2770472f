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


def _p_id(point: Any) -> str:
    return "P" + (",".join(f"{key}={p}" for key, p in point.items()) if isinstance(point, dict) else str(point))


class DeviceTests:
    """Gives each test that uses `qnn` its parameters, in the main process or in an xdist worker."""

    keeps_a_device_to_a_worker = True

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._terminal: int | None = None
        self._progress = Progress(self._write, verbose=setup.option.verbose > 0)

    @cached_property
    def session(self) -> Session:
        setup, option = self.setup, self.setup.option
        keep_golden = option.qnn_keep_golden or bool(setup.reference and setup.reference.has_golden)
        old_sdk = setup.settings.sdk(option.qnn_upgrade_from) if option.qnn_upgrade_from else None
        return Session(
            setup.settings, self._hooks(), setup.run_folder, self._progress, keep_golden, old_sdk, supply=setup.supply
        )

    def _hooks(self) -> Any:
        return self.setup.config.hook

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
            can_group = self.keeps_a_device_to_a_worker and self.setup.config.pluginmanager.has_plugin("xdist")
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
        """Take note of the selected tests that use `qnn`, and give the entries that the record is to have."""
        raise NotImplementedError

    def bench(self, item: pytest.Item, device: str | None) -> Iterator[Bench]:
        raise NotImplementedError

    def _group(self, item: pytest.Item) -> DeviceGroup:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        return self.setup.groups[parameters.get("_qnn_device") or next(iter(self.setup.groups))]

    def _folders(self, item: pytest.Item) -> list[Path]:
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
        if "session" in vars(self):
            try:
                self.session.close()
            except QnnvalError as error:
                self.setup.config.issue_config_time_warning(pytest.PytestWarning(str(error)), stacklevel=2)
