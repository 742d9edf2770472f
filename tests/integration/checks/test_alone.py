"""Each layer judged on the device's own inputs to it."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

from pytest_qnnval import CheckFailed, Model, UsageError
from pytest_qnnval.records.record import read_record
from pytest_qnnval.records.recorder import Recorder, new_record
from pytest_qnnval.reports.html import render_html
from testbed import models
from tests.environment import DIGIT_INPUTS, DIGITS


class Once(CalibrationDataReader):
    def __init__(self, **feeds):
        self.feeds = iter([feeds])

    def get_next(self):
        return next(self.feeds, None)


def test_against_the_float_source_a_bad_range_ranks_first_and_spares_what_follows(emulator, tmp_path):
    x, source = np.random.default_rng(0).normal(size=(1, 8, 8, 8)).astype(np.float32), models.float_cnn("float.onnx")
    wide = {"c2": [{"rmin": np.float32(-3e4), "rmax": np.float32(3e4)}]}
    config = get_qnn_qdq_config(source, Once(x=x), activation_type=QuantType.QUInt16, init_overrides=wide)
    quantize(source, "a16.onnx", config)
    with pytest.raises(CheckFailed, match=r"in 1 layer alone, worst in 'c2"):
        emulator.assert_close(emulator.build("a16.onnx"), reference=source, inputs=x, min_sqnr_db=30, alone=True)
    result = emulator.test_run.results[-1]
    assert result.layers[-1].cumulative.sqnr_db < 30 < result.layers[-1].distance.sqnr_db

    recorder = Recorder(tmp_path, new_record(tmp_path))
    recorder.put(emulator.test_run.entry())
    record = read_record(recorder.path)
    assert record.qnnval_record == 2
    assert all(legend in render_html(record) for legend in ("each layer alone</span>", "with all before it</span>"))


def test_a_transformer_block_with_a_wrong_weight(emulator):
    sound = models.transformer_block("sound.onnx", tokens=8, width=32, dtype=np.float32)
    binary = emulator.build(Model(sound, inputs="random"))
    assert emulator.assert_close(binary, min_sqnr_db=45, alone=True).unmapped == []
    model = onnx.load(sound)
    next(t for t in model.graph.initializer if t.name == "w_k").raw_data = models.weights(32, 32, seed=99).tobytes()
    onnx.save(model, "other.onnx")
    with pytest.raises(CheckFailed):
        emulator.assert_close(binary, reference="other.onnx", min_sqnr_db=45, alone=True)
    (failing,) = (row for row in emulator.test_run.results[-1].layers if not row.within)
    assert failing.reference in ("k", "k_product")


def test_the_edge_of_a_partial_twin_is_not_charged_with_what_it_hides(emulator, digits):
    result = emulator.assert_close(emulator.build(digits, layers="*block2*"), max_steps=2, alone=True)
    assert [row.source for row in result.layers] == ["/block2/second/second.0/Conv"]
    assert "does not expose their inputs: logits, _block2_Relu_output_0" in result.warnings[0]
    assert result.unmapped == []


@pytest.mark.parametrize(("layers", "is_on_edge"), [("*block2*", True), (True, False)])
def test_a_failure_on_the_edge_of_a_partial_twin_may_start_earlier(emulator, digits, layers, is_on_edge):
    faulty = Model(models.edited_digits("faulty.onnx", "/down/down.0/Conv"), inputs=DIGIT_INPUTS)
    candidate = emulator.build(faulty, p=6, layers=layers)
    emulator.compare(candidate, baseline=emulator.build(digits, layers=layers))
    with pytest.raises(CheckFailed):
        emulator.assert_close(candidate, reference=digits, min_sqnr_db=25)
    warned = ["The fault may lie before '_block2_Relu_output_0" in str(each) for each in emulator.test_run.results]
    assert warned == [is_on_edge] * 2


def test_it_says_nothing_of_the_shipped_binary(qnnval, built):
    done = qnnval("accuracy", "p6.bin", "--reference", DIGITS, "--inputs", DIGIT_INPUTS, "--max-steps", 2, "--alone")
    assert (done.status, "15 of 15 layers, 4 inputs, shipped outputs not judged" in done.out) == (0, True)
    assert "that check does not run it" in qnnval("verify", "p6.bin", "--record", "qnnval-results").out


@pytest.mark.parametrize(
    ("build", "arguments", "words"),
    [
        ({}, {"layers": False}, "judges only layers"),
        ({"layers": False}, {}, "has no twin"),
        ({}, {"reference": "emulator"}, "is a device"),
    ],
)
def test_refusals(emulator, digits, build, arguments, words):
    with pytest.raises(UsageError, match=words):
        emulator.assert_close(emulator.build(digits, **build), max_steps=1, alone=True, **arguments)
