from pathlib import Path

import numpy as np
import onnx
import pytest

from pytest_qnnval import CheckFailed, Model, UsageError
from pytest_qnnval.artifacts.manifest import read_manifest
from pytest_qnnval.config.sdk import Sdk
from testbed.models import node, save, weights


def on(bench, soc):
    return bench(f'[devices.d]\ntransport = "local"\nsoc = {soc}\n')


def conv_of_16_bits():
    def requantized(source, result):
        return [
            node("QuantizeLinear", [source, "scale", "middle"], [f"{result}_q"]),
            node("DequantizeLinear", [f"{result}_q", "scale", "middle"], [result]),
        ]

    nodes = [
        *requantized("x", "a"),
        node("DequantizeLinear", ["w_q", "w_scale", "zero"], ["w"]),
        node("Conv", ["a", "w"], ["sum"], name="stem"),
        *requantized("sum", "y"),
    ]
    constants = {"w_q": (weights(8, 8, 1, 1) * 2e4).astype(np.int16), "w_scale": np.array(3e-5, "f")}
    constants |= {"zero": np.array(0, np.int16), "scale": np.array(2e-4, "f"), "middle": np.array(32768, np.uint16)}
    model = onnx.load(save("m.onnx", nodes, {"x": [1, 8, 4, 4]}, {"y": [1, 8, 4, 4]}, constants))
    model.opset_import[0].version, model.ir_version = 21, 10
    onnx.save(model, "m.onnx")
    return "m.onnx"


def relu(shape=(1, 4)):
    return save("m.onnx", [node("Relu", ["x"], ["y"], name="act")], {"x": shape}, {"y": shape})


def test_16_bit_weights_build_on_v73(bench):
    path, qnn = conv_of_16_bits(), on(bench, '"SM8550"')
    assert qnn.assert_delegated(path).islands == 1
    assert read_manifest(qnn.build(path, layers=False).path).options.soc_model == 43


@pytest.mark.parametrize(("soc", "arch"), [('"SA8295"', 68), ('"SM8450"', 69)])
def test_16_bit_weights_are_refused_before_v73(bench, soc, arch):
    path, qnn = conv_of_16_bits(), on(bench, soc)
    reason = rf"Conv \(stem\): needs v73 or later, and this SoC is v{arch}"
    with pytest.raises(UsageError, match=reason):
        qnn.build(path)
    with pytest.raises(CheckFailed, match=reason):
        qnn.assert_delegated(path, max_islands=5)


def test_each_refused_op_has_its_own_reason(emulator):
    nodes = [
        node("Relu", ["x"], ["deep"], name="act"),
        node("Cast", ["m"], ["whole"], to=onnx.TensorProto.INT32),
        node("MatMul", ["whole", "whole"], ["product"], name="act_times"),
        node("Cast", ["product"], ["real"], to=onnx.TensorProto.FLOAT),
        node("Det", ["real"], ["y"], name="det"),
    ]
    path = save("m.onnx", nodes, {"x": [2] * 6, "m": [4, 4]}, {"deep": [2] * 6, "y": []})
    for check, error in ((emulator.build, UsageError), (emulator.assert_delegated, CheckFailed)):
        with pytest.raises(error) as refusal:
            check(path)
        refusal.match(r"Relu \(act\): .* rank 6")
        refusal.match(r"MatMul \(act_times\): .* types; given in\[0\]:INT_32")
        refusal.match(r"Det \(det\): .*not supported")


def test_a_described_soc_builds(bench):
    qnn = on(bench, '{ model = 70, arch = "v73", vtcm_mb = 2 }')
    binary = qnn.build(conv_of_16_bits(), layers=False)
    options = read_manifest(binary.path).options
    assert (options.soc_model, options.vtcm_mb) == (70, 2)
    assert qnn.run(binary, inputs="random")[0]["y"].std() > 0


def test_a_soc_that_the_sdk_does_not_know(bench):
    qnn = on(bench, '{ model = 999, arch = "v73", vtcm_mb = 4 }')
    for check in (qnn.build, qnn.assert_delegated):
        with pytest.raises(UsageError, match="does not know soc_model 999"):
            check(relu())


def test_shapes_fold_once_axes_are_fixed(emulator):
    """Each step reshapes by its input's own shape, and the output reuses the name of an axis that was halved."""
    nodes = []
    for step in range(14):
        nodes += [
            node("Shape", [f"t{step}"], [f"shape{step}"]),
            node("Gather", [f"shape{step}", "swap"], [f"swapped{step}"]),
            node("Reshape", [f"t{step}", f"swapped{step}"], [f"r{step}"]),
            node("Neg", [f"r{step}"], [f"t{step + 1}"]),
        ]
    nodes.append(node("Slice", ["t14", "zero", "end", "one", "two"], ["y"]))
    constants = {"swap": [1, 0], "zero": [0], "end": [99], "one": [1], "two": [2]}
    save("m.onnx", nodes, {"t0": [-1, "n"]}, {"y": [-1, "n"]}, {k: np.array(v) for k, v in constants.items()})
    model = Model("m.onnx", dims={"t0[0]": 2, "n": np.int32(6)})
    x = np.arange(12, dtype="f").reshape(2, 6)
    assert np.allclose(emulator.run(emulator.build(model, layers=False), inputs=x)[0]["y"], x[:, ::2], atol=0.02)


def test_upgrade_refuses_other_dims_than_the_shipped(qnnval):
    relu(["batch", "n"])
    assert qnnval("build", "m.onnx", "-o", "m.bin", "--dims", "batch=2,n=4").status == 0
    result = qnnval("upgrade", "m.onnx", "--shipped", "m.bin", "--from", Sdk.of_wheel().root, "--dims", "batch=4,n=2")
    assert "has the shape [2, 4] for its input 'x', and these dims give [4, 2]" in result.err


def test_run_time_keys_change_no_byte_and_are_named(emulator):
    Path("plain.json").write_text('{"devices": [{"soc_model": 52}]}')
    Path("run.json").write_text(
        '{"devices": [{"device_id": 1, "cores": [{"perf_profile": "burst"}]}], "memory": {"mem_type": "shared_buffer"}}'
    )
    plain, run = (emulator.build(Model(relu(), htp_config=f), layers=False) for f in ("plain.json", "run.json"))
    assert plain.path.read_bytes() == run.path.read_bytes()
    (said,) = (line for line in emulator.progress if "belong to the device" in line)
    assert said.startswith("devices.device_id, devices.cores, memory in ")
