"""`--qnn-build-only`: tests are run for their builds alone. None passes, and no record is written."""

import shutil
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pluggy
import pytest

from .. import hooks
from ..config.per_device import for_device
from ..errors import QnnvalError
from ..session.bench import Bench
from ..session.building import BuildingBench, BuildRun, CannotGoOn
from .device_tests import DeviceTests, parameters_of
from .reporter import innermost_test_line
from .selection import Selection
from .setup import Setup

_RUN = pytest.StashKey[BuildRun]()


class _TestBody(NamedTuple):
    """What tests have in common if they differ only in their P point."""

    parent: object
    function: str
    other_parameters: tuple[int, ...]
    """The `id` of each value, since values need not be hashable."""


class Building(DeviceTests):
    """The plugin that gives each test a `qnn` which only builds, and deselects the tests that use none."""

    keeps_a_device_to_a_worker = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.run_folder = Path(tempfile.mkdtemp(prefix="qnnval-"))  # there are no results to keep
        self._points: dict[pytest.Item, list[Any]] = {}
        """For the first test of each body, the P points of all the tests of that body."""

    def _hooks(self) -> Any:
        """Hooks without any implementation. The project's own are for its devices, which are not contacted."""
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
        """Tell the first test of each body and device the P points of the others, so that it builds all at once."""
        if hasattr(self.setup.config, "workerinput"):
            return Selection([])  # xdist spreads the tests, so each builds its own
        firsts: dict[_TestBody, pytest.Item] = {}
        for item in items:
            parameters = parameters_of(item)
            if isinstance(item, pytest.Function) and "qnn_p" in parameters:
                others = tuple(id(value) for name, value in parameters.items() if name != "qnn_p")
                first = firsts.setdefault(_TestBody(item.parent, item.originalname, others), item)
                self._points.setdefault(first, []).append(parameters["qnn_p"])
        return Selection([])

    def bench(self, item: pytest.Item, device: str | None) -> Iterator[Bench]:
        group = self._group(item)
        points = []
        with suppress(QnnvalError):  # raised again by the test that it belongs to
            points = [for_device(point, group.members[0], "qnn_p_points") for point in self._points.get(item, ())]
        run = BuildRun(self.session, group, self.setup.test_id(item), self._folders(item))
        item.stash[_RUN] = run
        with self._progress, closing(run):
            yield BuildingBench(run, points)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        """Give the test its device's entry, if its P point is a mapping by device."""
        arguments = getattr(item, "funcargs", {})
        if "qnn_p" in arguments:
            arguments["qnn_p"] = for_device(arguments["qnn_p"], self._group(item).members[0], "qnn_p_points")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Show a test as built if it ran to its end, or if it stopped only for want of real results."""
        report = yield
        run = item.stash.get(_RUN, None)
        error = call.excinfo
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
        line = (item.location[1] or 0) + 1
        report.longrepr = (str(item.path), line, "built only: nothing was validated")

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return ("built", "b", "BUILT") if hasattr(report, "qnnval_built") else None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line("")
        terminalreporter.section("qnnval")
        built = terminalreporter.stats.get("built", ())
        stops = [report.qnnval_stop for report in built if hasattr(report, "qnnval_stop")]
        for stop in stops:
            terminalreporter.write_line(f"warning: {stop}", yellow=True)
        if stops:
            terminalreporter.write_line("What such a test builds after that line was not made. Build it earlier.")
        folder = self.setup.path_option("qnn_builds") or self.setup.settings.cache.root
        terminalreporter.write_line(f"Nothing was validated. The builds are in {folder}")

    def pytest_unconfigure(self) -> None:
        shutil.rmtree(self.setup.run_folder, ignore_errors=True)
