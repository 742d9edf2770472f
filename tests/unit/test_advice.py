"""The commands that messages advise are ones that work in a user's own folder."""

import ast
import re
import tomllib

import pytest
from packaging.requirements import Requirement

from pytest_qnnval.cli import main
from pytest_qnnval.records.recorder import new_record
from tests.environment import ROOT


def texts():
    for file in (ROOT / "pytest_qnnval").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_pip_is_told_to_install_only_what_the_project_depends_on():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needs = [*project["dependencies"], *(need for extra in project["optional-dependencies"].values() for need in extra)]
    known = {Requirement(need).name for need in needs} | {"onnxruntime"}
    advised = [found for text in texts() for found in re.findall(r"pip install (?!--)(.+)", text)]
    names = {Requirement(word.strip("'.")).name for command in advised for word in command.split()}
    assert {"tflite", "labgrid", "qai-hub", "onnxruntime-qnn"} <= names <= known


def test_the_version_is_the_one_that_records_state(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"qnnval {new_record(ROOT).version}\n"
