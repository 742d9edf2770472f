"""Run prepare.py first."""

import numpy as np
import pytest

from pytest_qnnval import CheckFailed, Model

SENTENCES = "generated/sentences"
# The model as downloaded has two open axes. The HTP computes it in fp16.
fp16 = Model("generated/minilm.onnx", inputs=SENTENCES, dims={"batch_size": 1, "sequence_length": 32})
a16 = Model("generated/minilm_a16.onnx", inputs=SENTENCES)
each_model = pytest.mark.parametrize("model", [fp16, a16], ids=["fp16", "a16"])


@each_model
def test_bit_accurate(qnn, model):
    qnn.assert_bit_accurate(qnn.build(model, p=6))


def test_fp16_is_close_to_its_source(qnn):
    qnn.assert_close(qnn.build(fp16, p=6), min_sqnr_db=15)


def test_16_bits_are_close_to_the_float_model(qnn):
    qnn.assert_close(qnn.build(a16, p=6), reference="generated/minilm_float.onnx", min_sqnr_db=10)


def test_a_bad_range_ranks_first(qnn):
    faulty = qnn.build(Model("generated/minilm_bad_range.onnx", inputs=f"{SENTENCES}/cat.npz"))
    with pytest.raises(CheckFailed, match=r"worst in .*node /encoder/layer.3/attention/self/MatMul_1\)") as failure:
        qnn.assert_close(faulty, reference="generated/minilm_float.onnx", min_sqnr_db=15, alone=True)
    print(failure.value)


@each_model
def test_like_sentences_are_nearest(qnn, model):
    brakes, cat, invoice, kitten = (
        outputs["last_hidden_state"][0, 0] / np.linalg.norm(outputs["last_hidden_state"][0, 0])
        for outputs in qnn.run(qnn.build(model, p=6))
    )
    qnn.assert_metric("cosine margin", cat @ kitten - max(cat @ brakes, cat @ invoice), at_least=0.05)
