"""Run prepare.py first."""

import pytest

from pytest_qnnval import Model

resnet = Model("generated/resnet18.onnx", inputs="generated/photos")
faulty = Model("generated/resnet18_faulty.onnx", inputs="generated/photos")
IMAGENET_CATS = range(281, 286)


@pytest.mark.qnn_p_points
def test_bit_accurate(qnn, qnn_p):
    qnn.assert_bit_accurate(qnn.build(resnet, p=qnn_p))


def test_sees_a_cat(qnn):
    (outputs,) = qnn.run(qnn.build(resnet, p=13), inputs="generated/photos/chelsea.npy")
    assert outputs["logits"].argmax() in IMAGENET_CATS


def test_latency(qnn):
    qnn.assert_latency(qnn.build(resnet, p=13), median_ms=1, p99_ms=2)


@pytest.mark.xfail(strict=True, reason="one channel of one convolution was changed; --runxfail shows the report")
def test_a_changed_weight_is_found(qnn):
    qnn.assert_bit_accurate(qnn.build(faulty, p=13), baseline=qnn.build(resnet))
