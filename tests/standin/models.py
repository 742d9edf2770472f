"""The model of the tools' transcripts, and ONNX Runtime's own binary of a model."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_COMPILE = """
import sys, onnxruntime, onnxruntime_qnn as qnn
onnxruntime.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
options = onnxruntime.SessionOptions()
options.add_session_config_entry("ep.context_enable", "1")
options.add_session_config_entry("ep.context_file_path", sys.argv[2])
devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.get_ep_name()]
chosen = {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "52", "offload_graph_io_quantization": "0"}
options.add_provider_for_devices(devices, chosen)
onnxruntime.InferenceSession(sys.argv[1], options)
"""


def quantized_difference(path, outputs):
    """Relu(a - b) in 8 bits. `outputs` maps one name to "quantized", and perhaps another to "float"."""
    names = {kind: name for name, kind in outputs.items()}

    def coded(kind, source, result):
        return helper.make_node(f"{kind}Linear", [source, "scale", "zero"], [result])

    def tensor(name, kind="quantized"):
        data_type = TensorProto.FLOAT if kind == "float" else TensorProto.UINT8
        return helper.make_tensor_value_info(name, data_type, [1, 4, 4, 8])

    nodes = [coded("Dequantize", "a", "real_a"), coded("Dequantize", "b", "real_b")]
    nodes += [helper.make_node("Sub", ["real_a", "real_b"], ["exact"]), coded("Quantize", "exact", "difference")]
    nodes += [coded("Dequantize", "difference", "rounded"), helper.make_node("Relu", ["rounded"], ["positive"])]
    nodes.append(coded("Quantize", "positive", names["quantized"]))
    if "float" in names:
        nodes.append(coded("Dequantize", names["quantized"], names["float"]))
    constants = [numpy_helper.from_array(np.float32(0.5), "scale"), numpy_helper.from_array(np.uint8(128), "zero")]
    results = [tensor(*output) for output in outputs.items()]
    graph = helper.make_graph(nodes, "graph", [tensor("a"), tensor("b")], results, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), path)
    return path


def compiled_by_onnx_runtime(source):
    """An EPContext model. Unlike a converted one, its binary keeps the ONNX model's names."""
    path = Path(source).with_suffix(".ctx.onnx").absolute()
    subprocess.run([sys.executable, "-c", _COMPILE, source, path], check=True, capture_output=True)
    return path
