"""Matching a binary's tensors to a reference's by name and shape."""

import numpy as np
import pytest

from pytest_qnnval.accuracy.layouts import possible_layouts
from pytest_qnnval.artifacts.tensors import TensorSpec
from pytest_qnnval.checks.accuracy.interface import Interface


def spec(name, *shape):
    return TensorSpec(name, "float32", shape)


@pytest.mark.parametrize(
    ("theirs", "ours", "orders"),
    [
        ((1, 3, 6, 8), (1, 6, 8, 3), [(0, 2, 3, 1)]),
        ((1, 6, 8, 3), (1, 3, 6, 8), [(0, 3, 1, 2)]),
        ((None, 3, None, None), (1, 6, 8, 3), [(0, 2, 3, 1)]),
        ((1, 3, 9), (1, 9, 3), [(0, 2, 1)]),
        ((1, 3, 4, 5, 6), (1, 4, 5, 6, 3), [(0, 2, 3, 4, 1)]),
        ((1, 4, 4), (1, 4, 4), [None, (0, 2, 1)]),
        ((1, 1, 5, 5), (1, 5, 5, 1), [(0, 2, 3, 1)]),
        ((), (1,), [None]),
        ((1, 3, 6, 8), (1, 8, 6, 3), []),
        ((2, 6), (3, 4), []),
        ((None, 8), (8,), [None]),
        ((None, None, 8), (4, 8), [None]),
        ((None, None, 8), (8,), [None]),
        ((2, 8), (8,), []),
    ],
)
def test_the_layouts_that_two_shapes_allow(theirs, ours, orders):
    layouts = possible_layouts(theirs, ours)
    assert [layout.order for layout in layouts] == orders
    values = np.arange(np.prod(ours)).reshape(ours)
    assert all((each.to_binary(each.to_reference(values, theirs), ours) == values).all() for each in layouts)


def test_names_across_the_sdks_renaming():
    interface = Interface(is_traced=False)
    ours = [spec("a", 1, 4), spec("input_1", 1, 4), spec("_495_nhwc", 1, 4), spec("output_0", 1, 7)]
    theirs = {"a": (1, 4), "input.1": (1, 4), "495": (1, 4), "logits": (None, 7)}
    assert list(interface.names(ours, theirs).values()) == list(theirs)
    assert interface.assumed[-1] == "'output_0' is the reference's 'logits', by its shape alone"
    assert len(interface.assumed) == 3


def test_tensors_that_nothing_tells_apart_are_not_matched():
    assert Interface(is_traced=False).names([spec("p", 1, 4), spec("q", 1, 4)], {"a": (1, 4), "b": (1, 4)}) == {}


def test_a_cube_follows_the_other_tensors_and_is_said_to_be_unsettled():
    interface = Interface(is_traced=False)
    layouts = interface.layouts([(spec("x", 1, 8, 8, 3), (1, 3, 8, 8)), (spec("y", 1, 8, 8, 8), (1, 8, 8, 8))])
    assert (layouts["y"].order, interface.unsettled) == ((0, 2, 3, 1), ["y"])
