import re
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import Model, UsageError
from pytest_qnnval.compile.axis_expressions import evaluate
from pytest_qnnval.compile.open_axes import input_shapes
from pytest_qnnval.host.cache import Cache
from testbed import models


@pytest.fixture
def shapes(tmp_path):
    def of(dims, *files):
        paths = [
            Path(models.save(tmp_path / f"m{n}.onnx", [models.node("Sum", list(inputs), ["y"])], inputs, {"y": None}))
            for n, inputs in enumerate(files)
        ]
        return list(input_shapes(paths, dims, Cache(tmp_path / "cache")).values())

    return of


@pytest.mark.parametrize(
    ("shape", "given", "python", "shell"),
    [
        (["batch", "seq", 4], {}, '{"batch": N, "seq": N}', "batch=N,seq=N"),
        (["batch", "seq"], {"batch": 2}, '{"batch": 2, "seq": N}', "batch=2,seq=N"),
        ([-1, None, "?"], {}, '{"x[0]": N, "x[1]": N, "x[2]": N}', "'x[0]=N,x[1]=N,x[2]=N'"),
        (["a", "b", "a + b"], {}, '{"a": N, "b": N}', "a=N,b=N"),
        (["past + 1", "Min(a, b)"], {}, '{"past + 1": N, "x[1]": N}', "'past + 1=N,x[1]=N'"),
        (["a", "a/2"], {"a": 3}, '{"a": 3, "a/2": N}', "a=3,a/2=N"),
        (["batch-size", "max"], {}, '{"batch-size": N, "max": N}', "batch-size=N,max=N"),
    ],
)
def test_the_error_shows_what_to_write(shapes, shape, given, python, shell):
    with pytest.raises(UsageError, match=re.escape(f"dims={python}) or --dims {shell}") + "$"):
        shapes(given, {"x": shape})


@pytest.mark.parametrize(
    ("shape", "dims", "fixed"),
    [
        ([-1, None, 4], {"x[0]": 2, "x[1]": 3}, [2, 3, 4]),
        (["n", "n"], {"n": 2, "x[1]": 3}, [2, 3]),
        (["a", "b", "a + 2*b"], {"a": 2, "b": 3}, [2, 3, 8]),
        (["a", "a + 1"], {"a": 2, "a + 1": 10}, [2, 10]),
        (["floor(h/2)"], {"h": 7}, [3]),
        (["past", "past + 1"], {"past": 0}, [0, 1]),
        ([0, 4], {}, [0, 4]),
        ([0, 4], {"x[0]": 2}, [2, 4]),
    ],
)
def test_sizes(shapes, shape, dims, fixed):
    assert shapes(dims, {"x": shape}) == [{"x": fixed}]


def test_a_name_may_serve_one_of_several_files(shapes):
    assert shapes({"a": 2, "b": 3}, {"x": ["a"]}, {"x": ["b"]}, {"x": [4]}) == [{"x": [2]}, {"x": [3]}, {}]


@pytest.mark.parametrize(
    ("shape", "dims", "message"),
    [
        (["batch_size"], {"batchsize": 1}, "'batchsize', which is not an open axis.*Did you mean 'batch_size'"),
        ([1, 4], {"batch": 1}, "All are fixed"),
        (["n", 4], {"n": 1, "x[1]": 5}, r"'x\[1\]', which is not an open axis"),
        (["n", "n"], {"n": 1 << 20}, "over the limit"),
        (None, {}, "has no shape"),
    ],
)
def test_dims_that_do_not_fit(shapes, shape, dims, message):
    with pytest.raises(UsageError, match=message):
        shapes(dims, {"x": shape})


@pytest.mark.parametrize("size", [-1, True, np.True_, 2.0, "2", None, [2], np.array([2]), 10**12])
def test_bad_sizes(size):
    with pytest.raises(UsageError, match="size of 'n' in dims must be a whole number"):
        Model("m.onnx", dims={"n": size})


@pytest.mark.parametrize("dims", ["n=1", [1, 32], 4, {0: 1}])
def test_dims_is_a_mapping_by_name(dims):
    with pytest.raises(UsageError, match="sizes by axis name"):
        Model("m.onnx", dims=dims)


def test_numpy_sizes_become_plain():
    assert repr(Model(["m.dlc", "m.onnx"], dims={"n": np.int64(2)}).dims) == "{'n': 2}"


@pytest.mark.parametrize("file", ["m.dlc", "m.tflite", "libm.so"])
def test_only_onnx_takes_dims(file):
    with pytest.raises(UsageError, match=f"{file} is not one"):
        Model(file, dims={"n": 1})


@pytest.mark.parametrize("name", ["9**9**9", "a/0", "a - 2", "print(a)", "a.b", "(" * 500, "min()", "a\0", ""])
def test_other_names_are_not_worked_out(name):
    assert evaluate(name, {"a": 2}) is None
