from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import Model

digits = Model("digits.onnx", inputs="digits.npy")


@pytest.mark.qnn_p_points(2, 6, 13)
def test_bit_accurate(qnn, qnn_p):
    qnn.assert_bit_accurate(qnn.build(digits, p=qnn_p))


def test_reads_held_out_digits(qnn):
    held_out = np.load(Path(__file__).with_name("held_out.npz"))
    results = qnn.run(qnn.build(digits, p=13), inputs=(pixels / 16 for pixels in held_out["pixels"]))
    answers = [outputs["logits"].argmax() for outputs in results]
    qnn.assert_metric("top-1", np.mean(answers == held_out["labels"]), at_least=0.9)


def test_latency(qnn):
    qnn.assert_latency(qnn.build(digits, p=13), median_ms=50, p99_ms=200, plan={"launches": 6, "samples": 100})
