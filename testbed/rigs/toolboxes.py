"""Multi-call binaries, such as toybox and BusyBox, as a board's only tools beside mksh."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .boards import PREFIX

FOLDER_VARIABLE = "QNNVAL_TOOLBOXES"
_FOLDER = "/opt/toolbox"
# The setsid of toybox 0.8.3 and 0.8.4, of which Debian has no package: its parent exits at once, with 0.
_FORKING_SETSID = f'#!/bin/sh\nexec 9<&0\n{_FOLDER}/toybox setsid "$@" <&9 9<&- &\n'


@dataclass(frozen=True)
class Toolbox:
    name: str
    file: Path
    has_forking_setsid: bool = False
    """Its own setsid is replaced by a stand-in for Android 11's."""


def _unpacked(program):
    """Debian moved its programs from /bin to /usr/bin between releases."""
    merged = PREFIX / "usr/bin" / program
    return merged if merged.exists() else PREFIX / "bin" / program


def toolboxes():
    """Debian's, and each file in the folder that `FOLDER_VARIABLE` names."""
    found = [
        Toolbox("toybox", _unpacked("toybox")),
        Toolbox("forking-setsid", _unpacked("toybox"), has_forking_setsid=True),
        Toolbox("busybox", _unpacked("busybox")),
    ]
    folder = os.environ.get(FOLDER_VARIABLE)
    if folder:
        found += [Toolbox(file.name, file) for file in sorted(Path(folder).absolute().iterdir())]
    return found


def _install(toolbox, root):
    """Both programs choose a command by the name that they are called by, and list them all under their own."""
    is_busybox = b"BusyBox v" in toolbox.file.read_bytes()
    program, listing = ("busybox", ["--list"]) if is_busybox else ("toybox", [])
    copy = root / _FOLDER.lstrip("/") / program
    shutil.copy(toolbox.file, copy)
    copy.chmod(0o755)
    for name in subprocess.check_output([copy, *listing], text=True).split():
        if name != "sh":
            (root / "bin" / name).symlink_to(f"{_FOLDER}/{program}")
    (root / "bin/sh").symlink_to(Path("/opt/rig") / _unpacked("mksh").relative_to(PREFIX))
    if toolbox.has_forking_setsid:
        setsid = root / "bin/setsid"
        setsid.unlink()
        setsid.write_text(_FORKING_SETSID)
        setsid.chmod(0o755)


@contextmanager
def only_tools(board, toolbox):
    """For the block, the board's /bin holds mksh as `sh`, the toolbox's commands, and nothing else."""
    tools, usual = board.path("/bin"), board.path("/bin.usual")
    tools.rename(usual)
    try:
        tools.mkdir()
        board.path(_FOLDER).mkdir()
        _install(toolbox, board.root)
        yield board
    finally:
        board.wipe("/bin")
        board.wipe(_FOLDER)
        usual.rename(tools)
