"""A backend that the product has never heard of, on a device without a shell, gets every check."""

import numpy as np
import pytest

from pytest_qnnval import CheckFailed, UsageError
from tests.in_memory.toy_backend import Toy


def test_it_runs(in_memory):
    qnn = in_memory()
    [outputs] = qnn.run(qnn.build(Toy()), inputs=np.arange(8.0))
    assert outputs["y"].tolist() == [-1, 1, 3, 5, 7, 9, 11, 13]


def test_a_fault_is_named_at_its_layer(in_memory):
    qnn, model = in_memory(), Toy(b=lambda a, run: a * 2 + (run.p == 6))
    assert "3 of 3 layers" in qnn.assert_bit_accurate(qnn.build(model, p=2)).summary
    with pytest.raises(CheckFailed, match="first at layer 2, 'b'"):
        qnn.assert_bit_accurate(qnn.build(model, p=6))


def test_it_is_timed_and_swept(in_memory):
    qnn, model = in_memory(), Toy(micros=lambda p: {2: 800, 6: 1200}.get(p, 1000))
    assert qnn.assert_latency(qnn.build(model), median_ms=1.1).median_ms == pytest.approx(1, rel=0.01)
    with pytest.raises(CheckFailed, match=r"\+(19|20)\.\d%"):
        qnn.assert_not_slower(qnn.build(model, p=6))
    assert qnn.sweep(model, p=[1, 2, 6]).best == 2


def test_it_is_held_to_another_device(in_memory):
    qnn, model = in_memory(), Toy(b=lambda a, run: a * (2 if run.device == "first" else 3))
    with pytest.raises(CheckFailed, match="the error enters at 'b'"):
        qnn.assert_close(qnn.build(model), reference="second", min_sqnr_db=40)


def test_what_it_cannot_do_is_refused(in_memory):
    with pytest.raises(UsageError, match="The toy backend does not partition models"):
        in_memory().assert_delegated(Toy())
