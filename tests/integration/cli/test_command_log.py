"""What a user can show us when a first run fails: every command, and no secret."""

import re
from pathlib import Path

from tests.environment import DIGIT_INPUTS

DEVICES = """
[devices.desk]
transport = "local"
soc = "SA8650"
env = { LICENCE_KEY = "it's-hush-hush", COLOUR = "mauve" }
"""


def require_commands_without_secrets(text):
    begun = set(re.findall(r"desk #(\d+) \$ ", text))
    assert len(begun) >= 3
    assert set(re.findall(r"desk #(\d+) after \d+ ms: status 0", text)) == begun
    assert "mauve" in text
    assert "hush" not in text


def test_the_command_line_shows_the_log_only_when_asked(qnnval, built):
    Path("devices.toml").write_text(DEVICES)
    run = ["run", "base.bin", "--inputs", DIGIT_INPUTS, "-o"]
    require_commands_without_secrets(qnnval("-v", *run, "first").err)
    require_commands_without_secrets(qnnval(*run, "second", "-v").err)
    assert "desk #" not in qnnval(*run, "third").err


def test_pytest_shows_the_log_at_debug_level(project):
    pytester = project("def test_runs(qnn): qnn.run(qnn.build(digits))", DEVICES)
    require_commands_without_secrets(pytester.runpytest_subprocess("--log-cli-level=DEBUG").stdout.str())
