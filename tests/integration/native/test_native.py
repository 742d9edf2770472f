"""The binding: its layouts, its isolation, and agreement with another client of the same library."""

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
from testbed import models
from tests.environment import DIGIT_INPUTS
from tests.harness import eventually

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
