from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval.artifacts.input_list import read_input_list
from pytest_qnnval.artifacts.inputs import prepare_inputs
from pytest_qnnval.artifacts.interface import Ends
from pytest_qnnval.artifacts.tensors import Quantization, TensorSpec
from pytest_qnnval.errors import UsageError
from tests.environment import sample

IMAGE = TensorSpec("in_0", "ufixed8", (1, 2, 3), Quantization((0.5,), (-10,)))
MASK = TensorSpec("mask", "int32", (2,))
REAL = np.array([[[-5, 0, 0.25], [1, 2, 500]]], np.float32)
STORED = bytes([0, 10, 11, 12, 14, 255])


def read(source, *specs):
    samples = list(prepare_inputs(source, Ends(specs or [IMAGE]), [Path.cwd()], Path("scratch")))
    return [b"".join(path.read_bytes() for path in sample.files.values()) for sample in samples]


def test_every_form_gives_the_same_bytes():
    Path("data").mkdir()
    np.save("data/1.npy", np.asfortranarray(REAL))
    np.save("data/2.npy", REAL.astype(">f8"))
    np.savez("data/3.npz", in_0=REAL)
    np.savez("data/4.npz", REAL)
    REAL.tofile("data/5.raw")
    Path("data/10.raw").write_bytes(STORED)
    Path("list.txt").write_text("data/5.raw\nin_0:=data/10.raw\n")
    assert read("data") == [STORED] * 6
    assert read(["list.txt", Path("data/1.npy"), {"in:0": REAL}, REAL[0], {"in_0": "data/5.raw"}]) == [STORED] * 6
    assert read(np.stack([REAL, REAL, REAL])) == [STORED] * 3


def test_an_untidy_list():
    Path("set/sub dir").mkdir(parents=True)
    for file in ("set/beside.raw", "set/sub dir/a#1.raw", "working.raw"):
        Path(file).write_bytes(STORED)
    lines = ["\ufeff#out", "%Identity:0", "", "  beside.raw ", "sub dir\\a#1.raw", "in_0 := working.raw", ""]
    Path("set/list.txt").write_bytes("\r\n".join(lines).encode())
    assert read("set/list.txt") == [STORED] * 3
    Path("beside.raw").write_bytes(STORED)
    with pytest.raises(UsageError, match="could be"):
        read("set/list.txt")


def test_names_bind_in_any_order():
    assert read({"mask": [1, 0], "in_0": REAL}, IMAGE, MASK) == [STORED + bytes([1, 0, 0, 0, 0, 0, 0, 0])]


def test_random_is_seeded_and_varied():
    assert read("random") == read("random")
    assert len(set(read("random"))) == 4


@pytest.mark.parametrize(
    ("source", "specs", "message"),
    [
        (REAL.reshape(1, 3, 2), [IMAGE], "check the layout"),
        (REAL * np.nan, [IMAGE], "NaN"),
        (REAL.astype(int), [IMAGE], "already quantized"),
        ({"in_0": REAL}, [IMAGE, MASK], "no data for the input mask"),
        (REAL, [IMAGE, MASK], "gives 1 tensor, but the graph takes 2"),
        ({"mask": [1.5, 0]}, [MASK], "whole numbers"),
        ({"mask": [2**31, 0]}, [MASK], "whole numbers"),
        ([], [IMAGE], "empty"),
        (3, [IMAGE], "is a int"),
    ],
)
def test_what_does_not_fit_is_refused(source, specs, message):
    with pytest.raises(UsageError, match=message):
        read(source, *specs)


def test_a_file_of_the_wrong_size_gets_both_expected_sizes():
    Path("half.raw").write_bytes(bytes(12))
    with pytest.raises(UsageError, match=r"12 bytes.* 6 bytes as ufixed8 or 24 as float32"):
        read("half.raw")


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_pickles_are_refused(name, save):
    save(name, np.array([{}], object))
    with pytest.raises(UsageError, match="pickled"):
        read(name)


def test_real_lists():
    first = read_input_list(sample("input_list/qidk_percent_header_colon_names.txt"))[0]
    assert [name for name, _ in first.entries] == ["input_ids:0", "attention_mask:0", "token_type_ids:0"]
    assert read_input_list(sample("input_list/qidk_plain.txt"))[0].entries == [(None, "query.raw"), (None, "mask.raw")]
    assert len(read_input_list(sample("input_list/tristanqiu8_single.txt"))) == 1


@pytest.mark.parametrize(
    ("dtype", "values", "words"),
    [
        ("int32", np.float32([3, 0] * 4), "evidently holds float32.*3 would be read as 1,077,936,128"),
        ("uint32", np.float32([0.3, 12.5] * 4), "evidently holds float32"),
        ("float32", np.int32([3, 0] * 4), "evidently holds int32"),
        ("int64", np.int32([3, 0] * 4), "evidently holds int32"),
    ],
)
def test_a_raw_file_of_the_right_size_and_another_type(dtype, values, words):
    values.tofile("x.raw")
    with pytest.raises(UsageError, match=words):
        read("x.raw", TensorSpec("x", dtype, (8,)))


@pytest.mark.parametrize("values", [[0] * 8, [-1, 30521] * 4, [1_700_000_000] * 8, [2**31 - 1, -(2**31)] * 4])
def test_real_integers_are_not_taken_for_floats(values):
    np.int32(values).tofile("x.raw")
    assert read("x.raw", TensorSpec("x", "int32", (8,))) == [np.int32(values).tobytes()]
