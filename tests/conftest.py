import os
import shutil
import signal
import tempfile
from collections import Counter
from contextlib import ExitStack

import paramiko  # noqa: F401 - pytester forgets what a test imported, and cryptography breaks if imported twice
import pytest
from hypothesis import settings

from pytest_qnnval import Model
from pytest_qnnval.cli import main
from testbed.bench import open_bench
from tests.environment import DIGIT_INPUTS, DIGITS, require_emulator
from tests.harness import Output

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Leave out what only `make thorough` runs."""
    if os.environ.get("QNNVAL_THOROUGH"):
        return
    cases_seen, left_out = Counter(), set()
    for item in items:
        if marker := item.get_closest_marker("thorough"):
            function, every = (item.path, item.originalname), marker.kwargs.get("but_every")
            if every is None or cases_seen[function] % every:
                left_out.add(item)
            cases_seen[function] += 1
    config.hook.pytest_deselected(items=[item for item in items if item in left_out])
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    return (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, shared_cache, monkeypatch):
    """Each test has its own working folder and, through TMPDIR, its own lease on the local device."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(shared_cache))
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
    monkeypatch.setenv("QAIHUB_CLIENT_INI", str(tmp_path / "no-client.ini"))  # never the user's own token
    monkeypatch.setattr(tempfile, "tempdir", None)
    for variable in ("QNN_SDK_ROOT", "QAIRT_SDK_ROOT", "SSH_AUTH_SOCK"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_not_ignored():
    """A shell starts its background jobs with SIGINT ignored, and their children inherit that."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture
def bench(tmp_path):
    """Opens the object behind `qnn`, for a devices.toml given as text."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(open_bench(tmp_path, *arguments, **options))


@pytest.fixture
def emulator(bench):
    require_emulator()
    return bench()


@pytest.fixture
def digits():
    require_emulator()
    return Model(DIGITS, inputs=DIGIT_INPUTS)


@pytest.fixture
def qnnval(capfd):
    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return Output(status, *capfd.readouterr())

    return run


@pytest.fixture
def built(qnnval, digits):
    """base.bin and p6.bin in the working folder, each with its twin and manifest."""
    for name, p in (("base", 0), ("p6", 6)):
        assert qnnval("build", DIGITS, "-o", f"{name}.bin", "--p", p, "--layers").status == 0


@pytest.fixture
def project(pytester, digits):
    """A user's project, with the demo's model."""
    for file in (DIGITS, DIGIT_INPUTS):
        shutil.copy(file, pytester.path)
    pytester.makeini("[pytest]")

    def write(body, devices=None):
        header = "import pytest\nfrom pytest_qnnval import Binary, Model\n"
        pytester.makepyfile(test_model=body)
        file = pytester.path / "test_model.py"
        file.write_text(f'{header}digits = Model("digits.onnx", inputs="digits.npy")\n{file.read_text()}\n')
        if devices:
            (pytester.path / "devices.toml").write_text(devices)
        return pytester

    return write
