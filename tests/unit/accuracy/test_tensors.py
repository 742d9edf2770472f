"""Comparison and quantization, for every data type."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_qnnval.accuracy.difference import measure_difference
from pytest_qnnval.accuracy.locate import origins
from pytest_qnnval.artifacts.manifest import Op
from pytest_qnnval.artifacts.quantize import quantize, real_values
from pytest_qnnval.artifacts.tensors import Quantization, TensorSpec, file_name, pack, unpack

DTYPES = [
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (4, 8, 16, 32, 64)),
    *(f"{kind}{bits}" for kind in ("sfixed", "ufixed") for bits in (2, 4, 8, 16, 32)),
    *("float16", "float32", "float64", "bfloat16", "bool8"),
]
scales = st.floats(2**-20, 16, width=32)


def spec_of(dtype, size=8, scale=0.25, offset=-3):
    return TensorSpec("t", dtype, (size,), Quantization((scale,), (offset,)) if "fixed" in dtype else None)


@pytest.mark.parametrize("dtype", DTYPES)
@given(data=st.data())
def test_any_flipped_bit_is_found_where_it_is(dtype, data):
    spec = spec_of(dtype)
    before = data.draw(st.binary(min_size=spec.nbytes, max_size=spec.nbytes))
    bit = data.draw(st.integers(0, 8 * spec.nbytes - 1))
    after = (int.from_bytes(before, "little") ^ 1 << bit).to_bytes(spec.nbytes, "little")
    assert measure_difference(spec, before, before) is None
    assert pack(spec, unpack(spec, before)) == before
    found = measure_difference(spec, before, after)
    assert (found.count, found.element) == (1, (bit // spec.bits,))
    assert math.isfinite(found.sqnr_db + found.cosine)
    if not spec.is_float:
        assert found.largest == 1 << bit % spec.bits


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_ulps(dtype):
    spec, one = spec_of(dtype, 1), np.ones(1, dtype)
    assert measure_difference(spec, one.tobytes(), np.nextafter(one, 2 * one).tobytes()).largest == 1
    assert measure_difference(spec, (-one).tobytes(), np.nextafter(-one, one).tobytes()).largest == 1


def test_differences_beyond_the_first_chunk():
    spec, changed = spec_of("ufixed8", 3 << 20), np.zeros(3 << 20, np.uint8)
    changed[[2_000_000, 3_000_000]] = 3, 9
    found = measure_difference(spec, bytes(3 << 20), changed.tobytes())
    assert (found.element, found.count, found.largest) == ((2_000_000,), 2, 9)


@given(st.sampled_from([8, 16]), scales, st.integers(-255, 0), st.floats(-1000, 1000, width=32))
def test_the_quantizer_follows_the_tools_arithmetic(bits, scale, offset, value):
    top = 2**bits - 1
    bottom = float(np.float32(offset) * np.float32(scale))
    exact = top * (value - bottom) / ((top + offset) * scale - bottom)
    expected = min(top, max(0, math.floor(exact) + (exact % 1 >= 0.5)))
    assert quantize(spec_of(f"ufixed{bits}", 1, scale, offset), np.array([value]))[0] == expected


@given(st.sampled_from(["ufixed4", "ufixed8", "sfixed8", "ufixed16", "sfixed16"]), scales, st.integers(-15, 0))
def test_every_stored_value_survives_the_round_trip(dtype, scale, offset):
    low, high = spec_of(dtype).integer_range
    spec = spec_of(dtype, high - low + 1, scale, offset)
    stored = np.arange(low, high + 1).astype(spec.storage)
    assert np.array_equal(quantize(spec, real_values(spec, stored)), stored)


def test_per_axis_scales():
    spec = TensorSpec("t", "sfixed8", (1, 2, 2), Quantization((1.0, 0.5), (0, 0), axis=1))
    assert list(quantize(spec, np.full(4, 3.0))) == [3, 3, 6, 6]


def test_origins_look_through_layers_that_were_not_exposed():
    chain = [Op(name, "Relu", (source,), (name,)) for source, name in zip("xabcd", "abcde", strict=True)]
    assert origins(chain, observed=set("acde"), differing=set("ace")) == {"a", "e"}


@given(st.text(), st.text())
def test_file_names_are_single_and_distinct(first, second):
    name = file_name(first)
    assert not set("/\\\0") & set(name)
    assert name[0] != "."
    assert len(name.encode()) <= 200
    assert (name == file_name(second)) == (first == second)
