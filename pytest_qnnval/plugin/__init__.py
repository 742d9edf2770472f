"""The pytest entry point. Everything else is imported only once a test or an option needs it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

from ..config.runs import DEFAULT_RESULTS, new_run_name

if TYPE_CHECKING:
    from ..bench.bench import Bench
    from .running import Running

RUN_NAME = pytest.StashKey[str]()
_PREFIX = "qnnval-"


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    from .. import hooks

    pluginmanager.add_hookspecs(hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("qnnval", "validation on Qualcomm NPUs").addoption
    add("--qnn-config", metavar="FILE", help="the devices file (default: devices.toml beside the pytest configuration)")
    add("--qnn-device", metavar="NAME", action="append", help="a device name, tag or pool; may be repeated")
    add("--qnn-sdk", metavar="SDK", help="the build SDK: a folder, or a name under [sdks]")
    add("--qnn-p", metavar="P[,P]", action="append", help="P points to use instead of those of the qnn_p_points marker")
    add("--qnn-results", metavar="DIR", help=f"where records and evidence go (default: {DEFAULT_RESULTS})")
    add("--qnn-keep-golden", action="store_true", help="keep every compared tensor in the results folder")
    add("--qnn-against", metavar="RECORD", help="fail what changed or vanished since this record")
    add("--qnn-upgrade-from", metavar="SDK", help="also compare each binary that a test uses with this older SDK's")
    add("--qnn-require-hardware", action="store_true", help="fail whatever is emulated or not judged")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "qnn_p_points(*p): run once for each P point as qnn_p (default: all valid)")
    worker = getattr(config, "workerinput", None)
    config.stash[RUN_NAME] = worker.get("qnnval_run") or new_run_name() if worker else new_run_name()
    if any(value for name, value in vars(config.option).items() if name.startswith("qnn_")):
        _running(config).check_options()
    if worker is None:
        config.pluginmanager.register(_Watcher(config), f"{_PREFIX}watcher")


def _running(config: pytest.Config) -> Running:
    from .running import Running

    if not config.pluginmanager.has_plugin(f"{_PREFIX}running"):
        config.pluginmanager.register(Running(config, config.stash[RUN_NAME]), f"{_PREFIX}running")
    found = config.pluginmanager.get_plugin(f"{_PREFIX}running")
    assert isinstance(found, Running)
    return found


class _Watcher:
    """In the main process, starts the record when the first of our reports arrives. Under xdist nothing else tells."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._recording: Any = None
        if config.pluginmanager.has_plugin(f"{_PREFIX}running"):
            self._start()

    def _start(self) -> None:
        from .recording import Recording

        self._recording = Recording(self._config, _running(self._config))
        self._config.pluginmanager.register(self._recording, f"{_PREFIX}recording")

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["qnnval_run"] = self._config.stash[RUN_NAME]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "qnnval_entry"):
            if self._recording is None:
                self._start()
            self._recording.take(report)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if {"qnn", "qnn_p"} & set(metafunc.fixturenames) or metafunc.definition.get_closest_marker("qnn_p_points"):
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
