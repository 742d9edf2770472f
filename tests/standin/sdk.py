"""An SDK root made of the wheel's real libraries and stand-in tools, and a local device that passes for a phone."""

import functools
import json
import os
import py_compile
import sys
import tempfile
import zipfile
from pathlib import Path

from pytest_qnnval.compile.conversion import Fitting, whole_dlc
from pytest_qnnval.config.sdk import Sdk
from pytest_qnnval.host.cache import Cache
from pytest_qnnval.host.child import PACKAGE_PARENT
from testbed.rigs.boards import table
from tests.environment import require_emulator

HOST = "x86_64-linux-clang"
TOOLS = {"qnn-net-run": "tools.net_run", "qnn-profile-viewer": "tools.profile_viewer"}
BUILD_TOOLS = {"qnn-context-binary-generator": "generator.generate", "qnn-profile-viewer": "generator.view_estimates"}
PYTHON_FOLDER = os.path.dirname(sys.executable)


@functools.cache
def _bytecode(name, file):
    """Python caches nothing from a zip, and compiling would take much of each launch. Other versions ignore this."""
    with tempfile.NamedTemporaryFile() as compiled:
        py_compile.compile(file, compiled.name, name, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
        return Path(compiled.name).read_bytes()


def _write_tool(path, entry):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/usr/bin/env python3\n")
    sources = {f"native/{file.name}": file for file in (PACKAGE_PARENT / "native").glob("*.py")}
    sources |= {file.name: file for file in Path(__file__).parent.glob("*.py")}
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), f"import {entry.partition('.')[0]}\n{entry}()")
        for name, file in sorted(sources.items()):
            archive.writestr(zipfile.ZipInfo(name), file.read_bytes())
            archive.writestr(zipfile.ZipInfo(f"{name}c"), _bytecode(name, file))
    path.chmod(0o755)


def make_sdk(root, targets=(), tools=TOOLS):
    """Every target gets the x86 libraries. Stubs and skels are empty files."""
    require_emulator()
    wheel = Sdk.of_wheel()
    for target in (HOST, *targets):
        (root / "lib" / target).mkdir(parents=True)
        for library in (*wheel.root.glob("libQnn*.so"), *wheel.companions()):
            (root / "lib" / target / library.name).symlink_to(library)
        (root / "lib" / target / "libQnnHtpV73Stub.so").write_text("stub")
        for name, entry in tools.items():
            _write_tool(root / "bin" / target / name, entry)
    (root / "lib/hexagon-v73/unsigned").mkdir(parents=True)
    (root / "lib/hexagon-v73/unsigned/libQnnHtpV73Skel.so").write_text("skel")
    return root


def model_library(path, onnx, graph, tensors=None):
    """What the stand-ins take for a model library, with any names for its graph and its tensors."""
    cache = Cache(Path(os.environ["XDG_CACHE_HOME"], "qnnval"))
    dlc, _ = whole_dlc(Path(onnx).absolute(), Fitting(52), cache, 60)
    Path(path).write_text(json.dumps({"dlc": str(dlc), "graph": graph, "tensors": tensors or {}}))
    return path


def net_run_keys(sdk):
    """A real SDK's x86 libraries use the system's C++ runtime. The wheel's need the one that it ships."""
    return {"runner": "net-run", "runtime": sdk, "extra_files": Sdk.of_wheel().companions()}


def disguise(folder, soc="SA8650P", **programs):
    """A folder of programs that makes the machine whose PATH it leads look like an Arm Android device."""
    folder.mkdir(exist_ok=True)
    programs = {
        "uname": "case $1 in -m) echo aarch64;; -s) echo Linux;; *) echo 6.1;; esac",
        "getprop": f"case $1 in ro.soc.model) echo {soc};; ro.serialno) echo 1234abcd;; *) echo build-7;; esac",
        **programs,
    }
    for name, script in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return folder


def local_phone(folder, env=(), **keys):
    sdk = make_sdk(folder / "sdk", ["aarch64-android"])
    env = {"PATH": f"{disguise(folder / 'disguise')}:{PYTHON_FOLDER}", **dict(env)}
    return table("phone", transport="local", soc="SA8650", runtime=sdk, env=env, **keys)
