"""The binding: its layouts, its isolation, and agreement with another client of the same library."""

import ctypes

import pytest

from pytest_qnnval.host import child
from pytest_qnnval.native import abi
from pytest_qnnval.native.describe import data_type


def test_structure_sizes():
    sizes = [ctypes.sizeof(s) for s in (abi.Tensor, abi.Quantization, abi.OpConfig, abi.GraphInfo, abi.ProfileEvent)]
    assert sizes == [144, 40, 80, 88, 24]


@pytest.mark.parametrize(
    ("code", "name"),
    [(0x0416, "ufixed16"), (0x0304, "sfixed4"), (0x0226, "bfloat16"), (0x0064, "int64"), (0x0508, "bool8")],
)
def test_data_type_codes(code, name):
    assert data_type(code)[0] == name


def test_a_crash_in_a_child_is_an_error_with_its_log(tmp_path, monkeypatch):
    (tmp_path / "crasher.py").write_text(
        "import ctypes\nprint('[ ERROR ] last words', flush=True)\nctypes.string_at(0)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(child.ChildError) as failure:
        child.call({}, 30, "crasher")
    assert failure.value.with_log() == "crashed with SIGSEGV (log: last words)"
