"""The pytest entry point: options, fixtures, and the hooks that notice that a run uses them.

pytest loads this in every project, so everything else is imported only once a test or an option needs it. Then
`Running` (or `Building`, under `--qnn-build-only`) gives each test its device, in whichever process runs it, and
`Recording` keeps the record in the main process.

A verdict travels from the one to the other on pytest's reports, so that it also arrives from an xdist worker:

1. `Running` has the test's `Reporter` work out its entry, and attaches that to the report as `qnnval_entry`.
2. `_Watcher` hands each report to `Recording`, which writes the entry into the record.
3. At the end of the run, `Recording` sets the exit status from the record.

What happens inside a test, and the words that this package uses, are described in `session/bench.py`.
"""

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
"""Every test that was collected, selected or not."""
_EARLY_END = pytest.StashKey[str]()
"""Why the run ended before it could check anything."""

# The names under which the parts of this plugin are registered with pytest.
RECORDING = "qnnval-recording"
_DEVICE_TESTS = "qnnval-running"
_TIMERS = "qnnval-timers"
_WATCHER = "qnnval-watcher"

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
    for name, (metavar, text) in _VALUED_OPTIONS.items():
        action = "append" if name in _REPEATABLE else "store"
        add(name, metavar=metavar, action=action, help=text)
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

        restart = Restart(early_config, _VALUED_OPTIONS)
        if restart.is_needed:
            restart.take_over(early_config, parser, args)
    return (yield)


def _record_early_end(config: pytest.Config) -> None:
    """Leave a record of a run that ended before it could check anything.

    This is a clean-up, because no hook tells of bad arguments or of a conftest that cannot be imported, while
    clean-ups run as those errors propagate.
    """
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
    if worker and worker.get("qnnval"):
        config.stash[_SHARED] = worker["qnnval"]
    else:
        config.stash[_SHARED] = {"run": new_run_name()}
    our_options = [value for name, value in vars(config.option).items() if name.startswith("qnn_")]
    # An empty value, as from an unset shell variable, must be refused and not pass for no option.
    if any(value not in (None, False) for value in our_options):
        _device_tests(config).check_options()
    if worker is None and not config.option.qnn_build_only:
        config.pluginmanager.register(_Watcher(config), _WATCHER)


def _device_tests(config: pytest.Config) -> DeviceTests:
    """The plugin that runs or builds the tests that use `qnn`, which the first call registers."""
    from .building import Building
    from .device_tests import DeviceTests
    from .running import Running
    from .setup import Setup
    from .time_limit import TimerWatch

    if not config.pluginmanager.has_plugin(_DEVICE_TESTS):
        kind = Building if config.option.qnn_build_only else Running
        setup = Setup(config, config.stash[_SHARED])
        config.pluginmanager.register(kind(setup), _DEVICE_TESTS)
        config.pluginmanager.register(TimerWatch(), _TIMERS)
    found = config.pluginmanager.get_plugin(_DEVICE_TESTS)
    assert isinstance(found, DeviceTests)
    return found


def _uses_qnn(item: pytest.Item) -> bool:
    return "_qnn_device" in getattr(item, "fixturenames", ())


def pytest_itemcollected(item: pytest.Item) -> None:
    item.config.stash.setdefault(_COLLECTED, []).append(item)


def _deselected(session: pytest.Session) -> list[str]:
    """The ids of all tests that were collected and will not run, even if a plugin dropped them in silence."""
    selected = set(session.items)
    setup = _device_tests(session.config).setup
    left_out = [item for item in session.config.stash.get(_COLLECTED, []) if item not in selected]
    left_out.sort(key=lambda item: not _uses_qnn(item))  # those that use `qnn` come first
    return [setup.test_id(item) for item in left_out]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    """Tell the record which tests to expect: directly in the main process, and through a file from an xdist worker."""
    config = session.config
    items = [item for item in session.items if _uses_qnn(item)]
    if not items:
        return
    selection = _device_tests(config).select(items)
    selection.deselected = _deselected(session)
    watcher = config.pluginmanager.get_plugin(_WATCHER)
    file = config.stash[_SHARED].get("selection")
    if watcher:
        watcher.recording().expect(selection)
    elif file:
        from .selection import hand_over

        hand_over(selection, file)


