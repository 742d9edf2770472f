"""`--qnn-build-only`: tests are run for their builds alone. None passes, and no record is written."""

import shutil
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pluggy
import pytest

from .. import hooks
from ..config.per_device import for_device
from ..errors import QnnvalError
from ..session.bench import Bench
from ..session.building import BuildingBench, BuildRun, CannotGoOn
from .device_tests import DeviceTests
from .reporter import innermost_test_line
from .selection import Selection
from .setup import Setup

_RUN = pytest.StashKey[BuildRun]()


def _parameters(item: pytest.Item) -> dict[str, Any]:
    return dict(getattr(getattr(item, "callspec", None), "params", {}))


class Building(DeviceTests):
    """Gives each test that uses `qnn` one that only builds."""

    keeps_a_device_to_a_worker = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.run_folder = Path(tempfile.mkdtemp(prefix="qnnval-"))  # there are no results to keep
        self._points: dict[pytest.Item, list[Any]] = {}

    def _hooks(self) -> Any:
        """None of the project's, which are for its devices."""
        manager = pluggy.PluginManager("pytest")
        manager.add_hookspecs(hooks)
        return manager.hook

    def pytest_report_header(self) -> list[str]:
        return list(self.setup.header())

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        others = {item for item in items if "_qnn_device" not in getattr(item, "fixturenames", ())}
        config.hook.pytest_deselected(items=[item for item in items if item in others])
        items[:] = [item for item in items if item not in others]

    def select(self, items: Sequence[pytest.Item]) -> Selection:
        """The first test of each body and device is told the P points of the others, unless xdist spreads them."""
        firsts: dict[object, pytest.Item] = {}
        for item in () if hasattr(self.setup.config, "workerinput") else items:
            if isinstance(item, pytest.Function) and "qnn_p" in (parameters := _parameters(item)):
                others = [id(value) for name, value in parameters.items() if name != "qnn_p"]
                first = firsts.setdefault((item.parent, item.originalname, *others), item)
                self._points.setdefault(first, []).append(parameters["qnn_p"])
        return Selection([])

    def bench(self, item: pytest.Item, device: str | None) -> Iterator[Bench]:
        group, points = self._group(item), []
        with suppress(QnnvalError):  # raised again by the test that it belongs to
            points = [for_device(point, group.members[0], "qnn_p_points") for point in self._points.get(item, ())]
        run = item.stash[_RUN] = BuildRun(self.session, group, self.setup.test_id(item), self._folders(item))
        with self._progress, closing(run):
            yield BuildingBench(run, points)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        if "qnn_p" in (arguments := getattr(item, "funcargs", {})):
            arguments["qnn_p"] = for_device(arguments["qnn_p"], self._group(item).members[0], "qnn_p_points")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report, run, error = (yield), item.stash.get(_RUN, None), call.excinfo
        if error and isinstance(error.value, QnnvalError):
            if report.failed:
                report.longrepr = f"{error.value}\n\n{innermost_test_line(item, error)}"
        elif error and run and run.has_pretended and (report.failed or hasattr(report, "wasxfail")):
            words = str(error.value) if isinstance(error.value, CannotGoOn) else error.exconly()
            cause = words.partition("\n")[0][:300]
            vars(report)["qnnval_stop"] = f"{item.nodeid} ended at {innermost_test_line(item, error)}: {cause}"
            self._mark_built(item, report)
        elif error is None and call.when == "call":
            self._mark_built(item, report)
        return report

    @staticmethod
    def _mark_built(item: pytest.Item, report: pytest.TestReport) -> None:
        vars(report).pop("wasxfail", None)
        vars(report)["qnnval_built"] = True
        report.outcome = "skipped"
        report.longrepr = (str(item.path), (item.location[1] or 0) + 1, "built only: nothing was validated")

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return ("built", "b", "BUILT") if hasattr(report, "qnnval_built") else None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line("")
        terminalreporter.section("qnnval")
        stops = [each.qnnval_stop for each in terminalreporter.stats.get("built", ()) if hasattr(each, "qnnval_stop")]
        for stop in stops:
            terminalreporter.write_line(f"warning: {stop}", yellow=True)
        if stops:
            terminalreporter.write_line("What such a test builds after that line was not made. Build it earlier.")
        folder = self.setup.path_option("qnn_builds") or self.setup.settings.cache.root
        terminalreporter.write_line(f"Nothing was validated. The builds are in {folder}")

    def pytest_unconfigure(self) -> None:
        shutil.rmtree(self.setup.run_folder, ignore_errors=True)
