"""AIMET's encodings, applied to a float model.

The promise: each tensor that a file names holds what its encoding rounds it to, or the file is refused by that name.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from pytest_qnnval import Model, UsageError
from pytest_qnnval.artifacts.aimet_files import Grid
from pytest_qnnval.compile.aimet_qdq import _stale_share, apply_encodings
from pytest_qnnval.compile.onnx_reference import cpu_session
from pytest_qnnval.compile.requests import model_parts
from tests.aimet import FOLDER, VERSIONS

CHANNEL_AXES = {"cnn": {"w1": 0, "w2": 1, "w3": 0, "w4": 1}, "attention": {"w1": 1, "w2": 1}}


def applied(model, encodings):
    """The QDQ model, and the tensors that were left in float."""
    request = {"model": str(model), "encodings": str(encodings), "file": "qdq.onnx", "has_external_data": False}
    left_float = apply_encodings(request)["left_float"]
    return onnx.load("qdq.onnx"), left_float


def tensors_of(model, names, feeds):
    return dict(zip(names, cpu_session(model, Path("qdq.onnx"), names).run(names, feeds), strict=True))


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(("scheme", "tolerance"), [("w8a8", 0), ("w4a16", 1e-4)])
@pytest.mark.parametrize("name", CHANNEL_AXES)
def test_it_computes_what_aimet_simulates(name, scheme, tolerance, version):
    """The simulation adds a float bias, which moves a few 16-bit values by a step."""
    file, stored = FOLDER / f"{name}-{scheme}-{version}.encodings", np.load(FOLDER / f"{name}.npz")
    model, left_float = applied(FOLDER / f"{name}.onnx", file)
    ours = np.array([tensors_of(model, ["y"], {"x": x})["y"] for x in stored["x"]])
    assert np.linalg.norm(ours - stored[scheme]) <= tolerance * np.linalg.norm(stored[scheme])
    assert left_float == []


def clipped_weights(model, encodings):
    request = {"model": str(model), "encodings": str(encodings), "file": "qdq.onnx", "has_external_data": False}
    return apply_encodings(request)["clipped_weights"]


@pytest.mark.parametrize("scheme", ["w8a8", "w4a16"])
@pytest.mark.parametrize("name", CHANNEL_AXES)
def test_only_a_weight_that_outgrew_its_encoding_is_named(name, scheme):
    file = FOLDER / f"{name}-{scheme}-1.0.0.encodings"
    assert clipped_weights(FOLDER / f"{name}.onnx", file) == {}
    for weight in CHANNEL_AXES[name]:
        model = onnx.load(FOLDER / f"{name}.onnx")
        tensor = next(each for each in model.graph.initializer if each.name == weight)
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * 3, weight))
        onnx.save(model, "m.onnx")
        assert list(clipped_weights("m.onnx", file)) == [weight]


@pytest.mark.parametrize("bits", [4, 8])
def test_the_range_with_the_least_error_is_not_stale(bits):
    """AIMET's tf_enhanced and SeqMSE search for such a range."""
    rng, top = np.random.default_rng(0), 2 ** (bits - 1)
    for weights in (rng.normal(size=4096), rng.laplace(size=4096), rng.standard_t(3, 4096)):
        scales = np.linspace(0.01, 1, 100)[:, None] * np.abs(weights).max() / top
        errors = np.square(np.clip(np.rint(weights / scales), -top, top - 1) * scales - weights).sum(1)
        assert _stale_share(weights, Grid(bits, True, (scales[errors.argmin(), 0],), (0,))) is None


def test_fp16_encodings_leave_the_model_as_it_is():
    source = FOLDER / "cnn.onnx"
    for version in VERSIONS[:2]:
        model, left_float = applied(source, FOLDER / f"cnn-fp16-{version}.encodings")
        assert (model.graph.node, left_float) == (onnx.load(source).graph.node, [])
    with pytest.raises(UsageError, match=r"holds no encodings.* meant to be fp16, give encodings=False"):
        applied(source, FOLDER / "cnn-fp16-2.0.0.encodings")


