"""Models in the forms that exporters and quantizers write: each builds, passes, and fails where it is wrong."""

import numpy as np
import onnx
import pytest

from pytest_qnnval import Binary, CheckFailed, Model, UsageError
from testbed import exported_models as exported
from testbed.models import node, save, weights

pytestmark = pytest.mark.usefixtures("forked_workers")


def judged_tensors(result):
    assert (result.unmapped, result.warnings) == ([], [])
    return {layer.reference for layer in result.layers if layer.within}


def entry_of_failure(qnn, binary, reference):
    with pytest.raises(CheckFailed):
        qnn.assert_close(binary, reference=reference, min_sqnr_db=25)
    result = qnn.test_run.results[-1]
    return next(layer.reference for layer in result.layers if layer.layer == result.entry)


def test_a_mish_between_weights_that_are_listed_as_inputs(emulator):
    path = exported.list_weights_as_inputs(exported.between_convolutions("m.onnx", [node("Mish", ["c"], ["a"])]))
    result = emulator.assert_close(emulator.build(Model(path, inputs=exported.image())), min_sqnr_db=25)
    assert {"c", "a/Mish/Softplus_X", "a", "y"} <= judged_tensors(result)
    assert emulator.assert_delegated(path).islands == 1


def test_a_fault_is_found_inside_the_second_call_of_a_function(emulator):
    binary = emulator.build(Model(exported.with_local_functions("m.onnx"), inputs=exported.image()))
    assert entry_of_failure(emulator, binary, exported.with_local_functions("other.onnx", slope=-3.0)) == "a/Block/t"


def test_the_first_step_of_a_decoder_has_an_empty_cache(emulator):
    path = exported.first_step("m.onnx", "past")
    inputs = {"cache": np.zeros((1, 0, 8), "f"), "x": weights(1, 3, 8)}
    binary = Binary(emulator.build(Model(path, dims={"past": 0})).path)  # so only its manifest knows the size
    result = emulator.assert_close(binary, reference=path, inputs=inputs, min_sqnr_db=40)
    assert judged_tensors(result) == {"key", "present", "y"}
    with pytest.raises(UsageError, match="values for the input 'cache', which is empty in this build"):
        emulator.run(binary, inputs={**inputs, "cache": weights(1, 2, 8)})


def test_a_model_in_operator_form(emulator):
    source = exported.convolutions_and_product("float.onnx")
    path = exported.in_operator_form("m.onnx", source, {"x": exported.image()})
    binary = emulator.build(Model(path, inputs=exported.image()))
    result = emulator.assert_close(binary, min_sqnr_db=30, max_steps=1, alone=True)
    assert judged_tensors(result) == {"x_quantized", "c1_quantized", "c2_quantized", "y_quantized", "y"}
    model = onnx.load(path)
    scale = next(tensor for tensor in model.graph.initializer if tensor.name == "w2_scale")
    scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * np.float32(0.8), scale.name))
    onnx.save(model, "other.onnx")
    assert entry_of_failure(emulator, binary, "other.onnx") == "c2_quantized"


def test_a_partition_is_matched_by_name_before_shape(emulator, tmp_path):
    """Every tensor has one shape, so that of the model's own input and output would fit too."""
    middle, shape = [node("Tanh", ["in/a"], ["out/b"])], [4, 8]
    nodes = [node("Neg", ["x"], ["in/a"]), *middle, node("Hardmax", ["out/b"], ["y"])]
    source = save("source.onnx", nodes, {"x": shape}, {"y": shape})
    built = emulator.build(save("part.onnx", middle, {"in/a": shape}, {"out/b": shape}), layers=False)
    (tmp_path / "part.bin").write_bytes(built.path.read_bytes())
    result = emulator.assert_close("part.bin", reference=source, inputs=weights(*shape), min_sqnr_db=40, layers=False)
    assert [layer.reference for layer in result.layers] == ["out/b"]
    assert any("The output 'y' of source.onnx is not in part.bin" in warning for warning in result.warnings)
    assert any("begins at the inner tensor 'in/a' of source.onnx" in warning for warning in result.warnings)


def test_a_model_whose_outputs_are_constants_is_told_so(emulator):
    nodes = [node("Shape", ["x"], ["sizes"]), node("Cast", ["sizes"], ["y"], to=onnx.TensorProto.FLOAT)]
    with pytest.raises(UsageError, match="leaves the HTP nothing to compute"):
        emulator.build(save("m.onnx", nodes, {"x": [2, 3]}, {"y": [2]}))
