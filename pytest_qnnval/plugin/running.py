"""The part of the plugin that runs tests, in the main process or in an xdist worker."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest

from ..bench.bench import Bench
from ..bench.lab import Lab
from ..bench.visit import Visit
from ..compile.options import check_p, parse_p_list
from ..config.files import as_path
from ..config.per_device import for_device
from ..config.runs import DEFAULT_RESULTS
from ..config.settings import Choice, Settings
from ..errors import QnnvalError, UsageError, Verdict
from ..records.diff import Differ, Stored
from ..records.record import FILE_NAME, Record
from ..records.results import Problem, Waiver
from ..records.waivers import read_waivers
from ..reports import junit
from ..reports.progress import Progress
from . import outcomes

_VISIT = pytest.StashKey[Visit]()
_VERDICT = pytest.StashKey[Verdict]()


def _test_id(item: pytest.Item) -> str:
    """Without the group that xdist appends, so that records do not depend on how tests were distributed."""
    return item.nodeid.rpartition("@")[0] if item.nodeid.rfind("@") > item.nodeid.rfind("]") else item.nodeid


def _p_id(point: Any) -> str:
    return "P" + (",".join(f"{key}={p}" for key, p in point.items()) if isinstance(point, dict) else str(point))


class Running:
    def __init__(self, config: pytest.Config, run_name: str) -> None:
        self._config = config
        self._option = config.option
        results = self.path_option("qnn_results") or config.rootpath / DEFAULT_RESULTS
        self.run_folder = results / run_name
        self._terminal: int | None = None
        self._progress = Progress(self._write, verbose=config.option.verbose > 0)

    def path_option(self, name: str) -> Path | None:
        written = getattr(self._option, name)
        return self._config.invocation_params.dir / as_path(written) if written else None

    @cached_property
    def settings(self) -> Settings:
        option = self._option
        folder = self._config.inipath.parent if self._config.inipath else self._config.rootpath
        return Settings(self.path_option("qnn_config"), folder, option.qnn_sdk, option.qnn_require_hardware)

    @cached_property
    def _choices(self) -> dict[str, Choice]:
        return {choice.name: choice for choice in self.settings.select(self._option.qnn_device or ())}

    @cached_property
    def _p_option(self) -> list[int] | None:
        written = self._option.qnn_p
        return parse_p_list(",".join(written), self.settings.p_points) if written else None

    @cached_property
    def lab(self) -> Lab:
        option = self._option
        keep_golden = option.qnn_keep_golden or bool(self._against and self._against.has_golden)
        old_sdk = self.settings.sdk(option.qnn_upgrade_from) if option.qnn_upgrade_from else None
        return Lab(self.settings, self._config.hook, self.run_folder, self._progress, keep_golden, old_sdk)

    @cached_property
    def waivers(self) -> list[Waiver]:
        return read_waivers(self.settings.waivers) if self._against or self._option.qnn_upgrade_from else []

    @cached_property
    def _against(self) -> Stored | None:
        path = self.path_option("qnn_against")
        return Stored.at(path, ignoring=self.run_folder) if path else None

    def differ(self, record: Record) -> Differ | None:
        return (
            Differ(self._against, Stored(record, self.run_folder / FILE_NAME), self.waivers) if self._against else None
        )

    def check_options(self) -> None:
        try:
            _ = self._choices, self._p_option, self.lab, self.waivers, self._per_test_differ
            if self._option.qnn_sdk:
                self.settings.build_sdk()
        except QnnvalError as error:
            raise pytest.UsageError(str(error)) from None

    @cached_property
    def _per_test_differ(self) -> Differ | None:
        return self.differ(Record(version="", started=""))

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        try:
            self._parametrize(metafunc)
        except QnnvalError as error:
            raise pytest.Collector.CollectError(str(error)) from None

    def _parametrize(self, metafunc: pytest.Metafunc) -> None:
        marker = metafunc.definition.get_closest_marker("qnn_p_points")
        if marker and (marker.kwargs or "qnn_p" not in metafunc.fixturenames):
            raise UsageError(
                f"{metafunc.definition.name} is marked qnn_p_points, which takes P values and needs the qnn_p fixture."
            )
        if "qnn" in metafunc.fixturenames:
            can_group = self._config.pluginmanager.has_plugin("xdist")
            devices = [
                pytest.param(
                    name, marks=[pytest.mark.xdist_group(name)] if can_group and len(choice.members) == 1 else []
                )
                for name, choice in self._choices.items()
            ]
            metafunc.parametrize("_qnn_device", devices, indirect=True)
        if "qnn_p" in metafunc.fixturenames:
            points = self._p_option or (marker and marker.args) or self.settings.p_points
            for point in points:
                for value in point.values() if isinstance(point, dict) else [point]:
                    check_p(value, self.settings.p_points)
            metafunc.parametrize("qnn_p", points, indirect=True, ids=_p_id)

    def bench(self, item: pytest.Item, device: str | None) -> Iterator[Bench]:
        if device is None and len(self._choices) > 1:
            raise UsageError("With several devices, qnn must be an argument of the test or of one of its fixtures.")
        choice = self._choices[device or next(iter(self._choices))]
        folders = [item.path.parent, self._config.rootpath, Path.cwd()]
        visit = item.stash[_VISIT] = Visit(self.lab, choice, _test_id(item), folders)
        with self._progress, closing(visit):
            with suppress(QnnvalError):  # raised again in the call, where it fails the test instead of its setup
                _ = visit.context
            yield Bench(visit)

    def _write(self, line: str) -> None:
        if self._terminal is not None:
            os.write(self._terminal, f"\n{line} ".encode(errors="replace"))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._terminal = os.dup(2)  # between tests nothing is captured, so this is the real one
        try:
            return (yield)
        finally:
            terminal, self._terminal = self._terminal, None
            os.close(terminal)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if visit := item.stash.get(_VISIT, None):
            device, arguments = visit.context.target.config, getattr(item, "funcargs", {})
            if "qnn_p" in arguments:
                arguments["qnn_p"] = for_device(arguments["qnn_p"], device, "qnn_p_points")

    @pytest.hookimpl(wrapper=True, specname="pytest_runtest_call")
    def pytest_runtest_call_and_conclude(self, item: pytest.Item) -> Generator[None, None, None]:
        yield
        if visit := item.stash.get(_VISIT, None):
            if self._per_test_differ:
                visit.defer(self._per_test_differ.changes(visit.entry(Verdict.PASS)))
            visit.raise_deferred()
            outcomes.warn(item, visit)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if (visit := item.stash.get(_VISIT, None)) is None:
            return report
        if call.when == "call" or not report.passed:
            item.stash[_VERDICT] = outcomes.settle(item, call, report, visit)
        if call.when == "setup" and report.passed:
            # This is what stays in the record if the process dies during the test.
            entry = visit.entry(Verdict.INFRASTRUCTURE)
            entry.checks = [Problem(verdict=Verdict.INFRASTRUCTURE, summary="the test did not finish")]
        else:
            entry = visit.entry(item.stash.get(_VERDICT, Verdict.NOT_JUDGED))
        if call.when == "teardown":
            report.user_properties += junit.properties(entry)
            del item.stash[_VISIT]
        uses_p = "qnn_p" in getattr(item, "fixturenames", ())
        # xdist sends a report's attributes to the main process as they are.
        vars(report).update(qnnval_entry=msgspec.json.encode(entry).decode(), qnnval_uses_p=uses_p)
        return report

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        for verdict in (Verdict.INFRASTRUCTURE, Verdict.INCONCLUSIVE):
            if report.failed and report.when == "call" and str(report.longrepr).startswith(verdict.label):
                return "failed", "F", f"FAILED ({verdict})"
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if "lab" in vars(self):
            try:
                self.lab.close()
            except QnnvalError as error:
                self._config.issue_config_time_warning(pytest.PytestWarning(str(error)), stacklevel=2)
