"""Models that are built from a recording of the converter's calls, since a DLC would lose their ops."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType

from pytest_qnnval import CheckFailed, Model, UsageError
from pytest_qnnval.artifacts.manifest import read_manifest
from pytest_qnnval.artifacts.tensors import converter_name
from pytest_qnnval.compile.conversion import Fitting, whole_dlc
from pytest_qnnval.host.cache import Cache
from testbed.graphs import quantize_for_qnn
from testbed.models import det_in_the_middle, node, save, weights
from testbed.recorded_models import dequantized_product, in_blocks, normal_inputs, recurrent, side_by_side
from testbed.rigs.boards import table
from tests.environment import older_sdk
from tests.standin.sdk import BUILD_TOOLS, make_sdk

PROVIDER = """
import numpy, onnxruntime as ort, onnxruntime_qnn as qnn
ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
options = ort.SessionOptions()
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
settings = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "52", "offload_graph_io_quantization": "0"}
settings |= {"htp_graph_finalization_optimization_mode": "3", "vtcm_mb": "8"}
options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == qnn.get_ep_name()], settings)
session = ort.InferenceSession("m.onnx", options)
names = [output.name for output in session.get_outputs()]
numpy.savez("provider.npz", **dict(zip(names, session.run(names, dict(numpy.load("m.npz"))))))
"""


def with_inputs(path):
    np.savez("m.npz", **normal_inputs(path))
    return Model(path, inputs="m.npz")


def quantized(path, activations):
    quantize_for_qnn(Path(path), normal_inputs(path), activations)
    return path


def on_cpu(bench):
    return bench(table("cpu", transport="local", soc="SA8650", backend="cpu", runtime=str(older_sdk("2.47"))))


def recurrent_kinds():
    return {
        "a": recurrent("a.onnx", "LSTM", state=True, results="yhc"),
        "b": recurrent("b.onnx", "LSTM", "reverse", bias=False, dtype=np.float16),
        "c": recurrent("c.onnx", "GRU", "bidirectional", results=("", "h"), linear_before_reset=1),
        "d": quantized(recurrent("d.onnx", "LSTM", "bidirectional"), QuantType.QUInt16),
        "e": quantized(recurrent("e.onnx", "GRU", "reverse", state=True, results="yh"), QuantType.QUInt8),
    }


def block_kinds():
    return {
        "a": in_blocks("a.onnx", accuracy_level=4),
        "b": in_blocks("b.onnx", block=128, zero_points=True, dtype=np.float16),
        "c": in_blocks("c.onnx", bits=2, block=64),
        "d": in_blocks("d.onnx", bits=8, block=16, zero_points=True),
        **{scales: dequantized_product(f"{scales}.onnx", scales) for scales in ("block", "channel", "both")},
    }


@pytest.mark.parametrize(("kinds", "main"), [(recurrent_kinds, "cell"), (block_kinds, "product")])
def test_a_build_computes_what_the_provider_does_and_is_checked_by_layer(emulator, kinds, main):
    parts = kinds()
    binary = emulator.build(with_inputs(side_by_side("m.onnx", **parts)), p=6)
    subprocess.run([sys.executable, "-c", PROVIDER], check=True, capture_output=True)
    (ours,) = emulator.run(binary)
    theirs = {converter_name(name): values.tobytes() for name, values in np.load("provider.npz").items()}
    assert {converter_name(name): values.tobytes() for name, values in ours.items()} == theirs
    (notes,) = read_manifest(binary.path).graphs.values()
    assert emulator.assert_bit_accurate(binary).layers_compared == sum(len(op.outputs) for op in notes.ops)
    assert all(op.inputs for op in notes.ops)  # slices of weights are no layers
    result = emulator.assert_close(binary, min_sqnr_db=30)
    assert {f"{part}/{main}" for part in parts} <= {layer.source for layer in result.layers}


@pytest.mark.parametrize(
    ("make", "weight", "main"),
    [
        (lambda: recurrent("m.onnx", "GRU", results="yh"), "r", "cell"),
        (lambda: in_blocks("m.onnx"), "scales", "product"),
    ],
)
def test_other_weights_are_blamed_on_their_node(emulator, make, weight, main):
    binary = emulator.build(with_inputs(make()))
    other = onnx.load("m.onnx")
    tensor = next(each for each in other.graph.initializer if each.name == weight)
    tensor.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(tensor), weight))
    onnx.save(other, "other.onnx")
    with pytest.raises(CheckFailed):
        emulator.assert_close(binary, reference="other.onnx", min_sqnr_db=25)
    result = emulator.test_run.results[-1]
    assert {layer.source for layer in result.layers if layer.layer == result.entry} == {main}


def test_the_reference_does_not_round_the_input_of_a_product(emulator):
    result = emulator.assert_close(emulator.build(with_inputs(in_blocks("m.onnx", accuracy_level=4))), min_sqnr_db=40)
    assert min(layer.distance.sqnr_db for layer in result.layers if layer.source == "product") > 60
    assert result.unmapped == []


def test_a_result_that_the_model_leaves_out_is_not_taken_for_another(emulator):
    """With one step, the hidden states that the converter packs have the shape of the cell state."""
    cell = node("LSTM", ["x", "w", "r"], ["", "", "c"], hidden_size=8)
    save("m.onnx", [cell], {"x": [1, 1, 8]}, {"c": [1, 1, 8]}, {"w": weights(1, 32, 8) * 8, "r": weights(1, 32, 8)})
    assert emulator.assert_close(emulator.build(with_inputs("m.onnx")), min_sqnr_db=25)


def test_a_model_of_several_islands_is_partitioned(emulator):
    side_by_side("m.onnx", a=recurrent("a.onnx", "GRU"), b=det_in_the_middle("b.onnx"))
    assert emulator.assert_delegated("m.onnx", max_islands=3).islands == 2


def test_the_built_in_compiler_takes_over_from_the_generator(emulator, bench, tmp_path):
    path, sdk = recurrent("m.onnx", "GRU"), make_sdk(tmp_path / "sdk", tools=BUILD_TOOLS)
    reason = r"needs a DLC, and the SDK cannot read back the DLC that the converter writes for GRU \(cell\) in m\. "
    qnn = bench(sdk=sdk)
    assert read_manifest(qnn.build(path, p=6, layers=False).path).compiler == "builtin"
    Path("htp.json").write_text('{"graphs": [{"graph_names": ["m"], "dlbc": 1}]}')
    with pytest.raises(UsageError, match=f"cannot honour .*dlbc.*{reason}Do without"):
        qnn.build(Model(path, htp_config="htp.json"))
    qnn.test_run.close()
    with pytest.raises(UsageError, match=f"{reason}Remove that key"):
        bench('compiler = "generator"', sdk=sdk).build(path)


@pytest.mark.parametrize(
    ("make", "cause"),
    [(lambda: recurrent("m.onnx", "GRU"), r"GRU \(cell\).*wrongly"), (lambda: in_blocks("m.onnx"), "NBits.*refuses")],
)
def test_the_cpu_backend_is_not_given_what_only_the_htp_computes(bench, make, cause):
    with pytest.raises(UsageError, match=cause):
        on_cpu(bench).build(make())


def test_the_cpu_backend_runs_a_recorded_lstm(bench):
    qnn = on_cpu(bench)
    assert qnn.assert_close(qnn.build(with_inputs(recurrent("m.onnx", "LSTM"))), min_sqnr_db=100, layers=False)


def test_blocks_that_a_dlc_holds_stay_a_dlc(emulator, tmp_path):
    path = tmp_path / dequantized_product("m.onnx", "both")
    written, conversion = whole_dlc(path, Fitting(52), Cache(tmp_path / "cache"), 60)
    assert (written.suffix, conversion.recorded_for) == (".dlc", [])
