"""The binding: its layouts, its isolation, and agreement with another client of the same library."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import Binary
from pytest_qnnval.compile.compiler import Source, compose_message
from pytest_qnnval.config.sdk import Sdk
from pytest_qnnval.host import child
from pytest_qnnval.native import abi
from pytest_qnnval.native.describe import data_type

from . import models
from .environment import DIGIT_INPUTS
from .harness import eventually

ORT_RUN = """
import sys, numpy as np, onnxruntime as ort, onnxruntime_qnn as qnn
ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
options = ort.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.get_ep_name()]
options.add_provider_for_devices(devices, {"backend_path": qnn.get_qnn_htp_path()})
session = ort.InferenceSession("wrapped.onnx", options)
np.save("ort.npy", [session.run(None, {"image": image})[0] for image in np.load(sys.argv[1])])
"""


def test_structure_sizes():
    sizes = [ctypes.sizeof(s) for s in (abi.Tensor, abi.Quantization, abi.OpConfig, abi.GraphInfo, abi.ProfileEvent)]
    assert sizes == [144, 40, 80, 88, 24]


@pytest.mark.parametrize(
    ("code", "name"),
    [(0x0416, "ufixed16"), (0x0304, "sfixed4"), (0x0226, "bfloat16"), (0x0064, "int64"), (0x0508, "bool8")],
)
def test_data_type_codes(code, name):
    assert data_type(code)[0] == name


def test_outputs_equal_those_of_onnx_runtime(built, emulator):
    models.wrap_in_ep_context("wrapped.onnx", "p6.bin", "digits", {"image": [1, 1, 8, 8]}, {"logits": [1, 10]})
    subprocess.run([sys.executable, "-c", ORT_RUN, DIGIT_INPUTS], check=True, capture_output=True)
    for binary in ("p6.bin", Binary("wrapped.onnx")):
        ours = np.stack([outputs["logits"] for outputs in emulator.run(binary, inputs=DIGIT_INPUTS)])
        assert ours.tobytes() == np.load("ort.npy").tobytes()
    assert list(ours.argmax(-1).ravel()) == [2, 0, 4, 7]


def test_the_vendors_libraries_stay_out_of_this_process(emulator, digits):
    emulator.run(emulator.build(digits))
    assert "libQnn" not in Path("/proc/self/maps").read_text()


def test_a_crash_in_a_child_is_an_error_with_its_log(tmp_path, monkeypatch):
    (tmp_path / "crasher.py").write_text(
        "import ctypes\nprint('[ ERROR ] last words', flush=True)\nctypes.string_at(0)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(child.ChildError) as failure:
        child.call({}, 30, "crasher")
    assert failure.value.with_log() == "crashed with SIGSEGV (log: last words)"


def test_a_forked_compiler_that_hangs_is_ended(digits, tmp_path):
    os.mkfifo("never.dlc")
    sources = (Source(tmp_path / "never.dlc"),)
    request = {**compose_message(Sdk.of_wheel(), "libQnnHtp.so", sources), "action": "build", "expose": False}
    with pytest.raises(child.ChildError, match="did not finish within 1 s"):
        child.call({**request, "options": {"soc_model": 52}}, 1)

    def has_no_reader():
        try:
            os.close(os.open("never.dlc", os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return True

    assert eventually(has_no_reader)
