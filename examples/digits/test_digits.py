import pytest

from pytest_qnnval import Model

digits = Model("digits.onnx", inputs="digits.npy")


@pytest.mark.qnn_p_points(2, 6, 13)
def test_bit_accurate(qnn, qnn_p):
    qnn.assert_bit_accurate(qnn.build(digits, p=qnn_p))


def test_reads_the_digits(qnn):
    results = qnn.run(qnn.build(digits, p=13))
    assert [outputs["logits"].argmax() for outputs in results] == [2, 0, 4, 7]


def test_latency(qnn):
    qnn.assert_latency(qnn.build(digits, p=13), median_ms=50, p99_ms=200, plan={"launches": 6, "samples": 100})
