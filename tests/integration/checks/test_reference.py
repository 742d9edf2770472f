"""Closeness to the source model, the CPU backend, and partitions."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from pytest_qnnval import Model
from pytest_qnnval.config.device import DeviceConfig
from pytest_qnnval.errors import CheckFailed, UsageError
from pytest_qnnval.runners.net_run import cpu_config
from testbed import models
from testbed.rigs.boards import table
from tests.environment import older_sdk, resnet_folder


@pytest.fixture
def cnn(digits):
    return Model(models.float_cnn("cnn.onnx", source="in/x:0"), inputs="random")


@pytest.fixture
def lab():
    cpu = table("cpu", transport="local", soc=52, backend="cpu", runtime=older_sdk("2.47"))
    return table("htp", transport="local", soc=52) + table("other", transport="local", soc="SM8650") + cpu


@pytest.mark.thorough
def test_resnet_maps_to_its_float_model_and_a_bad_range_is_named(emulator):
    folder = resnet_folder()
    arguments = {"reference": folder / "resnet18_float.onnx", "inputs": folder / "photos/chelsea.npy", "min_sqnr_db": 8}
    good = emulator.assert_close(emulator.build(folder / "resnet18.onnx"), **arguments)
    assert (good.unmapped, "36 of 36 layers" in good.summary) == ([], True)
    assert [row.layer for row in good.layers if row.dead] == []

    model = onnx.load(folder / "resnet18.onnx")
    scale = next(tensor for tensor in model.graph.initializer if tensor.name == "layer2.0.act2_scale")
    scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float32(60), scale.name))
    onnx.save(model, "bad_range.onnx")
    with pytest.raises(CheckFailed, match=r"error enters at 'layer2_0_act2_QuantizeLinear' \(tensor layer2\.0\.act2"):
        emulator.assert_close(emulator.build("bad_range.onnx"), **arguments)


def test_a_quantized_model_is_within_steps_of_its_own_file(emulator, digits):
    result = emulator.assert_close(emulator.build(digits), max_steps=4, min_cosine=0.99)
    assert "15 of 15 layers" in result.summary
    with pytest.raises(CheckFailed, match="not close"):
        emulator.assert_close(
            emulator.build(digits), reference=models.edited_digits("m.onnx", "/down/down.0/Conv"), max_steps=4
        )
    assert emulator.test_run.results[-1].entry == "_Relu_1_output_0_QuantizeLinear"


def test_layouts_that_shapes_cannot_tell_apart(emulator, cnn):
    result = emulator.assert_close(emulator.build(cnn), min_sqnr_db=40)
    assert result.unmapped == []
    assert {layer.reference for layer in result.layers} == {"in/x:0", "c1", "r1", "c2", "s2", "y"}
    with pytest.raises(UsageError, match="max_steps judges nothing"):
        emulator.assert_close(emulator.build(cnn), max_steps=1)


def test_a_folded_batch_norm_and_a_transformer_are_mapped_or_listed(emulator):
    nodes = [
        models.node("Conv", ["x", "w"], ["c"], pads=[1] * 4),
        models.node("BatchNormalization", ["c", "gain", "shift", "shift", "gain"], ["n"]),
        models.node("Conv", ["n", "w"], ["y"], pads=[1] * 4),
    ]
    constants = {"w": models.weights(8, 8, 3, 3), "gain": np.full(8, 3, "f"), "shift": models.weights(8)}
    folded = models.save("folded.onnx", nodes, {"x": [1, 8, 8, 8]}, {"y": [1, 8, 8, 8]}, constants)
    assert "n" in {
        x.reference for x in emulator.assert_close(emulator.build(folded), inputs="random", min_sqnr_db=40).layers
    }
    block = emulator.assert_close(
        emulator.build(models.transformer_block("block.onnx", 16, 32)), inputs="random", min_sqnr_db=25
    )
    assert len(block.layers) > 15
    assert block.unmapped == []
    nodes[1].output[0] = nodes[2].input[0] = "renamed"
    other = models.save("other.onnx", nodes, {"x": [1, 8, 8, 8]}, {"y": [1, 8, 8, 8]}, constants)
    partly = emulator.assert_close(emulator.build(folded), reference=other, inputs="random", min_sqnr_db=40)
    assert partly.unmapped[0] in partly.warnings[0]


def test_the_cpu_backend_agrees_with_onnx_runtime(bench, lab, cnn):
    qnn = bench(lab, "cpu")
    result = qnn.assert_close(qnn.build(cnn), min_sqnr_db=100)
    assert ("7 of 7 layers" in result.summary, result.setup.runtime_build[:5]) == (True, "v2.47")
    with pytest.raises(UsageError, match="CPU backend"):
        qnn.build(cnn, p=6)
    with pytest.raises(UsageError, match="CPU backend"):
        qnn.sweep(cnn)


@pytest.mark.parametrize("reference", ["cpu", "other"])
def test_another_device_as_the_reference(bench, lab, cnn, reference):
    qnn = bench(lab, "htp")
    result = qnn.assert_close(qnn.build(cnn, p=6), reference=reference, min_sqnr_db=40)
    assert f"on {reference} (" in result.reference
    assert len(result.layers) == 8


def test_qmx_for_a_graph_wins_over_that_for_the_context(bench, cnn):
    program = SimpleNamespace(graph=SimpleNamespace(name="hash_1"), model="decoder")
    device = DeviceConfig(
        name="d", transport="adb", soc="SM8850", use_qmx=True, graph_use_qmx={"decoder": False, "other": True}
    )
    expected = '{"context": [{"use_qmx": true}], "graphs": [{"graph_name": ["hash_1"], "use_qmx": false}]}'
    assert json.dumps(cpu_config(device, program)) == expected
    qnn = bench(table("cpu", transport="local", soc=52, backend="cpu", runtime=older_sdk("2.47"), use_qmx=True))
    with pytest.raises(UsageError, match="cannot honour use_qmx"):
        qnn.run(qnn.build(cnn))


def test_each_graph_of_a_model_has_its_own_file_as_the_reference(emulator, digits):
    binary = emulator.build(Model([digits.path, models.float_cnn("second.onnx")], inputs="random"))
    binary.graph = "second"
    assert emulator.assert_close(binary, min_sqnr_db=40).reference.startswith("second.onnx")
    with pytest.raises(UsageError, match="none is called 'second'"):
        emulator.assert_close(binary, reference=Model([digits.path, "third.onnx"]), min_sqnr_db=40)


def test_the_first_of_several_files_does_not_stand_for_all(emulator, digits):
    with pytest.raises(UsageError, match="one file at a time"):
        emulator.assert_delegated(Model([digits.path, models.det_in_the_middle("det.onnx")]))
    with pytest.raises(UsageError, match="one file at a time"):
        emulator.run(Model(["a.tflite", "b.tflite"]), inputs="random")


def test_islands(emulator, digits):
    assert emulator.assert_delegated(digits).islands == 1
    path = models.det_in_the_middle(Path("det.onnx"))
    with pytest.raises(CheckFailed, match=r"2 islands, 2 of 3 nodes delegated, on the CPU: Det \(determinant\)"):
        emulator.assert_delegated(path)
    assert emulator.assert_delegated(path, max_islands=2).on_cpu == [("determinant", "Det")]
    only = models.save("only.onnx", [models.node("Det", ["x"], ["y"])], {"x": [2, 3, 3]}, {"y": [2]})
    with pytest.raises(CheckFailed, match="0 islands"):
        emulator.assert_delegated(only, max_islands=5)


def test_the_cpu_backend_compares_with_and_then_without_layers(bench, lab, cnn):
    qnn, other = bench(lab, "cpu"), Model(models.float_cnn("other.onnx", source="in/x:0", result="z"))
    pair = {"candidate": qnn.build(cnn), "baseline": qnn.build(other)}
    assert [qnn.compare(**pair, layers=layers).layers_compared > 0 for layers in (False, True)] == [False, True]


def test_dequantized_outputs_are_the_values_that_the_model_gives(emulator, digits):
    binary = emulator.build(digits)
    stored, real = (emulator.run(binary.layers[0], inputs=digits.inputs, dequantize=flag)[0] for flag in (False, True))
    name = next(name for name, array in stored.items() if array.dtype == np.uint8 and array.shape == (1, 10))
    assert real[name].dtype == np.float32
    np.testing.assert_allclose(real[name], stored["logits"], rtol=1e-6)
    assert real["logits"].tobytes() == stored["logits"].tobytes()


def test_the_cpu_backend_computes_every_input_of_a_quantized_model(bench, digits):
    qnn = bench(table("cpu", transport="local", soc=52, backend="cpu", runtime=older_sdk("2.47")))
    assert [outputs["logits"].argmax() for outputs in qnn.run(qnn.build(digits))] == [2, 0, 4, 7]
