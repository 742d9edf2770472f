"""Faults that people who do this job have reported in public, each with inputs of our own.

Five more need a daemon or a record, and live with those:
- emulated against hardware results: test_records.py::test_unlike_set_ups_are_refused
- builds, but does not run on the phone: remote/test_validation.py::test_a_failure_is_translated_and_logcat_is_attached
- qnn-net-run hangs: remote/test_validation.py::test_a_hung_candidate_is_ended_and_is_the_models_failure
- locks that do not span workers: remote/test_sharing.py::test_four_workers_and_a_second_pytest_never_overlap
- a cancelled job keeps the board: remote/test_sharing.py::test_an_ended_holder_leaves_no_runner_and_no_lease
"""

import numpy as np
import pytest

from pytest_qnnval.accuracy.difference import measure_difference
from pytest_qnnval.accuracy.locate import spec_differences
from pytest_qnnval.artifacts.tensors import Quantization, TensorSpec
from pytest_qnnval.records.results import Divergence, Waiver
from pytest_qnnval.records.waivers import apply_waivers
from pytest_qnnval.targets.diagnosis import diagnose


def test_a_growing_scale_is_not_a_growing_error():
    for scale in (0.001, 2.0):
        found = measure_difference(TensorSpec("t", "ufixed8", (2,), Quantization((scale,), (0,))), b"\1\5", b"\1\6")
        assert (found.largest, found.unit) == (1, "step")


def test_another_layout_is_a_shape_error():
    nchw, nhwc = (TensorSpec("t", "float32", shape) for shape in ((1, 3, 4, 4), (1, 4, 4, 3)))
    assert spec_differences([nchw], [nhwc]) == {"t": "has shape [1, 4, 4, 3], expected [1, 3, 4, 4]"}


def test_an_old_waiver_does_not_linger():
    waiver = Waiver(model="m", sdk="2.17", reason="r", max_steps=9)
    divergence = Divergence(layer="t", pair="layers", position=1)
    found = [measure_difference(TensorSpec("t", "uint8", (1,)), b"\1", b"\2")]
    assert apply_waivers([waiver], "m", "v2.31.0.1", [divergence], lambda _: found)[0].state == "lapsed"
    assert divergence.waiver is None
    assert apply_waivers([waiver], "m", "v2.17.4.1", [], lambda _: found)[0].state == "unneeded"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("Fail to get context blob with err 5000", "runtime is older"),
        ("Failed to create context from binary with err 0x1388", "runtime is older"),
        ("qnn_open failed, 0x80000600\nTransport layer setup failed: 14001", "could not load {skel}"),
        ("Skel lib id mismatch: expected (v2.51), detected (v2.28)", "from another SDK"),
        ("Request feature vtcm size with value 4194304 unsupported\nCreate From Binary failure", "more VTCM"),
    ],
)
def test_bare_codes_are_translated(log, cause):
    assert cause in diagnose(log).cause


@pytest.mark.parametrize(("before", "after"), [(0x7FC00000, 0x7FC00001), (0, 0x80000000)], ids=["NaN payload", "-0.0"])
def test_floats_compare_as_bytes(before, after):
    spec, before, after = TensorSpec("t", "float32", (1,)), np.uint32(before).tobytes(), np.uint32(after).tobytes()
    assert measure_difference(spec, before, before) is None
    assert measure_difference(spec, before, after).largest == 1