class _Watcher:
    """A plugin in the main process that starts the record at the first sign that this run uses `qnn`."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._shared = config.stash[_SHARED]
        self._recording: Recording | None = None
        self._uncollected: list[pytest.CollectReport] = []
        if config.pluginmanager.has_plugin(_DEVICE_TESTS):
            self.recording()

    def recording(self) -> Recording:
        """The plugin that keeps the record, which the first call starts."""
        from .recording import Recording

        if self._recording is None:
            self._recording = Recording(_device_tests(self._config).setup, self._uncollected)
            self._config.pluginmanager.register(self._recording, RECORDING)
        return self._recording

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            from .uncollected import may_use_qnn

            self._uncollected.append(report)
            if may_use_qnn(self._config, report):
                self.recording()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._recording or hasattr(report, "qnnval_entry"):
            self.recording().take(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """Give an xdist worker the run's name, and the file in which to leave its selection."""
        import tempfile

        file = os.path.join(tempfile.gettempdir(), f"qnnval-{os.urandom(12).hex()}")
        self._shared.setdefault("selection", file)
        node.workerinput["qnnval"] = self._shared

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        if os.path.exists(self._shared["selection"]):
            from .selection import take_over

            self.recording().expect(take_over(self._shared["selection"]))

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        is_in_use = self._config.pluginmanager.has_plugin(_DEVICE_TESTS)
        if is_in_use and exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            self._config.stash[_EARLY_END] = "no test was selected"
        elif exitstatus == pytest.ExitCode.INTERRUPTED and any(report.failed for report in self._uncollected):
            self._config.stash[_EARLY_END] = "its tests could not be collected"

    def pytest_unconfigure(self) -> None:
        file = self._shared.get("selection", "")
        if os.path.exists(file):
            os.unlink(file)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    uses_our_fixtures = "_qnn_device" in metafunc.fixturenames or "qnn_p" in metafunc.fixturenames
    if uses_our_fixtures or metafunc.definition.get_closest_marker("qnn_p_points"):
        _device_tests(metafunc.config).parametrize(metafunc)


@pytest.fixture
def _qnn_device(request: pytest.FixtureRequest) -> str | None:
    """The name of the test's device, by which `qnn` is parametrized."""
    return getattr(request, "param", None)


@pytest.fixture
def qnn(request: pytest.FixtureRequest, _qnn_device: str | None) -> Iterator[Bench]:
    """A `Bench`: one device, held for the whole test, on which to build, run and check models.

    The test runs once for each device that `--qnn-device` or `devices.toml` selects, and on the emulator if there is
    no such file. `help(pytest_qnnval.Bench)` describes the checks.

    Example:
        ::

            def test_digits(qnn):
                binary = qnn.build(Model("digits.onnx", inputs="digits.npy"), p=13)
                qnn.assert_bit_accurate(binary)
    """
    yield from _device_tests(request.config).bench(request.node, _qnn_device)


@pytest.fixture
def qnn_p(request: pytest.FixtureRequest) -> Any:
    """A P point, as an `int`. The test runs once for each value of its `qnn_p_points` marker.

    `--qnn-p` replaces those values. With neither, it runs for every valid P but 0. A value of the marker may be a
    mapping by device name, tag or SoC, of which a test that uses `qnn` gets its device's entry.

    Example:
        ::

            @pytest.mark.qnn_p_points(6, 13)
            def test_bit_accurate(qnn, qnn_p):
                qnn.assert_bit_accurate(qnn.build(model, p=qnn_p))
    """
    return request.param
