"""A release from a build host, through a lab host and a board over real SSH, to export and verify."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval.config.sdk import Sdk
from testbed import models
from tests.harness import last_record
from tests.lab_host import lab_python

SUITE = """
import numpy as np
cnn = Model("cnn.onnx", inputs="random")
block = Model("block.onnx", inputs="random")

@pytest.mark.parametrize("model", [digits, cnn, block], ids=["digits", "cnn", "block"])
def test_accurate(qnn, model):
    qnn.assert_bit_accurate(qnn.build(model, p=6))

def test_task(qnn):
    answers = [outputs["logits"].argmax() for outputs in qnn.run(qnn.build(digits, p=6))]
    assert answers == [2, 0, 4, 7]
    qnn.assert_metric("top-1", np.mean(np.equal(answers, [2, 0, 4, 7])), at_least=1)
    qnn.assert_close(qnn.build(cnn, p=6), min_sqnr_db=30)
    qnn.assert_delegated(cnn)
    assert [point.status for point in qnn.sweep(digits, p=[6]).points] == ["baseline", "bit-accurate"]
"""


@pytest.mark.thorough
def test_three_models_on_two_socs(boards, project, qnnval, tmp_path_factory):
    board, runtime = boards("openssh"), Sdk.of_wheel().root
    devices = "".join(board.table(soc.lower(), soc=soc, runtime=runtime) for soc in ("SA8650", "SM8650"))
    pytester = project(SUITE, devices)
    models.float_cnn("cnn.onnx", save_as_external_data=True, location="cnn.data", size_threshold=0)
    models.transformer_block("block.onnx", tokens=8, width=32, dtype=np.float32)

    built = pytester.runpytest_subprocess("--qnn-build-only", "--qnn-builds", "builds")
    assert (built.ret, built.parseoutcomes()["built"], board.cable.connections) == (0, 8, 0)
    assert not Path("qnnval-results").exists()
    assert qnnval("build", "digits.onnx", "-o", "other.bin", "--soc", "SA8650", "--p", 13).status == 0

    lab = tmp_path_factory.mktemp("lab")
    python, work = lab_python(lab / "env"), shutil.copytree(pytester.path, lab / "project")
    shutil.move(work / "builds", lab / "moved")
    shutil.rmtree("builds")

    def on_lab(*arguments, status=0):
        environment = {**os.environ, "XDG_CACHE_HOME": str(lab / "cache"), "PYTHONPATH": ""}
        done = subprocess.run([python, *arguments], cwd=work, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def command(*arguments, status=0):
        return on_lab("-c", "import sys, pytest_qnnval.cli as c; sys.exit(c.main())", *arguments, status=status)

    for module in ("onnx", "onnxruntime", "onnxruntime_qnn"):
        assert "No module named" in on_lab("-c", f"import {module}", status=1)
    assert "run PASS: 8 pass" in on_lab("-m", "pytest", f"--qnn-builds={lab / 'moved'}")
    assert {entry.device.transport for entry in last_record(work).tests} == {"ssh"}

    shutil.rmtree(lab / "cache")
    command("export", "qnnval-results", "-o", "release")
    shipped = sorted((work / "release/ship").glob("*/*.bin"))
    names = [f"{model}-{soc}-P6" for model in ("block", "cnn", "digits") for soc in ("SA8650", "SM8650")]
    assert [file.parent.name for file in shipped] == names
    assert sorted(file.name for file in shipped[-1].parent.iterdir()) == [
        "digits.bin",
        "digits.bin.json",
        "htp_context.json",
    ]
    assert len(list((work / "release/not-to-ship").glob("*/*.bin"))) == 6 * 3
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=work / "release", check=True)
    verify = ("verify", "--record", "release")
    assert command(*verify, *shipped).count("PASS  ") == 6

    assert "passed only in emulation" in command(*verify, shipped[0], "--require-hardware", status=1)
    assert "by its manifest it is digits P=13" in command(*verify, "other.bin", status=1)
    data = bytearray(shipped[0].read_bytes())
    data[len(data) // 2] ^= 1
    shipped[0].write_bytes(data)
    assert "changed or replaced after the build" in command(*verify, shipped[0], status=1)

    (work / "cnn.data").write_bytes((work / "cnn.data").read_bytes()[::-1])
    options = (f"--qnn-builds={lab / 'moved'}", "--qnn-device=sm8650", "-k", "digits or cnn")
    assert "build of cnn P=6 for SM8650 in" in on_lab("-m", "pytest", *options, status=1).partition("is stale")[0]
    assert "the run did not pass" in command("verify", "--record", "qnnval-results", shipped[-1], status=1)
    assert "the run did not pass" in command("export", "qnnval-results", "-o", "again", status=1)
