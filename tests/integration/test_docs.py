"""The commands of the manual, run as written, and the output and links that it shows."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml

from pytest_qnnval.config.settings import Settings
from testbed import loops
from tests.environment import DIGIT_INPUTS, DIGITS, ROOT, older_sdk, require_emulator
from tests.harness import last_record
from tests.standin.sdk import PYTHON_FOLDER, local_phone


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def run(scripts):
    """Gives what the scripts printed. Each must succeed, unless it ends in a comment such as `# exits with 1`."""
    assert scripts
    environment = {**os.environ, "PATH": f"{PYTHON_FOLDER}:{os.environ['PATH']}", "GITHUB_STEP_SUMMARY": "step.md"}
    printed = ""
    for script in scripts:
        done = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True)
        stated = re.search(r"# exits with (\d+)$", script)
        assert done.returncode == (int(stated[1]) if stated else 0), f"{script}\n{done.stdout}\n{done.stderr}"
        printed += done.stdout
    return printed


def assert_shown(shown, printed):
    """The lines that a page shows were printed, one after the other. `...` stands for a part of a line."""
    pattern = ".*".join(re.escape(part) for part in shown.split("..."))
    assert re.search(f"(?m)^{pattern}", printed), f"{shown}\nis not in\n{printed}"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def example(tmp_path):
    require_emulator()
    shutil.copytree(ROOT / "examples/digits", tmp_path, dirs_exist_ok=True)


def test_readme(example):
    Path("test_digits.py").write_text(blocks("README.md", "python")[0])
    assert_shown(blocks("README.md", "text")[0], run(["pytest"]))


def test_tutorial(tmp_path, monkeypatch):
    require_emulator()
    shutil.copy(DIGITS, "model.onnx")
    shutil.copy(DIGIT_INPUTS, "inputs.npy")
    page = "docs/tutorial.md"
    for file in blocks(page, "python") + blocks(page, "toml"):
        Path(file.splitlines()[0].removeprefix("# ")).write_text(file)
    assert [choice.name for choice in Settings(None, tmp_path).select(["phone"])] == ["phone"]
    devices = Path("devices.toml").read_text()
    Path("devices.toml").unlink()
    first_pass, first_failure, report, board, refused, gate, sign_off = blocks(page, "sh")
    passed, failed, refusal, signed = blocks(page, "text")

    assert_shown(passed, run([first_pass]))
    assert_shown(failed, run([first_failure]))
    run([report])
    assert "first at layer 8" in Path("report.html").read_text()

    Path("devices.toml").write_text(devices.partition("[devices.phone]")[0] + local_phone(tmp_path))
    assert_shown(refusal, run([refused]))
    # The stand-in is as slow as the emulator, so it cannot meet a chip's budgets.
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k P13")
    assert "PASS  test_model.py::test_bit_accurate[phone-P13]" in run([board])
    assert "run PASS: 1 pass" in run([gate])
    assert_shown(signed, run([sign_off]))


def test_loops(tmp_path):
    require_emulator()
    loops.prefill_and_decode(tmp_path)
    np.save("prompt.npy", loops.start(4))
    Path("test_talker.py").write_text("\n\n".join(blocks("docs/loops.md", "python")))
    assert_shown(blocks("docs/loops.md", "text")[0], run(["pytest"]))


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
    jobs = yaml.safe_load((ROOT / "examples/ci/hardware.yml").read_text())["jobs"].values()
    steps = [step["run"] for job in jobs for step in job["steps"] if "run" in step and step["name"] != "Install"]
    run(blocks("docs/hardware-ci.md", "sh") + steps)
    assert "qnnval: PASS" in Path("step.md").read_text()
    assert Path("release/SHA256SUMS").exists()


def test_release(example, tmp_path, monkeypatch):
    Path("devices.toml").write_text(local_phone(tmp_path, tags=["hil"]))
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k 'P13 or held_out'")
    printed = run(blocks("docs/release.md", "sh"))
    for shown in blocks("docs/release.md", "text"):
        assert_shown(shown, printed)


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())]
    assert links
    for page, link in links:
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), f"{page.name}: {link}"
        assert not anchor or anchor in anchors(target), f"{page.name}: {link}"
