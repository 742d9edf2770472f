"""Binaries with several graphs."""

import numpy as np
import pytest

from pytest_qnnval import Model, UsageError
from testbed import models
from tests.environment import DIGIT_INPUTS, DIGITS


@pytest.fixture
def pair(digits):
    return Model([DIGITS, models.float_cnn("cnn.onnx")], name="net")


def test_with_no_graph_picked_all_are_compared(emulator, pair):
    binary = emulator.build(pair, p=6)
    result = emulator.assert_bit_accurate(binary, inputs={"digits": DIGIT_INPUTS, "cnn": "random"})
    assert "all 2 graphs, 22 of 22 layers, 8 inputs, 2 shipped outputs" in result.summary
    assert (sorted(result.hashes["outputs"]), result.warnings) == (["cnn:y", "digits:logits"], [])
    assert emulator.assert_bit_accurate(binary, inputs="random").graphs == ["digits", "cnn"]
    with pytest.raises(UsageError, match="none for 'cnn'"):
        emulator.compare(binary, inputs={"digits": DIGIT_INPUTS})
    with pytest.raises(UsageError, match=r"In the graph 'cnn': .* has shape"):
        emulator.compare(binary, inputs=np.zeros((8, 8)))
    with pytest.raises(UsageError, match="and the baseline only one"):
        emulator.compare(binary, baseline=emulator.build(DIGITS), inputs="random")


def test_a_fault_in_the_last_graph_fails(emulator, pair, tmp_path):
    (tmp_path / "bad").mkdir()
    order = ["cnn.onnx", DIGITS]
    faulty = Model([order[0], models.edited_digits("bad/digits.onnx", "/down/down.0/Conv")], name="net")
    result = emulator.compare(emulator.build(faulty), baseline=emulator.build(Model(order)), inputs="random")
    assert result.summary.startswith("graph 'digits': ")
    assert (result.verdict, result.divergences[0].graph, result.divergences[0].source) == (
        "fail",
        "digits",
        "/down/down.0/Conv",
    )
    assert result.details[0].startswith("graph 'cnn': pass")


def test_one_graph_is_swept(emulator, pair):
    pair.inputs = {"digits": DIGIT_INPUTS, "cnn": "random"}
    result = emulator.sweep(pair, p=[6], graph="cnn")
    assert (
        "1 of 1 P points are bit-accurate (7 of 7 layers, 4 inputs, 1 shipped output, graph 'cnn' only"
        in result.summary
    )
