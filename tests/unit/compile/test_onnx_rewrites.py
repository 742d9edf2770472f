"""A model that is rewritten for the converter or as a reference computes what it did before."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from pytest_qnnval import UsageError
from pytest_qnnval.compile.onnx_functions import Expander, load_exposing
from pytest_qnnval.compile.onnx_reference import cpu_session
from testbed import exported_models as exported
from testbed.models import node, save, weights

OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
STANDARD = ("Mish", "Softsign", "HardSwish", "Gelu", "Celu", "LogSoftmax")


def run(model, feeds):
    return cpu_session(onnx.ModelProto.FromString(model.SerializeToString()), Path("m.onnx"), []).run(["y"], feeds)[0]


@st.composite
def bodies(draw, callable_names, ends, may_refer):
    """A chain of nodes. All bodies use the same few names, so a tensor that is not kept apart shows."""
    length = draw(st.integers(1, 3))
    names, nodes = [ends[0], *["t", "u"][: length - 1], ends[1]], []
    for step in range(length):
        source, result = names[step], names[step + 1]
        kind = draw(st.sampled_from(["LeakyRelu", "Sub", *callable_names * 3, *STANDARD]))
        if kind == "Sub":
            nodes.append(node("Sub", [source, draw(st.sampled_from(names[: step + 1]))], [result]))
            continue
        nodes.append(node(kind, [source], [result], domain="local" if kind in callable_names else ""))
        if kind in STANDARD:
            continue
        name = "alpha" if kind == "LeakyRelu" else "slope"
        if may_refer and draw(st.booleans()):
            nodes[-1].attribute.add(name=name, type="FLOAT", ref_attr_name="slope")
        elif draw(st.booleans()):
            nodes[-1].attribute.add(name=name, type="FLOAT", f=draw(st.sampled_from([0.25, 2.0])))
    return nodes


@settings(max_examples=40)
@given(inner=bodies([], "pq", True), outer=bodies(["F"], "pq", True), main=bodies(["F", "G"], "xy", False))
def test_expanded_calls_compute_the_same(inner, outer, main):
    model = onnx.load(save("m.onnx", main, {"x": [2, 8]}, {"y": [2, 8]}))
    model.opset_import[0].version, model.ir_version = 21, 10
    model.opset_import.append(OPSETS[1])
    for name, body, slope in (("F", inner, 0.5), ("G", outer, -1.0)):
        default = [helper.make_attribute("slope", slope)]
        model.functions.append(helper.make_function("local", name, ["p"], ["q"], body, OPSETS, None, default))
    feeds = {"x": weights(2, 8) * 4}
    expected, expander = run(model, feeds), Expander(model)
    expander.expand(lambda each: expander.is_local(each) or each.op_type in STANDARD)
    assert {each.op_type for each in model.graph.node}.isdisjoint(["F", "G", *STANDARD])
    assert np.allclose(run(model, feeds), expected, atol=1e-4)


def test_only_the_calls_that_hold_a_wanted_tensor_are_expanded():
    path = Path(exported.with_local_functions("m.onnx"))
    nodes = load_exposing(path, ["c", "a/Block/u/Gate/t", "no/such/tensor"]).graph.node
    assert [each.op_type for each in nodes] == ["Conv", "Block", "LeakyRelu", "Sigmoid", "Add", "Mish", "Conv"]
    assert nodes[3].output == ["a/Block/u/Gate/t"]


def test_a_function_that_calls_itself_is_refused():
    endless = helper.make_function("local", "F", ["p"], ["q"], [node("F", ["p"], ["q"], domain="local")], OPSETS)
    path = exported.between_convolutions("m.onnx", [node("F", ["c"], ["a"], domain="local")], [endless])
    expander = Expander(onnx.load(path))
    with pytest.raises(UsageError, match="without end"):
        expander.expand(expander.is_local)


@pytest.mark.parametrize("kind", ["QLinearMatMul", "QLinearConv", "MatMulInteger", "ConvInteger"])
@pytest.mark.parametrize(("first", "second"), [("u1", "u1"), ("u1", "i1"), ("i1", "i1")])
def test_products_of_large_integers_do_not_saturate(kind, first, second):
    generator = np.random.default_rng(0)
    x, w = ((np.iinfo(each).max - generator.integers(0, 60, (8, 8, 8, 8))).astype(each) for each in (first, second))
    constants = {"w": w, "one": np.float32(1), "scale": np.float32(1 << 17)}
    constants |= {"x0": np.array(3, first), "w0": np.array(0, second)}
    if "MatMul" in kind:
        constants["scale"] = np.float32(1 << 11)
    reads, result = ["x", "w", "x0"], onnx.TensorProto.INT32
    given = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    if kind.startswith("QLinear"):
        reads, result = ["x", "one", "x0", "w", "one", "w0", "scale", "x0"], given.type.tensor_type.elem_type
    tensors = [numpy_helper.from_array(np.asarray(constants[name]), name) for name in set(reads[1:])]
    taken = helper.make_tensor_value_info("y", result, None)
    graph = helper.make_graph([node(kind, reads, ["y"])], "g", [given], [taken], tensors)
    model = helper.make_model(graph, opset_imports=OPSETS[:1], ir_version=10)
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    observed = run(model, {"x": x})
    assert observed.dtype == expected.dtype
    assert np.abs(observed.astype(int) - expected).max() <= 1  # halves are rounded in two ways