def test_a_tensor_in_use_without_an_encoding_is_named_and_its_ops_get_float_weights():
    """The provider refuses a DequantizeLinear per channel that is not part of a quantized op."""
    content = json.loads((FOLDER / "cnn-w8a8-0.6.1.encodings").read_text())
    del content["activation_encodings"]["hidden"]
    Path("m.encodings").write_text(json.dumps(content))
    model = onnx.load(FOLDER / "cnn.onnx")
    model.graph.node.append(helper.make_node("Add", ["conv", "b3"], ["unread"]))
    onnx.save(model, "m.onnx")
    quantized, left_float = applied("m.onnx", "m.encodings")
    assert left_float == ["hidden"]
    assert {"w1", "w2", "w3", "w4"} & {tensor.name for tensor in quantized.graph.initializer} == {"w3", "w4"}


@dataclass
class Encoding:
    """A real value is `scale * (integer + offset)`, for integers from 0 to 2^bits - 1."""

    bits: int
    is_symmetric: bool
    scales: list
    offsets: list
    axis: int | None

    def rounded(self, values):
        shape = [-1 if axis == self.axis else 1 for axis in range(values.ndim)]
        scales, offsets = np.float32(self.scales).reshape(shape), np.float32(self.offsets).reshape(shape)
        return np.clip(np.rint(values / scales), offsets, offsets + 2**self.bits - 1) * scales

    def written(self, name, version):
        if version == "0.6.1":
            common = {"bitwidth": self.bits, "dtype": "int", "is_symmetric": str(self.is_symmetric)}
            return [{**common, "scale": s, "offset": o} for s, o in zip(self.scales, self.offsets, strict=True)]
        if version == "1.0.0":
            entry = {"name": name, "dtype": "INT", "bw": self.bits, "is_sym": self.is_symmetric}
            kind = "PER_TENSOR" if self.axis is None else "PER_CHANNEL"
            return {**entry, "enc_type": kind, "scale": self.scales, "offset": self.offsets}
        entry = {"name": name, "output_dtype": f"int{self.bits}", "y_scale": self.scales, "axis": self.axis}
        if not self.is_symmetric:
            entry |= {"output_dtype": f"uint{self.bits}", "y_zero_point": [-offset for offset in self.offsets]}
        return entry


def write_file(encodings, constants, version):
    sections = {"activation_encodings": {}, "param_encodings": {}}
    for name, encoding in encodings.items():
        sections["param_encodings" if name in constants else "activation_encodings"][name] = encoding.written(
            name, version
        )
    if version != "0.6.1":
        sections = {title: list(entries.values()) for title, entries in sections.items()}
    if version == "2.0.0":
        sections = {"encodings": sections["activation_encodings"] + sections["param_encodings"]}
    Path("m.encodings").write_text(json.dumps({"version": version, **sections}))
    return "m.encodings"


def random_encoding(random, constant, axis):
    bits = int(random.choice([8, 16] if constant is None else [4, 8, 16]))
    channels = 1 if axis is None else constant.shape[axis]
    is_symmetric = bool(random.integers(2))
    offsets = [-(2 ** (bits - 1))] * channels if is_symmetric else (-random.integers(2**bits, size=channels)).tolist()
    return Encoding(bits, is_symmetric, (random.uniform(1, 8, channels) / 2**bits).tolist(), offsets, axis)


def spoil(encodings, name, how):
    """Makes one encoding such that it cannot be applied. Gives the name by which it must be refused."""
    encoding = encodings[name]
    encoding.is_symmetric = False
    if how == "name":
        encodings[f"{name}.old"] = encodings.pop(name)
        return f"{name}.old"
    if how == "channels":
        encoding.scales, encoding.offsets, encoding.axis = [0.1] * 7, [0] * 7, 0
    elif how == "bits":
        encoding.bits = 12
    elif how == "scale":
        encoding.scales[-1] = 0.0
    else:
        encoding.offsets[-1] = {"range": 1, "fraction": -0.5}[how]
    return name


