"""Passes that show too little, crashes that are not the model's, and odd values from users and runners."""

import hashlib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from pytest_qnnval.accuracy.liveness import flatness, flatness_by_hash
from pytest_qnnval.artifacts.tensors import Quantization, TensorSpec
from pytest_qnnval.checks.accuracy.folders import compare_folders
from pytest_qnnval.runners import Launch
from pytest_qnnval.runners.verification import BadReturn, verified
from pytest_qnnval.targets.files import RemoteFile

GRAPH = SimpleNamespace(outputs=[TensorSpec("y", "uint8", (4,))])
JOB = SimpleNamespace(
    count=1, seconds=0, keep_outputs=True, inputs=[SimpleNamespace(label="x")], program=SimpleNamespace(graph=GRAPH)
)
FILE = RemoteFile("f", "y", 4, "0" * 64)
GOOD = Launch(1, [{"y": FILE}])


def test_dead_tensors_are_known_by_bytes_and_by_hash():
    floats, fixed = TensorSpec("t", "float32", (70_000,)), TensorSpec("t", "ufixed8", (9,), Quantization((1.0,), (-7,)))
    for spec, data, expected in [
        (floats, np.full(70_000, np.nan, "f"), "not finite"),
        (floats, np.zeros(70_000, "f"), "constant"),
        (floats, (np.arange(70_000) == 69_999).astype("f"), None),
        (fixed, np.full(9, 7, "u1"), "constant"),
    ]:
        assert flatness(spec, data) == flatness_by_hash(spec, hashlib.sha256(data).hexdigest(), "sha256") == expected


@pytest.mark.parametrize(("values", "word"), [([0, 0], "constant"), ([np.nan] * 2, "NaN"), ([0, 1], ""), ([0], "")])
def test_dead_result_folders_are_hollow(tmp_path, values, word):
    for side in "ab":
        Path(side, "Result_0").mkdir(parents=True)
        np.array(values, "f").tofile(f"{side}/Result_0/y.raw")
    reasons = compare_folders(Path("a"), Path("b"), tmp_path).hollow
    assert [word in reason for reason in reasons] == [True] * bool(word)


def test_a_runners_numpy_values_become_plain():
    given = replace(GOOD, completed=np.int64(1), execute_us=np.ones(1, "f"), op_cycles={np.str_("a"): np.uint8(2)})
    assert repr(verified(given, JOB, "sha256")) == repr(replace(GOOD, execute_us=[1.0], op_cycles={"a": 2}))


@pytest.mark.parametrize(
    "launch",
    [
        None,
        replace(GOOD, completed=np.nan),
        replace(GOOD, execute_us=[np.inf]),
        replace(GOOD, accelerator_us=[-1]),
        replace(GOOD, load_us=np.nan),
        replace(GOOD, op_cycles={"a": np.nan}),
        replace(GOOD, runtime_build=2),
        replace(GOOD, log=b""),
        replace(GOOD, outputs=[{"y": replace(FILE, digest="")}]),
        replace(GOOD, outputs=[{"y": FILE, "z": FILE}]),
    ],
)
def test_a_runners_nonsense_is_refused(launch):
    with pytest.raises(BadReturn):
        verified(launch, JOB, "sha256")
