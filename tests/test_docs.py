"""The commands of the how-to pages, run as written."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from pytest_qnnval.config.settings import Settings

from .environment import ROOT, older_sdk, require_emulator
from .harness import last_record
from .standin.sdk import PYTHON_FOLDER, local_phone


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def run(scripts):
    assert scripts
    environment = {**os.environ, "PATH": f"{PYTHON_FOLDER}:{os.environ['PATH']}", "GITHUB_STEP_SUMMARY": "step.md"}
    for script in scripts:
        done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"


@pytest.fixture
def example(tmp_path):
    require_emulator()
    shutil.copytree(ROOT / "examples/digits", tmp_path, dirs_exist_ok=True)


def test_local_emulation(example):
    run(blocks("docs/local-emulation.md", "sh"))
    assert "15 of 15 layers" in Path("report.html").read_text()


def test_sdk_upgrade(example):
    Path("old-sdk").symlink_to(older_sdk("2.47").parent)
    for name, text in zip(("devices.toml", "waivers.toml"), blocks("docs/sdk-upgrade.md", "toml"), strict=True):
        Path(name).write_text(text)
    run(blocks("docs/sdk-upgrade.md", "sh"))
    assert "unchanged in 16 tensors" in last_record(Path.cwd()).tests[0].checks[-1].summary


def test_hardware_ci(example, tmp_path, monkeypatch):
    monkeypatch.setenv("ANDROID_SERIAL", "1234abcd")
    Path("devices.toml").write_text(blocks("docs/hardware-ci.md", "toml")[0])
    assert [choice.name for choice in Settings(None, tmp_path).select(["hil"])] == ["phone", "ride"]

    Path("devices.toml").write_text(local_phone(tmp_path, tags=["hil"]))
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k P13")
    steps = yaml.safe_load((ROOT / "examples/ci/hardware.yml").read_text())["jobs"]["validate"]["steps"]
    run(
        blocks("docs/hardware-ci.md", "sh")
        + [step["run"] for step in steps if step.get("name") in ("Validate", "Report")]
    )
    assert "qnnval: PASS" in Path("step.md").read_text()
