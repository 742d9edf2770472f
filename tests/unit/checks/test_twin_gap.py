import pytest

from pytest_qnnval.checks.accuracy import pairs
from tests.in_memory.toy_backend import Toy


def test_a_pass_says_that_the_twin_computes_the_same(in_memory):
    qnn = in_memory()
    result = qnn.assert_bit_accurate(qnn.build(Toy(), p=6))
    assert result.details == ["the twin's final outputs equal the shipped binary's"]
    assert not qnn.assert_bit_accurate(qnn.build(Toy(), p=6), layers=False).details


@pytest.mark.parametrize("pulled_at_once", [0, 1000], ids=["large output", "small output"])
def test_or_how_far_off_it_is(in_memory, monkeypatch, pulled_at_once):
    monkeypatch.setattr(pairs, "_SMALL_OUTPUT_BYTES", pulled_at_once)
    qnn = in_memory()
    result = qnn.assert_bit_accurate(qnn.build(Toy(y=lambda b, run: b * (1.01 if run.is_twin else 1)), p=6))
    assert result.details == ["the twin's final outputs are not the shipped binary's (furthest: 'y', SQNR 40.0 dB)"]
