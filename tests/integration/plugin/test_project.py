"""No spelling of an option, and no working folder, changes the devices, the results folder or the ids."""

import json
import os
from pathlib import Path

import pytest

# pytester forgets what a run in this process imported, and NumPy cannot be imported twice.
import pytest_qnnval.plugin.recording
import pytest_qnnval.plugin.running  # noqa: F401
from pytest_qnnval.errors import UsageError
from pytest_qnnval.version import VERSION
from testbed.rigs.boards import table
from tests.harness import last_record
from tests.standin.sdk import disguise

DEVICES = table("bench", transport="local", soc="SM8650") + table("other", transport="local", soc="SM8750")
ID = "tests/hw/test_it.py::test_it[{}]"


@pytest.fixture
def start(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "pytest_qnnval.plugin")
    for folder in ("project/tests/hw", "project/ci", "elsewhere/sdk"):
        Path(folder).mkdir(parents=True)
    Path("project/tests/hw/test_it.py").write_text("def test_it(qnn): assert qnn.device")
    Path("elsewhere/sdk/libQnnHtp.so").touch()
    Path("elsewhere/sdk/sdk.yaml").write_text("version: 2.40.0\nbuild_id: 1")

    def start(folder, *arguments, files):
        for name, text in files.items():
            (pytester.path / "project" / name).write_text(text)
        monkeypatch.chdir(pytester.path / "project" / folder)
        return pytester.runpytest_inprocess(*(each.replace("~", str(pytester.path)) for each in arguments))

    return start


def recorded(pytester):
    assert [path.parent.name for path in pytester.path.rglob("qnnval-results")] == ["project"]
    return [entry.test for entry in last_record(pytester.path / "project").tests]


@pytest.mark.parametrize("marker", [{"pytest.ini": ""}, {"pyproject.toml": ""}, {}], ids=["ini", "pyproject", "none"])
@pytest.mark.parametrize(
    ("folder", "arguments"),
    [
        (".", []),
        ("tests/hw", []),
        ("ci", ["../tests"]),
        ("..", ["project/tests/hw/test_it.py"]),
        (".", ["--qnn-sdk", "~/elsewhere/sdk"]),
        (".", ["tests", "--qnn-sdk", "~/elsewhere/sdk"]),
        (".", ["--rootdir", "tests"]),
        (".", ["-c", "ci/other.ini"]),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(value),
)
def test_the_run_is_the_same(start, pytester, marker, folder, arguments):
    result = start(folder, *arguments, files={"devices.toml": DEVICES, "ci/other.ini": "[pytest]", **marker})
    assert recorded(pytester) == [ID.format("bench"), ID.format("other")]
    result.stdout.fnmatch_lines(["qnnval: */project/devices.toml; devices: bench (SM8650), other (SM8750)"])


def test_the_header_shows_the_version(start):
    result = start(".", files={"devices.toml": DEVICES})
    result.stdout.fnmatch_lines([f"qnnval: version {VERSION}; */project/devices.toml; devices: *"])


def test_without_devices_the_repository_is_the_project(start, pytester):
    start("tests/hw", files={".git": ""})
    assert recorded(pytester) == [ID.format("emulator")]


@pytest.mark.parametrize("is_in_the_environment", [False, True])
def test_a_path_after_an_option_does_not_lose_the_ini_file(start, pytester, monkeypatch, is_in_the_environment):
    option = ["--qnn-sdk", f"{pytester.path}/elsewhere/sdk"]
    if is_in_the_environment:
        monkeypatch.setenv("PYTEST_ADDOPTS", " ".join(option))
    files = {
        "devices.toml": DEVICES,
        "pytest.ini": "[pytest]\naddopts = --qnn-device other --mine",
        "conftest.py": "print('conftest', file=open('loads', 'a'))\n"
        "def pytest_addoption(parser): parser.addoption('--mine', action='store_true')",
    }
    result = start(".", *([] if is_in_the_environment else option), files=files)
    result.stdout.fnmatch_lines(["qnnval: SDK 2.40.0 at */elsewhere/sdk", "configfile: pytest.ini"])
    assert (result.ret, recorded(pytester), Path("loads").read_text()) == (0, [ID.format("other")], "conftest\n")
    assert os.environ.get("PYTEST_ADDOPTS") == (" ".join(option) if is_in_the_environment else None)


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({"tests/devices.toml": DEVICES}, [], "*belong to*tests/devices.toml*--qnn-config*"),
        ({"tests/pytest.ini": "[pytest]\naddopts = --qnn-require-hardware"}, [], "*did not read*tests/pytest.ini*"),
        ({}, ["--qnn-against="], "*--qnn-against was given an empty value*"),
    ],
)
def test_a_configuration_that_would_be_missed_is_refused(start, files, arguments, message):
    result = start(".", *arguments, files=files)
    assert result.ret != 0
    pytest.LineMatcher(result.outlines + result.errlines).fnmatch_lines([message])


