"""How an ONNX tensor becomes a layer."""

import numpy as np
import pytest

from pytest_qnnval.artifacts.manifest import SourceTensor
from pytest_qnnval.artifacts.tensors import converter_name

VALUES = np.arange(6).reshape(1, 2, 3)


def test_a_tensor_is_transposed_and_then_reshaped():
    arranged = SourceTensor(("t",), (0, 2, 1), reshaped=True).arrange(VALUES, (1, 1, 3, 2))
    assert arranged.tolist() == [[[[0, 3], [1, 4], [2, 5]]]]


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        (SourceTensor(("t",)), (2, 3)),
        (SourceTensor(("t",), reshaped=True), (2, 4)),
        (SourceTensor(("t",), (0, 2, 3, 1)), (1, 2, 3)),
        (SourceTensor(("t",), (1, 0), reshaped=True), (6,)),
    ],
)
def test_a_tensor_that_does_not_fit_is_not_made_to(source, shape):
    assert source.arrange(VALUES, shape).shape != shape


def test_the_converter_puts_an_underscore_before_a_leading_digit():
    assert [converter_name(name) for name in ("12", "1.a", "/1", "a1")] == ["_12", "_1_a", "_1", "a1"]
