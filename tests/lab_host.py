"""A second Python environment with the core install alone, on what passes for a Mac."""

import importlib.metadata
import sysconfig
import venv
from pathlib import Path

from packaging.requirements import Requirement


def _core_distributions(name, found):
    distribution = importlib.metadata.distribution(name)
    if found.setdefault(distribution.name, distribution) is distribution:
        for need in map(Requirement, distribution.requires or ()):
            if not need.marker or need.marker.evaluate({"extra": ""}):
                _core_distributions(need.name, found)
    return found.values()


def lab_python(folder):
    """Its packages are links to this environment's. No vendor's library is for its processor, so none can load."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for distribution in _core_distributions("pytest-qnnval", {}):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))
    (packages / "mac.pth").write_text("import platform; platform.machine = lambda: 'arm64'\n")
    return folder / "bin/python"