def test_a_pool_whose_members_prove_unlike_is_refused(bench, tmp_path):
    devices = "".join(
        table(name, transport="local", soc=52, pool="rack", env={"PATH": str(tmp_path / "tools")}) for name in "ab"
    )
    test_run = bench(devices).test_run
    assert test_run.context.is_emulated
    test_run.close()
    disguise(tmp_path / "tools")
    second = test_run.session.handle(test_run.group.members[1])
    with pytest.raises(UsageError, match="a is the emulator, and b is android hardware"):
        test_run.session.admit(test_run.group, second)


INI_KEYS = 'qnn_config = "ci/lab.toml"\nqnn_device = {}\nqnn_results = "ci/out"\n'


@pytest.mark.parametrize("folder", [".", "tests/hw"])
@pytest.mark.parametrize(
    ("value", "options", "devices"),
    [
        ('"other"', [], ["other"]),
        ('["bench", "other"]', [], ["bench", "other"]),
        ('"other"', ["--qnn-device=bench"], ["bench"]),
    ],
)
def test_ini_keys_are_the_defaults_of_the_options(start, pytester, folder, value, options, devices):
    files = {"pyproject.toml": f"[tool.pytest.ini_options]\n{INI_KEYS.format(value)}", "ci/lab.toml": DEVICES}
    start(folder, *options, files=files).assert_outcomes(passed=len(devices))
    [record] = (pytester.path / "project/ci/out").glob("*/record.json")
    assert [entry["test"] for entry in json.loads(record.read_text())["tests"]] == list(map(ID.format, devices))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('qnn_device = ""', "qnn_device in pytest's configuration is empty"),
        ('qnn_device = "phoen"', "No device, tag or pool is called 'phoen'"),
        ('qnn_config = "gone.toml"', "gone.toml"),
        ('qnn_results = ["a", "b"]', "must be one path"),
        ('qnn_devices = ["bench"]', "Did you mean qnn_device?"),
        ('qnn-config = "ci/lab.toml"', "Did you mean qnn_config?"),
        ('QNN_Device = "bench"', "Did you mean qnn_device?"),
        ("qnn_require_hardware = true", "Put --qnn-require-hardware in addopts."),
        ('qnn_sdk = "/opt/qairt"', "Put --qnn-sdk in addopts."),
    ],
)
def test_a_wrong_ini_key_never_falls_back_to_the_emulator(start, line, message):
    result = start(".", files={"pyproject.toml": f"[tool.pytest.ini_options]\n{line}"})
    assert result.ret in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.USAGE_ERROR)
    assert message in f"{result.stdout}{result.stderr}"


def test_the_users_own_ini_keys_are_left_alone(start):
    files = {
        "pytest.ini": "[pytest]\nqnn_models = zoo\nqnn_devices = ours",
        "conftest.py": "def pytest_addoption(parser): parser.addini('qnn_devices', 'our own')",
        "devices.toml": DEVICES,
    }
    start(".", files=files).assert_outcomes(passed=2)


@pytest.mark.parametrize("options", [("--qnn-build-only", "--qnn-builds", "new"), ("--qnn-results", "new")])
def test_a_folder_that_the_run_makes_does_not_stop_the_workers_of_xdist(pytester, options):
    pytester.makefile(".toml", devices=DEVICES)
    pytester.makeconftest("import os\ndef pytest_configure(): os.makedirs('new', exist_ok=True)")
    pytester.makepyfile("def test_it(qnn): assert qnn.device")
    ran = pytester.runpytest_subprocess(*options, "--qnn-device=bench", "-n", "1", "--max-worker-restart=0")
    assert ran.ret == 0
    assert "node down" not in ran.stdout.str()
