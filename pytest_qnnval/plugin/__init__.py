"""The pytest entry point. Everything else is imported only once a test or an option needs it."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from ..config.runs import DEFAULT_RESULTS, new_run_name

if TYPE_CHECKING:
    from ..session.bench import Bench
    from .device_tests import DeviceTests
    from .recording import Recording

_SHARED = pytest.StashKey[dict[str, str]]()
"""What the main process decides for itself and for all xdist workers."""
_COLLECTED = pytest.StashKey[list[pytest.Item]]()
_EARLY_END = pytest.StashKey[str]()
_PREFIX = "qnnval-"
RECORDING = f"{_PREFIX}recording"
_VALUED_OPTIONS = {
    "--qnn-config": ("FILE", "the devices file (default: devices.toml at or above the pytest configuration)"),
    "--qnn-device": ("NAME", "a device name, tag or pool; may be repeated"),
    "--qnn-sdk": ("SDK", "the build SDK: a folder, or a name under [sdks]"),
    "--qnn-p": ("P[,P]", "P points to use instead of those of the qnn_p_points marker"),
    "--qnn-results": ("DIR", f"where records and evidence go (default: {DEFAULT_RESULTS})"),
    "--qnn-builds": ("DIR", "the only source of builds; with --qnn-build-only, where they go"),
    "--qnn-against": ("RECORD", "fail what changed or vanished since this record"),
    "--qnn-upgrade-from": ("SDK", "also compare each binary that a test uses with this older SDK's"),
}
_REPEATABLE = ("--qnn-device", "--qnn-p")


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    from .. import hooks

    pluginmanager.add_hookspecs(hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("qnnval", "validation on Qualcomm NPUs").addoption
    for name, (value, text) in _VALUED_OPTIONS.items():
        add(name, metavar=value, action="append" if name in _REPEATABLE else "store", help=text)
    add("--qnn-build-only", action="store_true", help="make the tests' builds, and contact no device")
    add("--qnn-keep-golden", action="store_true", help="keep every compared tensor in the results folder")
    add("--qnn-require-hardware", action="store_true", help="fail whatever is emulated, skipped or not judged")
    parser.addini("qnn_config", "the default of --qnn-config, relative to this file", default=None)
    parser.addini("qnn_device", "the default of --qnn-device: one or several", type="args", default=None)
    parser.addini("qnn_results", "the default of --qnn-results, relative to this file", default=None)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, None, None]:
    early_config.add_cleanup(lambda: _record_early_end(early_config))
    if not _VALUED_OPTIONS.keys().isdisjoint(args):
        from .spelling import Restart

        if (restart := Restart(early_config, _VALUED_OPTIONS)).is_needed:
            restart.take_over(early_config, parser, args)
    return (yield)


def _record_early_end(config: pytest.Config) -> None:
    """No hook tells of bad arguments or of a conftest that cannot be imported, but clean-ups run as they propagate."""
    error = sys.exception()
    cause = config.stash.get(_EARLY_END, None)
    if isinstance(error, pytest.UsageError) or type(error).__name__ == "ConftestImportFailure":
        cause = str(error).strip()
    if cause and not hasattr(config, "workerinput"):
        from .refusal import record_refusal

        record_refusal(config, config.stash.get(_SHARED, {"run": new_run_name()}), cause)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "qnn_p_points(*p): run once for each P point as qnn_p (default: all valid)")
    worker = getattr(config, "workerinput", None)
    config.stash[_SHARED] = (worker or {}).get("qnnval") or {"run": new_run_name()}
    # An empty value, as from an unset shell variable, must be refused and not pass for no option.
    if any(value not in (None, False) for name, value in vars(config.option).items() if name.startswith("qnn_")):
        _running(config).check_options()
    if worker is None and not config.option.qnn_build_only:
        config.pluginmanager.register(_Watcher(config), f"{_PREFIX}watcher")


def _running(config: pytest.Config) -> DeviceTests:
    from .building import Building
    from .device_tests import DeviceTests
    from .running import Running
    from .setup import Setup
    from .time_limit import TimerWatch

    if not config.pluginmanager.has_plugin(f"{_PREFIX}running"):
        kind = Building if config.option.qnn_build_only else Running
        config.pluginmanager.register(kind(Setup(config, config.stash[_SHARED])), f"{_PREFIX}running")
        config.pluginmanager.register(TimerWatch(), f"{_PREFIX}timers")
    found = config.pluginmanager.get_plugin(f"{_PREFIX}running")
    assert isinstance(found, DeviceTests)
    return found


def _uses_qnn(item: pytest.Item) -> bool:
    return "_qnn_device" in getattr(item, "fixturenames", ())


def pytest_itemcollected(item: pytest.Item) -> None:
    item.config.stash.setdefault(_COLLECTED, []).append(item)


def _deselected(session: pytest.Session) -> list[str]:
    """All that was collected and will not run, even if a plugin dropped it without telling pytest."""
    selected, setup = set(session.items), _running(session.config).setup
    left_out = [item for item in session.config.stash.get(_COLLECTED, []) if item not in selected]
    left_out.sort(key=lambda item: not _uses_qnn(item))
    return [setup.test_id(item) for item in left_out]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    if items := list(filter(_uses_qnn, session.items)):
        selection = _running(config).select(items)
        selection.deselected = _deselected(session)
        if watcher := config.pluginmanager.get_plugin(f"{_PREFIX}watcher"):
            watcher.recording.expect(selection)
        elif file := config.stash[_SHARED].get("selection"):
            from .selection import hand_over

            hand_over(selection, file)


class _Watcher:
    """In the main process, starts the record at the first sign that this run uses the plugin."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._shared = config.stash[_SHARED]
        self._recording: Recording | None = None
        self._uncollected: list[pytest.CollectReport] = []
        if config.pluginmanager.has_plugin(f"{_PREFIX}running"):
            _ = self.recording

    @property
    def recording(self) -> Recording:
        from .recording import Recording

        if self._recording is None:
            self._recording = Recording(_running(self._config).setup, self._uncollected)
            self._config.pluginmanager.register(self._recording, RECORDING)
        return self._recording

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            from .uncollected import may_use_qnn

            self._uncollected.append(report)
            if may_use_qnn(self._config, report):
                _ = self.recording

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._recording or hasattr(report, "qnnval_entry"):
            self.recording.take(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        import tempfile

        self._shared.setdefault("selection", os.path.join(tempfile.gettempdir(), f"qnnval-{os.urandom(12).hex()}"))
        node.workerinput["qnnval"] = self._shared

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        if os.path.exists(self._shared["selection"]):
            from .selection import take_over

            self.recording.expect(take_over(self._shared["selection"]))

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        is_in_use = self._config.pluginmanager.has_plugin(f"{_PREFIX}running")
        if is_in_use and exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            self._config.stash[_EARLY_END] = "no test was selected"
        elif exitstatus == pytest.ExitCode.INTERRUPTED and any(report.failed for report in self._uncollected):
            self._config.stash[_EARLY_END] = "its tests could not be collected"

    def pytest_unconfigure(self) -> None:
        if os.path.exists(file := self._shared.get("selection", "")):
            os.unlink(file)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if {"_qnn_device", "qnn_p"} & set(metafunc.fixturenames) or metafunc.definition.get_closest_marker("qnn_p_points"):
        _running(metafunc.config).parametrize(metafunc)


@pytest.fixture
def _qnn_device(request: pytest.FixtureRequest) -> str | None:
    return getattr(request, "param", None)


@pytest.fixture
def qnn(request: pytest.FixtureRequest, _qnn_device: str | None) -> Iterator[Bench]:
    """One device, held for the whole test. The test runs once for each selected device."""
    yield from _running(request.config).bench(request.node, _qnn_device)


@pytest.fixture
def qnn_p(request: pytest.FixtureRequest) -> Any:
    """Each P point of the test's qnn_p_points marker, or of --qnn-p."""
    return request.param
