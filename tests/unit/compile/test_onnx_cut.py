"""A cut computes what its piece of the model does, and holds nothing else of that model."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from tests.markers import MARKER, plant, sites_in

onnxruntime = pytest.importorskip("onnxruntime")
onnx_cut = pytest.importorskip("pytest_qnnval.compile.onnx_cut")
pytestmark = pytest.mark.filterwarnings("ignore:Ignoring unknown external data")
node = helper.make_node
X = np.arange(4, dtype=np.float32)
OPSETS = [helper.make_opsetid("", 20), helper.make_opsetid("blocks", 1)]


def constant(name, value):
    return numpy_helper.from_array(np.full(4, value, np.float32), name)


def vector(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [4])


def branch(name, value):
    nodes = [node("Mul", ["called", f"{name}_weight"], [name])]
    result = helper.make_tensor_value_info(name, TensorProto.FLOAT, [None])
    return helper.make_graph(nodes, name, [], [result], [constant(f"{name}_weight", value)])


def functions():
    leaky = node("LeakyRelu", ["shifted"], ["b"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    inner = [node("Constant", [], ["shift"], value=constant("", -3)), node("Add", ["a", "shift"], ["shifted"]), leaky]
    outer = [node("Inner", ["a"], ["b"], domain="blocks", slope=0.5)]
    return [
        helper.make_function("blocks", "Inner", ["a"], ["b"], inner, OPSETS, ["slope"]),
        helper.make_function("blocks", "Outer", ["a"], ["b"], outer, OPSETS),
    ]


def rich_model():
    """With functions, subgraphs, sparse weights, and weights in a file of their own."""
    nodes = [
        node("Add", ["x", "weight"], ["sum"]),
        node("Add", ["sum", "sparse"], ["more"]),
        node("Outer", ["more"], ["called"], domain="blocks"),
        node("Constant", [], ["yes"], value=numpy_helper.from_array(np.array(True))),
        node("If", ["yes"], ["y"], then_branch=branch("then", 2), else_branch=branch("else", 3)),
    ]
    indices = numpy_helper.from_array(np.arange(4))
    sparse = [helper.make_sparse_tensor(constant("sparse", 0.25), indices, [4])]
    graph = helper.make_graph(nodes, "g", [vector("x")], [vector("y")], [constant("weight", 1)], None, [], sparse)
    model = helper.make_model(graph, opset_imports=OPSETS, ir_version=10, functions=functions())
    otherwise = model.graph.node[-1].attribute[0].g
    for tensor in (model.graph.initializer[0], otherwise.initializer[0]):
        file = f"{MARKER}-{tensor.name}.data"
        Path(file).write_bytes(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, file)
        tensor.ClearField("raw_data")
    return model


@pytest.fixture
def cut_of(monkeypatch):
    """ONNX Runtime refuses some of the planted fields, so shapes and types are given here."""
    monkeypatch.setattr(onnx_cut, "_evaluate", lambda model, path, tensors: dict.fromkeys(tensors, X))

    def cut(model):
        Path("whole.onnx").write_bytes(model.SerializeToString())
        request = {"model": "whole.onnx", "file": "cut.onnx", "shapes": {}, "as_floats": False}
        return onnx_cut.cut({**request, "given": [["x"]], "output": ["y"]})

    return cut


def test_a_cut_computes_the_same_and_lists_all_that_it_holds(cut_of):
    facts = cut_of(rich_model())
    for file in Path().glob("*.data"):
        file.unlink()
    (output,) = onnxruntime.InferenceSession("cut.onnx").run(None, {"input_0": X})
    assert output.tolist() == [-1.75, -0.75, 0.5, 2.5]
    assert sorted(facts["functions"]) == ["blocks.Inner", "blocks.Outer"]
    assert facts["node_count"] == 11
    assert {name for name, _ in facts["constants"]} == {
        "weight",
        "sparse",
        "yes",
        "shift",
        "then_weight",
        "else_weight",
    }


def test_no_one_field_reaches_the_cut(cut_of):
    leaking = set()
    for number in range(len(sites_in(rich_model()))):
        model = rich_model()
        site = sites_in(model)[number]
        plant(site)
        cut_of(model)
        if MARKER.encode() in Path("cut.onnx").read_bytes():
            leaking.add(site.name)
    assert not leaking


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data(), st.text(max_size=20))
def test_whatever_is_planted_the_cut_has_the_same_bytes(cut_of, data, text):
    cut_of(rich_model())
    clean, model = Path("cut.onnx").read_bytes(), rich_model()
    sites = sites_in(model)
    for number in data.draw(st.sets(st.integers(0, len(sites) - 1), min_size=1)):
        plant(sites[number], f"{MARKER}{number}-{text}")  # with equal texts, one would refer to another
    cut_of(model)
    assert MARKER.encode() not in Path("cut.onnx").read_bytes()
    assert Path("cut.onnx").read_bytes() == clean
