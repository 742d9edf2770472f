"""The child process that runs ONNX Runtime, whose QNN provider loads the vendor's libraries."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ..artifacts.onnx_files import load_onnx
from ..native.library import NativeError
from ..native.worker import serve


def _session(model: Any, path: Path, options: Any, **arguments: Any) -> Any:
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    return onnxruntime.InferenceSession(model.SerializeToString(), options, **arguments)


def _name_nodes(graph: Any) -> None:
    """The converter's trace goes by node name, so every node needs one of its own."""
    taken = set()
    for number, node in enumerate(graph.node):
        if not node.name or node.name in taken:
            node.name = f"{node.name or node.op_type}#{number}"
        taken.add(node.name)


def _convert(request: dict[str, Any]) -> dict[str, Any]:
    import onnxruntime_qnn as qnn

    path, folder = Path(request["model"]), Path(request["folder"])
    model = load_onnx(path)
    graph = model.graph
    if any(node.op_type == "EPContext" for node in graph.node):
        raise NativeError("it is an EPContext model, which is already compiled. Use it as a Binary")
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    for value in inputs:
        if any(dimension.dim_value <= 0 for dimension in value.type.tensor_type.shape.dim):
            raise NativeError(f"its input {value.name!r} has a dynamic shape, and the HTP needs fixed ones")
    _name_nodes(graph)
    onnxruntime.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    backend = Path(qnn.get_qnn_htp_path())
    options.add_provider_for_devices(
        [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.get_ep_name()],
        {
            "backend_path": str(backend),
            "qnn_ir_backend_path": str(backend.with_name(backend.name.replace("Htp", "Ir"))),
            "dump_qnn_ir_dlc": "1",
            "dump_qnn_ir_dlc_dir": str(folder),
            "offload_graph_io_quantization": "0",
            "enable_framework_op_trace": "1",
            "framework_op_trace_dir": str(folder),
        },
    )
    session = _session(model, path, options, enable_fallback=False)
    islands, on_cpu = [], []
    for part in session.get_provider_graph_assignment_info():
        nodes = [[node.name, node.op_type] for node in part.get_nodes()]
        if part.ep_name == qnn.get_ep_name():
            islands.append(nodes)
        else:
            on_cpu += nodes
    trace_file = folder / "qnn_op_trace.json"
    traces = json.loads(trace_file.read_bytes()).get("subgraph_traces", []) if trace_file.exists() else []
    return {
        "converter": f"onnxruntime-qnn {qnn.__version__}, onnxruntime {onnxruntime.__version__}",
        "islands": islands,
        "on_cpu": on_cpu,
        "inputs": [value.name for value in inputs],
        "nodes": [
            {"name": node.name, "type": node.op_type, "inputs": list(node.input), "outputs": list(node.output)}
            for node in graph.node
        ],
        "op_sources": {
            op["dst_name"]: [source["name"] for source in op["sources"] if source["type"] == "OP"]
            for trace in traces
            for op in trace["op_mappings"]
        },
    }


def _reference(request: dict[str, Any]) -> dict[str, Any]:
    """Run the model as written, with the wanted tensors as further outputs."""
    from onnx.helper import tensor_dtype_to_np_dtype

    path, folder, wanted = Path(request["model"]), Path(request["folder"]), request["outputs"]
    model = load_onnx(path)
    for name in set(wanted) - {value.name for value in model.graph.output}:
        model.graph.output.add().name = name
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = _session(model, path, options, providers=["CPUExecutionProvider"])
    types = {value.name: tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type) for value in model.graph.input}
    for number in range(request["count"]):
        feeds = {}
        for place, name in enumerate(request["inputs"]):
            with np.load(folder / f"in-{number}-{place}.npz") as given:
                feeds[name] = given["real" if types[name].kind == "f" else "stored"].astype(types[name])
        for place, tensor in enumerate(session.run(wanted, feeds)):
            np.save(folder / f"out-{number}-{place}.npy", tensor)
    return {}


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    try:
        return (_convert if request["action"] == "convert" else _reference)(request)
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise NativeError(" ".join(str(error).split())[:600].rstrip(".")) from None


if __name__ == "__main__":
    serve(_answer)
