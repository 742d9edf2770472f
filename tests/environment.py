"""What tests need from outside the repository, and what happens when it is not there."""

import os
import platform
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DIGITS = ROOT / "examples/digits/digits.onnx"
DIGIT_INPUTS = ROOT / "examples/digits/digits.npy"
REAL_SDK = os.environ.get("QNN_SDK_ROOT") and os.path.abspath(os.environ["QNN_SDK_ROOT"])
WHEELS = {"2.47": "2.3.0", "2.48": "2.4.0", "2.49": "2.5.0", "2.50": "2.6.0"}
HAS_EMULATOR = sys.platform == "linux" and platform.machine() == "x86_64"
NO_EMULATOR = f"the HTP compiler and emulator need x86-64 Linux, and this is {platform.machine()} {sys.platform}"


def unavailable(reason):
    """CI sets everything up, so there a skip would hide a hole."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require_emulator():
    if not HAS_EMULATOR:
        pytest.skip(NO_EMULATOR)


def older_sdk(release):
    require_emulator()
    folder = ROOT / ".deps/sdks" / WHEELS[release] / "onnxruntime_qnn"
    if not folder.is_dir():
        unavailable(f"SDK {release} is not installed: run make test")
    return folder


def resnet_folder():
    require_emulator()
    folder = ROOT / "examples/resnet18/generated"
    if not (folder / "resnet18_faulty.onnx").exists():
        unavailable("ResNet-18 is not prepared: run examples/resnet18/prepare.py")
    return folder


def sample(relative):
    if not os.environ.get("QNNVAL_SAMPLES"):
        pytest.skip("QNNVAL_SAMPLES does not name a folder of real sample files")
    return Path(os.environ["QNNVAL_SAMPLES"]) / relative


def real_sdk(tool):
    """The SDK that QNN_SDK_ROOT named when the run began, if it has this tool for the host."""
    if not (REAL_SDK and Path(REAL_SDK, "bin/x86_64-linux-clang", tool).exists()):
        pytest.skip(f"QNN_SDK_ROOT does not name an SDK with {tool}")
    require_emulator()
    return Path(REAL_SDK)
