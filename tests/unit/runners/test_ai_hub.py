"""Hosted devices in devices.toml, and recovering a device's bytes from the service's arrays. No client is used."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_qnnval import UsageError
from pytest_qnnval.artifacts.quantize import real_values
from pytest_qnnval.artifacts.tensors import Quantization, TensorSpec
from pytest_qnnval.config.settings import Settings
from pytest_qnnval.runners.ai_hub.tensors import Unrecoverable, matched, recovered
from testbed.rigs.boards import table

HERE = table("here", transport="local", soc=52)


def selected(wanted=(), top="", others=HERE, **keys):
    hub = table("hub", **{"transport": "AI-Hub", "soc": 52, "api_url": "http://127.0.0.1:1", "tags": ["hil"], **keys})
    Path("devices.toml").write_text(f"{top}\n{hub}{others}")
    return [group.name for group in Settings(None, Path.cwd()).select(wanted)]


def test_a_hosted_device_is_selected_only_by_its_own_name():
    assert selected() == ["here"]
    assert selected(["hub"]) == selected(top='default = "hub"') == selected(["hil", "hub"]) == ["hub"]
    for arguments in ({"wanted": ["hil"]}, {"top": 'default = "hil"'}, {"others": ""}):
        with pytest.raises(UsageError, match="only if its own name is given"):
            selected(**arguments)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"pool": "a"}, "no use for the key 'pool'"),
        ({"tokn": "hidden"}, "Did you mean 'token'"),
        ({"token": ""}, "not empty"),
        ({"api_url": "https://me:hidden@host"}, "without a path or a login"),
        ({"runtime": "board"}, "one of the service's releases"),
    ],
)
def test_bad_keys(keys, words):
    with pytest.raises(UsageError, match=words) as raised:
        selected(["hub"], **keys)
    assert "hidden" not in str(raised.value)


@given(
    st.sampled_from(["ufixed8", "sfixed8", "ufixed16", "sfixed16"]),
    st.floats(2.0**-40, 2.0**20, width=32),
    st.integers(-70_000, 70_000),
)
def test_every_quantized_value_is_recovered_and_its_neighbour_float_is_not(dtype, scale, offset):
    low, high = TensorSpec("t", dtype, ()).integer_range
    spec = TensorSpec("t", dtype, (high - low + 1,), Quantization((scale,), (offset,)))
    stored = np.arange(low, high + 1).astype(spec.storage)
    real = real_values(spec, stored).astype(np.float32)
    assert recovered(spec, real) == recovered(spec, stored) == stored.tobytes()
    real[3] = np.nextafter(real[3], np.float32(np.inf))
    with pytest.raises(Unrecoverable, match="off the quantization grid"):
        recovered(spec, real)


@pytest.mark.parametrize(
    ("dtype", "values", "is_exact"),
    [
        ("float16", [-0.0, np.inf, 0.5], True),
        ("float16", [0, 0, 0.1], False),
        ("int32", [-1, 0, 5], True),
        ("int32", [0, 0, 2**24], False),
        ("uint8", [0, 0, 256], False),
        ("int32", [0, 0, np.nan], False),
    ],
)
def test_other_types_that_come_as_float32(dtype, values, is_exact):
    spec, array = TensorSpec("t", dtype, (1, 3)), np.float32(values)
    if is_exact:
        assert recovered(spec, array) == np.array(values, dtype).tobytes()
    else:
        with pytest.raises(Unrecoverable):
            recovered(spec, array)


def test_a_position_counts_only_where_shapes_confirm_it():
    specs = [TensorSpec("a/b", "float32", (1, 4)), TensorSpec("c", "float32", (2, 2))]
    assert matched(specs, {"c": [], "a_b": []}) == {"a/b": "a_b", "c": "c"}
    assert matched(specs, {"output_1": [], "output_0": []}) == {"a/b": "output_0", "c": "output_1"}
    with pytest.raises(Unrecoverable, match="has the shape"):
        recovered(specs[0], np.zeros((2, 2), np.float32))
