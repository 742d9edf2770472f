"""Values beyond the range of the device's types."""

import numpy as np
import pytest

from pytest_qnnval.accuracy.ranges import find_excess
from pytest_qnnval.artifacts.tensors import Quantization, TensorSpec

FLOAT = TensorSpec("t", "float16", (1,))
LOWEST = float(np.finfo(np.float32).min)


def quantized(low):
    return TensorSpec("t", "ufixed16", (1,), Quantization((-low / 60000,), (-60000,)))


@pytest.mark.parametrize(
    ("spec", "expected", "observed", "is_output", "left_out", "harm"),
    [
        (FLOAT, -np.inf, -65536, True, 1, None),
        (FLOAT, LOWEST / 8, -8192, False, 1, None),
        (FLOAT, LOWEST, LOWEST, False, 1, None),
        (FLOAT, LOWEST, 65536, False, 0, None),
        (FLOAT, LOWEST, -0.5, False, 0, None),
        (FLOAT, LOWEST, np.nan, False, 0, None),
        (FLOAT, LOWEST, -np.nan, False, 1, None),
        (FLOAT, LOWEST, -np.nan, True, 0, None),
        (FLOAT, -3, -np.nan, False, 0, None),
        (FLOAT, np.nan, 0.5, False, 1, None),
        (FLOAT, np.nan, 0.5, True, 0, None),
        (FLOAT, 1e6, 131008, False, 1, "overflow"),
        (FLOAT, 1e6, np.inf, False, 1, "overflow"),
        (FLOAT, 1e6, 131008, True, 0, "overflow"),
        (FLOAT, 1e6, 3, False, 0, None),
        (FLOAT, 1e5, 1e5, False, 0, None),
        (FLOAT, 6e4, 65504, False, 0, None),
        (quantized(-100), LOWEST, -100, False, 1, None),
        (quantized(-100), -1e4, -100, False, 1, None),
        (quantized(-100), -300, -100, False, 0, None),
        (quantized(-2), LOWEST, -2, False, 1, "weak mask"),
        (quantized(LOWEST), LOWEST, LOWEST, False, 1, "mask in range"),
        (TensorSpec("t", "int64", (1,)), 2**33 + 5, 5, True, 0, "truncation"),
        (TensorSpec("t", "int64", (1,)), 2**33, 2**33, True, 0, None),
        (TensorSpec("t", "int32", (1,)), 7, 5, True, 0, None),
    ],
)
def test_what_is_left_out_and_what_it_would_explain(spec, expected, observed, is_output, left_out, harm):
    ignored, excess = find_excess(spec, np.array([expected], float), np.array([observed], float), is_output)
    assert (ignored.sum(), excess.left_out, excess.harm) == (left_out, left_out, harm)
