"""The worker's conversion of an ONNX model, which the QNN provider writes out as a DLC."""

import json
from pathlib import Path
from typing import Any

import msgspec
import onnxruntime

from ..artifacts.onnx_files import load_onnx
from ..native.library import NativeError
from .onnx_session import open_session
from .open_axes import fix_axes
from .source_graph import describe_graph


def _name_nodes(graph: Any) -> None:
    """The converter's trace goes by node name, so every node needs one of its own."""
    taken = set()
    for number, node in enumerate(graph.node):
        if not node.name or node.name in taken:
            node.name = f"{node.name or node.op_type}#{number}"
        taken.add(node.name)


def convert(request: dict[str, Any]) -> dict[str, Any]:
    import onnxruntime_qnn as qnn

    path, folder = Path(request["model"]), Path(request["folder"])
    model = load_onnx(path)
    graph = model.graph
    if any(node.op_type == "EPContext" for node in graph.node):
        raise NativeError("it is an EPContext model, which is already compiled. Use it as a Binary")
    fix_axes(model, request["dims"])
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
            **({"soc_model": str(request["soc_model"])} if request["soc_model"] else {}),
            "dump_qnn_ir_dlc": "1",
            "dump_qnn_ir_dlc_dir": str(folder),
            "offload_graph_io_quantization": "0",
            "enable_framework_op_trace": "1",
            "framework_op_trace_dir": str(folder),
        },
    )
    session = open_session(model, path, options, enable_fallback=False)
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
        "graph": msgspec.to_builtins(describe_graph(model)),
        "op_sources": {
            op["dst_name"]: [source["name"] for source in op["sources"] if source["type"] == "OP"]
            for trace in traces
            for op in trace["op_mappings"]
        },
    }