def result_of(node, values):
    """What a node alone gives, in float."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values[name].dtype), None)
        for name in dict.fromkeys(node.input)
    ]
    graph = helper.make_graph([node], "alone", inputs, [])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return tensors_of(model, list(node.output), {name: values[name] for name in node.input})[node.output[0]]


def test_every_encoding_is_applied_or_refused_by_name():
    faults = st.sampled_from([None] * 6 + ["name", "channels", "bits", "scale", "range", "fraction"])

    @given(st.sampled_from(list(CHANNEL_AXES)), st.sampled_from(VERSIONS), faults, st.integers(0, 2**32))
    def search(name, version, fault, seed):
        random, source = np.random.default_rng(seed), FOLDER / f"{name}.onnx"
        graph, x = onnx.load(source).graph, np.load(FOLDER / f"{name}.npz")["x"][0]
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        constants = {key: value for key, value in values.items() if value.dtype == np.float32}
        names = [*constants, *(node.output[0] for node in graph.node)]
        encodings = {}
        for tensor in random.choice(["x", *names], random.integers(1, len(names) + 2), replace=False).tolist():
            axis = CHANNEL_AXES[name].get(tensor) if random.integers(3) else None
            encodings[tensor] = random_encoding(random, constants.get(tensor), axis)
        if fault:
            refused = spoil(encodings, next(iter(encodings)), fault)
            with pytest.raises(UsageError, match=repr(refused)):
                applied(source, write_file(encodings, constants, version))
            return

        values |= tensors_of(applied(source, write_file(encodings, constants, version))[0], names, {"x": x})
        values["x"] = encodings["x"].rounded(x) if "x" in encodings else x
        unrounded = constants | {node.output[0]: result_of(node, values) for node in graph.node}
        for tensor in encodings.keys() - {"x"}:
            np.testing.assert_array_equal(values[tensor], encodings[tensor].rounded(unrounded[tensor]), tensor)

    search()


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_blocks_are_refused_by_name(version):
    with pytest.raises(UsageError, match="'w2' cannot be used: it is in blocks"):
        applied(FOLDER / "attention.onnx", FOLDER / f"attention-blocks-{version}.encodings")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": "3.0.0"}', "has the version '3.0.0', and this release reads 0.6.1, 1.0.0, 2.0.0"),
        ('{"version": "1.0.0", "activation_encodings": [', "not a readable file of AIMET encodings"),
        ('{"version": "2.0.0", "encodings": [{"name": "x", "output_dtype": "float8e4m3fn", "y_scale": 1}]}', "float8"),
        (
            '{"version": "2.0.0", "encodings": [{"name": "heads", "output_dtype": "int8", "y_scale": 1}]}',
            "not: 'heads'",
        ),
    ],
)
def test_other_refusals(text, message):
    Path("m.encodings").write_text(text)
    with pytest.raises(UsageError, match=message):
        applied(FOLDER / "attention.onnx", "m.encodings")


def test_a_model_is_not_quantized_twice():
    file = FOLDER / "cnn-w8a8-1.0.0.encodings"
    applied(FOLDER / "cnn.onnx", file)
    with pytest.raises(UsageError, match="already quantized"):
        applied("qdq.onnx", file)


def test_the_user_says_what_becomes_of_a_file_beside_the_model():
    def files(*arguments, **options):
        return [part.name for part in model_parts(Model(*arguments, **options), [Path.cwd()])]

    for name in "ab":
        shutil.copy(FOLDER / "cnn.onnx", f"{name}.onnx")
        Path(f"{name}.encodings").write_text(name)
    both = ["a.onnx", "b.onnx"]
    assert files("a.onnx", encodings=False) == ["a.onnx"]
    assert files("a.onnx", encodings="b.encodings") == ["a.onnx with b.encodings"]
    assert files(both, encodings=[False, "b.encodings"]) == ["a.onnx", "b.onnx with b.encodings"]
    for path, encodings, message in [
        ("a.onnx", None, "a.encodings lies beside a.onnx"),
        ("a.onnx", True, "or False, not True"),
        ("a.onnx", "c.encodings", "c.encodings"),
        ("a.dlc", "a.encodings", "a.dlc is not one"),
        (both, "a.encodings", "b.onnx has b.encodings beside it"),
        (both, ["a.encodings"], "each of the model's 2 files"),
    ]:
        with pytest.raises(UsageError, match=message):
            files(path, encodings=encodings)
