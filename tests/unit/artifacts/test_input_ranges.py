"""Seeded searches: clipping is told of exactly when it happens, and random data spans all but an index."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from pytest_qnnval.artifacts.inputs import digest_of, plain_digest_of, prepare_inputs
from pytest_qnnval.artifacts.interface import Ends
from pytest_qnnval.artifacts.manifest import InputUse
from pytest_qnnval.artifacts.tensors import Quantization, TensorSpec, unpack
from pytest_qnnval.checks.accuracy.references import real_tensor
from pytest_qnnval.checks.clipping import ClipWatch, as_reference_takes
from pytest_qnnval.compile.input_uses import input_uses

node = helper.make_node


def prepared(source, specs, uses=None):
    return list(prepare_inputs(source, Ends(specs, uses=uses or {}), [Path.cwd()], Path("scratch")))


def quantized_input(rng):
    """One that the host or the graph quantizes: its spec, its use, its range and its step."""
    bits, step = int(rng.choice([8, 16])), float(np.float32(10 ** rng.uniform(-4, 0)))
    zero = int(rng.choice([0, rng.integers(2**bits)]))
    low, high = -zero * step, (2**bits - 1 - zero) * step
    if rng.random() < 0.5:
        return TensorSpec("x", f"ufixed{bits}", (4, 100), Quantization((step,), (-zero,))), {}, low, high, step
    return TensorSpec("x", "float32", (4, 100)), {"x": InputUse(quantized_to=(low, high))}, low, high, step


def test_clipping_is_told_of_by_its_share_and_never_reaches_the_reference():
    rng = np.random.default_rng(0)
    for _ in range(150):
        spec, uses, low, high, step = quantized_input(rng)
        count, data = int(rng.choice([0, 2, 12, 41, 400])), rng.uniform(low, high, 400).astype(np.float32)
        beyond = (high - low) * rng.uniform(0.02, 0.07, count)
        data[:count] = np.where(rng.random(count) < 0.5, low - beyond, high + beyond)
        data.tofile("x.raw")
        (input_set,) = prepared("x.raw" if rng.random() < 0.5 else data, [spec], uses)
        watch = ClipWatch([input_set])
        assert (len(watch.hollow_reasons()), len(watch.warnings())) == (count > 40, count == 12), (spec, count)
        given = as_reference_takes(spec, input_set, real_tensor(spec, input_set.files["x"])).ravel()
        assert np.array_equal(given[:count], data[:count])
        assert np.abs(given - data).max() <= 0.51 * step


def test_one_spoilt_input_among_many_is_named():
    spec = TensorSpec("x", "ufixed8", (100,), Quantization((1 / 255,), (0,)))
    (warning,) = ClipWatch(prepared([*np.full((200, 100), 0.5), np.full(100, 200.0)], [spec])).warnings()
    assert "clips 100 of the 20,100 non-zero values of the input 'x', above all in inputs[200]" in warning


@pytest.mark.parametrize(("low", "is_told"), [(-100.0, False), (-1.0, True)])
def test_a_mask_counts_as_clipped_only_if_it_no_longer_hides(low, is_told):
    uses = {"x": InputUse(quantized_to=(low, 0.0))}
    found = prepared(np.float32([0, -1e9] * 8), [TensorSpec("x", "float32", (16,))], uses)
    assert bool(ClipWatch(found).hollow_reasons()) == is_told


def test_random_data_spans_a_quantized_range_and_is_not_clipped():
    rng = np.random.default_rng(1)
    for _ in range(40):
        spec, uses, low, high, _ = quantized_input(rng)
        values = np.array([real_tensor(spec, each.files["x"]) for each in prepared("random", [spec], uses)])
        assert (values.min(), values.max()) == pytest.approx((low, high), abs=0.01 * (high - low))


MOVES = [("Identity", []), ("Reshape", ["c"]), ("Transpose", []), ("Unsqueeze", ["c"])]
AS_INDEX = [
    [node("Gather", ["c", "t"], ["y"])],
    [node("Add", ["c", "t"], ["u"]), node("GatherElements", ["c", "u"], ["y"])],
    [node("ScatterND", ["c", "t", "c"], ["y"])],
    [node("OneHot", ["t", "c", "c"], ["y"])],
    [node("Equal", ["t", "one"], ["y"])],
    [node("Equal", ["t", "one"], ["u"]), node("Where", ["u", "c", "t"], ["v"]), node("Gather", ["c", "v"], ["y"])],
    [node("Cast", ["t"], ["y"], to=TensorProto.BOOL)],
    [node("Cast", ["t"], ["u"], to=TensorProto.FLOAT), node("Sub", ["one", "u"], ["y"])],
]
LOOK_UPS = ("Gather", "GatherElements", "ScatterND", "OneHot")
AS_DATA = [
    [node("Cast", ["t"], ["u"], to=TensorProto.FLOAT), node("Mul", ["u", "c"], ["y"])],
    [node("Cast", ["t"], ["u"], to=TensorProto.FLOAT16), node("Gather", ["u", "c"], ["y"])],
    [
        node("Cast", ["t"], ["u"], to=TensorProto.FLOAT),
        node("Div", ["u", "c"], ["v"]),
        node("Sub", ["v", "one"], ["y"]),
    ],
]


def test_random_integers_span_a_range_unless_they_are_an_index():
    rng = np.random.default_rng(2)
    for _ in range(100):
        is_index, nodes, last = rng.random() < 0.5, [], "x"
        for number in rng.integers(len(MOVES), size=rng.integers(3)):
            nodes.append(node(MOVES[number][0], [last, *MOVES[number][1]], [f"{last}'"]))
            last = f"{last}'"
        endings = AS_INDEX if is_index else AS_DATA
        nodes += [node("Identity", [last], ["t"]), *endings[rng.integers(len(endings))]]
        graph = helper.make_graph(nodes, "g", [], [], [numpy_helper.from_array(np.float32(1), "one")])
        spec = TensorSpec("x", str(rng.choice(["uint8", "int8", "int16", "int32", "int64"])), (2, 300))
        found = prepared("random", [spec], input_uses(graph, ["x"]))
        values = np.array([unpack(spec, each.files["x"].read_bytes()) for each in found])
        low, high = spec.integer_range if spec.bits <= 16 else (0, 255)
        wanted = (0, 1) if is_index else pytest.approx((low, high), abs=0.01 * (high - low))
        assert (int(values.min()), int(values.max())) == wanted, nodes
        assert found[0].barely_tried == (("x",) if nodes[-1].op_type in LOOK_UPS and is_index else ()), nodes


@pytest.mark.parametrize(("name", "top"), [("image", 255), ("video", 255), ("attention_mask", 1), ("tokenIds", 1)])
def test_without_a_model_the_name_tells_an_index(name, top):
    found = prepared("random", [TensorSpec(name, "uint8", (999,))])
    assert max(max(each.files[name].read_bytes()) for each in found) == top
    assert found[0].barely_tried == ((name,) if name == "tokenIds" else ())


def test_the_plain_data_is_what_earlier_releases_drew():
    specs = [TensorSpec("image", "uint8", (3, 4)), TensorSpec("x", "float32", (5,)), TensorSpec("ids", "int32", (5,))]
    found = prepared("random", specs, {"x": InputUse(quantized_to=(0.0, 1.0))})
    assert plain_digest_of(found) == "d7414672f893ce916278cc0976e53995" != digest_of(found)
