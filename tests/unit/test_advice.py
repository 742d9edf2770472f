"""Every command, option, keyword and setting that a message advises is one that a user can give."""

import argparse
import inspect
import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from pytest_qnnval import Bench, Model
from pytest_qnnval.cli import main
from pytest_qnnval.cli.arguments import parser
from pytest_qnnval.config.settings import Settings
from pytest_qnnval.records.recorder import new_record
from tests.environment import ROOT
from tests.messages import messages

(_SUBPARSERS,) = [action for action in parser()._actions if isinstance(action, argparse._SubParsersAction)]
OPTIONS = {name: set(command._option_string_actions) for name, command in _SUBPARSERS.choices.items()}

RUNNING = "run run_loop compare assert_bit_accurate assert_close measure assert_latency assert_not_slower sweep"
COMPARING = "compare assert_bit_accurate"
CONVERTING = "build partitions sweep upgrade accuracy"
# For each keyword or option that a message gives without its call, all the calls that can end in that message.
CALLS_BY_KEYWORD = {
    "baseline": COMPARING,
    "encodings": "Model",
    "exclude": "assert_close",
    "graph": RUNNING,
    "layers": f"{COMPARING} assert_close build",
    "o": "build sweep",
    "plan": "measure assert_latency assert_not_slower sweep",
}
COMMANDS_BY_OPTION = {
    "--device": "run compare accuracy measure sweep upgrade reduce doctor",
    "--dims": "build partitions sweep upgrade",
    "--encodings": CONVERTING,
    "--exclude": "accuracy",
    "--from": "upgrade",
    "--graph": "run compare accuracy measure sweep upgrade",
    "--htp-config": "upgrade",
    "--layers": "build",
    "--max-memory-mb": "sweep",
    "--no-encodings": CONVERTING,
    "--o": "build sweep",
    "--op-packages": "upgrade",
    "--outputs-only": "compare accuracy upgrade",
    "--p": "upgrade",
    "--plan": "measure sweep upgrade",
    "--record": "verify",
    "--test": "reduce",
    "--through": "upgrade",
}
KEYWORDS_OF_EXPORTERS = {"online_prepare", "encoding_version"}  # ExecuTorch's and AIMET's
# These write shell scripts and other tools' command lines, which tests of their own run.
SCRIPT_WRITERS = ("reports/ticket_", "targets/", "transports/", "runners/", "native/")


def advised(pattern, skipped=()):
    """Each match of a pattern in a message. There must be some, or the pattern has stopped working."""
    found = []
    for module, text in messages():
        if " " in text and not module.startswith(skipped):
            found += re.findall(pattern, text)
    assert found
    return found


def parameters_of(name):
    return inspect.signature(Model if name == "Model" else getattr(Bench, name)).parameters


def test_pip_is_told_to_install_only_what_the_project_depends_on():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = list(project["dependencies"])
    for extra in project["optional-dependencies"].values():
        needs += extra
    known = {Requirement(need).name for need in needs} | {"onnxruntime"}
    words = " ".join(advised(r"pip install (?!--)(.+)")).split()
    names = {Requirement(word.strip("'.")).name for word in words}
    assert {"tflite", "labgrid", "qai-hub", "onnxruntime-qnn"} <= names <= known


def test_commands_exist_and_take_their_options():
    for command, option in advised(r"(?<![-\w/])qnnval (?!or |record|run\b)([a-z]+)(?: with)?(?: (--[a-z-]+))?"):
        assert command in OPTIONS
        assert not option or option in OPTIONS[command]


def test_options_are_taken_by_every_command_that_advises_them():
    pattern = r"(?<![\w-])(?<!sha256sum )(?!--qnn-)--[a-z][a-z\d-]*"
    for option in advised(pattern, skipped=(*SCRIPT_WRITERS, "cli/", "config/sdk.py", "plugin/")):
        for command in COMMANDS_BY_OPTION[option].split():
            assert option in OPTIONS[command]


def test_the_commands_name_only_their_own_options():
    known = set().union(*OPTIONS.values())
    for module, text in messages():
        if module.startswith("cli/") and " " in text:
            assert set(re.findall(r"(?<![\w-])--[a-z][a-z\d-]*", text)) <= known


def test_options_of_pytest_exist(pytester):
    known = vars(pytester.parseconfig().option)
    for option in advised(r"--(qnn-[a-z-]+)"):
        assert option.replace("-", "_") in known


def test_calls_exist_and_take_their_keywords():
    for name, arguments in advised(r"\b(?:qnn\.|(?=Model\())(\w+)(\([^)]*\))?"):
        assert set(re.findall(r"(\w+)=", arguments)) <= set(parameters_of(name))


def test_keywords_are_taken_by_every_call_that_advises_them():
    # A keyword inside a call's brackets is left to the test above.
    pattern = r"(?:\b\w+\([^)]*\))|(?<![\w-])([a-z_]+)=(?!=)"
    keywords = set(advised(pattern, skipped=(*SCRIPT_WRITERS, "cli/"))) - {""}
    for keyword in keywords - KEYWORDS_OF_EXPORTERS:
        for name in CALLS_BY_KEYWORD[keyword].split():
            assert keyword in parameters_of(name)


SETTINGS = advised(r"""(?:[Ss]et|[Uu]se|needs|or|device's) (\w+ = (?:"[^"]+"|true))""", skipped="reports/ticket_")


@pytest.mark.parametrize("setting", sorted(set(SETTINGS)))
def test_settings_are_read(setting, tmp_path, monkeypatch):
    monkeypatch.setenv("VARIABLE", "secret")
    key = setting.partition(" ")[0]
    device = {"soc": 'soc = "SA8650"', "transport": 'transport = "ssh"', "host": 'host = "board"'}
    if key == "token":
        device = {"transport": 'transport = "ai-hub"', "soc": device["soc"]}
    top = setting if key == "compiler" else ""
    if not top:
        device[key] = setting
    Path("devices.toml").write_text("\n".join([top, "[devices.board]", *device.values()]))
    assert [group.name for group in Settings(None, tmp_path).select(["board"])] == ["board"]


def test_the_version_is_the_one_that_records_state(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"qnnval {new_record(ROOT).version}\n"
