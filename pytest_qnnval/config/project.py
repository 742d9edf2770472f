"""Where a project begins, wherever in it pytest was started. Light enough to import when pytest starts."""

import os
import re
from pathlib import Path

DEVICES_FILE = "devices.toml"
_OWN_FILES = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
_SHARED_FILES = ("pyproject.toml", "tox.ini", "setup.cfg")
_PYTEST_SECTION = r"(?m)^\s*\[(tool[.:])?pytest"


def nearest(folder: Path, *names: str) -> Path | None:
    """The first folder, at or above this one, that holds one of the names."""
    for each in (folder, *folder.parents):
        if any(os.path.exists(each / name) for name in names):
            return each
    return None


def mentions(file: Path, pattern: str) -> bool:
    """Whether a regular expression matches in a file. False if the file cannot be read."""
    try:
        return bool(re.search(pattern.encode(), file.read_bytes()))
    except OSError:
        return False


def pytest_file(folder: Path) -> Path | None:
    """The configuration file that pytest reads when it is started in this folder without arguments."""
    for each in (folder, *folder.parents):
        for name in _OWN_FILES:
            if os.path.isfile(each / name):
                return each / name
        for name in _SHARED_FILES:
            if mentions(each / name, _PYTEST_SECTION):
                return each / name
    marked = nearest(folder, "pyproject.toml")
    return marked / "pyproject.toml" if marked else None


def devices_folder(folder: Path) -> Path | None:
    """The folder whose devices.toml applies to the tests in this one: at or above their pytest configuration."""
    configuration = pytest_file(folder)
    return nearest(configuration.parent if configuration else folder, DEVICES_FILE)


def project_root(folder: Path) -> Path | None:
    """The folder that holds the results of the tests in this one, and that their ids begin at."""
    configuration = pytest_file(folder)
    if configuration:
        return configuration.parent
    return nearest(folder, "setup.py") or nearest(folder, DEVICES_FILE) or nearest(folder, ".git")
