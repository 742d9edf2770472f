"""The worker's conversion of an ONNX model, which the QNN provider writes out as a DLC or a recording."""

import itertools
import json
import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import onnxruntime

from ..artifacts.onnx_files import load_onnx
from ..native.library import NativeError
from .onnx_byte_casts import cast_bytes_through_int32
from .onnx_fitting import put_gates_first, settle_inputs
from .onnx_functions import Expander, opset_of
from .onnx_session import has_cpu_kernel, open_session
from .open_axes import fix_axes
from .recorder import Recorder
from .refusals import reasons_in, source_node
from .source_graph import describe_graph

_Nodes = list[tuple[str, str]]
_VERBOSE, _ERRORS = 0, 3
_STRANDED = re.compile(r"Node '(.*)' OpType:(\w+) with domain:com\.ms\.internal\.nhwc was inserted")


class _Written(NamedTuple):
    islands: list[_Nodes]
    on_cpu: _Nodes
    lost_in_dlc: list[str]


def _may_be_lost_in_dlc(nodes: Iterable[Any]) -> bool:
    """Whether any node is recurrent, has weights in blocks, or is a Mod, for which the converter adds casts."""
    for node in nodes:
        if node.op_type in ("LSTM", "GRU", "MatMulNBits", "GatherBlockQuantized", "Mod"):
            return True
        for attribute in node.attribute:
            if (attribute.name == "block_size" and attribute.i) or _may_be_lost_in_dlc(attribute.g.node):
                return True
    return False


def _name_nodes(graph: Any) -> None:
    """The converter's trace goes by node name, so every node needs one of its own."""
    taken = set()
    for number, node in enumerate(graph.node):
        if not node.name or node.name in taken:
            node.name = f"{node.name or node.op_type}#{number}"
        taken.add(node.name)


def _dlc_writer() -> Path:
    import onnxruntime_qnn as qnn

    backend = Path(qnn.get_qnn_htp_path())
    return backend.with_name(backend.name.replace("Htp", "Ir"))


def _session_options(soc_model: int | None, folder: Path, writer: Path) -> Any:
    import onnxruntime_qnn as qnn

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices(
        [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.get_ep_name()],
        {
            "backend_path": qnn.get_qnn_htp_path(),
            "qnn_ir_backend_path": str(writer),
            **({"soc_model": str(soc_model)} if soc_model else {}),
            "dump_qnn_ir_dlc": "1",
            "dump_qnn_ir_dlc_dir": str(folder),
            "offload_graph_io_quantization": "0",
            "enable_framework_op_trace": "1",
            "framework_op_trace_dir": str(folder),
        },
    )
    return options


def _verbose_log(model: Any, path: Path, soc_model: int | None) -> str:
    """Convert again for the log. Only the verbose one has the backend's errors, and it is too slow for every model."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        standard_error = os.dup(2)
        os.dup2(log.fileno(), 2)
        onnxruntime.set_default_logger_severity(_VERBOSE)
        try:
            with suppress(Exception):  # the first conversion has met the same error
                options = _session_options(soc_model, Path(folder), _dlc_writer())
                open_session(model, path, options, _VERBOSE, enable_fallback=False)
        finally:
            onnxruntime.set_default_logger_severity(_ERRORS)
            os.dup2(standard_error, 2)
        log.seek(0)
        return log.read().decode("utf-8", "replace")


def _partition(model: Any, path: Path, options: Any, provider: str, salt: int = 0) -> tuple[list[_Nodes], _Nodes]:
    """The provider's islands, and the nodes that are left on the CPU."""
    islands: list[_Nodes] = []
    on_cpu: _Nodes = []
    session = open_session(model, path, options, salt=salt, enable_fallback=False)
    for part in session.get_provider_graph_assignment_info():
        nodes = [(node.name, node.op_type) for node in part.get_nodes()]
        if part.ep_name == provider:
            islands.append(nodes)
        else:
            on_cpu += nodes
    return islands, on_cpu


def _write(model: Any, path: Path, soc_model: int | None, folder: Path, salt: int) -> _Written:
    """Write each island as a DLC, or as a recording if any has an op that a DLC would lose."""
    import onnxruntime_qnn as qnn

    for file in folder.iterdir():  # of an earlier try
        file.unlink()
    put_gates_first(model.graph)
    if any(_may_be_lost_in_dlc(part.node) for part in (model.graph, *model.functions)):
        with closing(Recorder(_dlc_writer(), folder)) as recorder:
            parts = _partition(model, path, _session_options(soc_model, folder, recorder.library), qnn.get_ep_name())
        if recorder.lost_in_dlc:
            return _Written(*parts, recorder.lost_in_dlc)
    options = _session_options(soc_model, folder, _dlc_writer())
    return _Written(*_partition(model, path, options, qnn.get_ep_name(), salt), [])


def _expand_as_the_runtime_did(expander: Expander, model: Any, written: _Written) -> bool:
    """Expand the ops, such as Mish, that neither provider has. False if there are none.

    ONNX Runtime does so only once it has partitioned the rest, which splits the model at each and loses their names.
    """
    placed = {name for name, _ in itertools.chain(written.on_cpu, *written.islands)}
    placed |= {name.rpartition("_token_")[0] for name in placed}
    gone = {
        node.name
        for node in model.graph.node
        if node.name not in placed and node.op_type != "Constant"
        if not has_cpu_kernel(node.domain, node.op_type, opset_of(model, node.domain))
    }
    return expander.expand(lambda node: node.name in gone)


def _sources(ops: list[str], op_sources: dict[str, list[str]], islands: list[_Nodes]) -> _Nodes:
    """The nodes that QNN ops were made of."""
    names = {name for op in ops for name in op_sources.get(op, ())}
    nodes = itertools.chain.from_iterable(islands)
    return [(name, kind) for name, kind in nodes if name in names and not kind.endswith("uantizeLinear")]


def _reasons(log: str, trace: dict[str, Any], nodes: _Nodes) -> dict[str, str]:
    """The backend's reason where it gave one, and else the provider's."""
    stated = {node["node_name"]: node["reason"].strip().rstrip(".") for node in trace.get("unsupported_nodes", ())}
    names = dict(nodes)
    found = (
        (name if name in names else source_node(name, names), why) for name, why in (stated | reasons_in(log)).items()
    )
    return {name: why for name, why in found if name and why}


def convert(request: dict[str, Any]) -> dict[str, Any]:
    import onnxruntime_qnn as qnn

    path, folder, soc_model = Path(request["model"]), Path(request["folder"]), request["soc_model"]
    model = load_onnx(path)
    graph = model.graph
    if any(node.op_type == "EPContext" for node in graph.node):
        raise NativeError("it is an EPContext model, which is already compiled. Use it as a Binary")
    fix_axes(model, request["shapes"])
    _name_nodes(graph)
    expander = Expander(model)
    expander.expand(expander.is_local)
    described = describe_graph(model)
    settle_inputs(model)
    cast_bytes_through_int32(graph)
    onnxruntime.set_default_logger_severity(_VERBOSE)  # the provider never logs more than it may when it is loaded
    onnxruntime.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    onnxruntime.set_default_logger_severity(_ERRORS)
    loads = True
    try:
        written = _write(model, path, soc_model, folder, request["salt"])
        while _expand_as_the_runtime_did(expander, model, written):
            described = msgspec.structs.replace(described, nodes=describe_graph(model).nodes)
            written = _write(model, path, soc_model, folder, request["salt"])
        islands, on_cpu, lost_in_dlc = written
    except Exception as error:  # ONNX Runtime's errors share no base class
        # An op that is refused only after it was made NHWC cannot go back to the CPU.
        nodes = {node.name: node.op_type for node in graph.node}
        stranded = _STRANDED.search(str(error))
        if not stranded:
            raise
        name = source_node(stranded[1], nodes) or stranded[1]
        islands, on_cpu, lost_in_dlc, loads = [], [(name, stranded[2])], [], False
    trace_file = folder / "qnn_op_trace.json"
    trace = json.loads(trace_file.read_bytes()) if trace_file.exists() else {}
    log = _verbose_log(model, path, soc_model) if on_cpu else ""
    op_sources = {
        op["dst_name"]: [source["name"] for source in op["sources"] if source["type"] == "OP"]
        for part in trace.get("subgraph_traces", ())
        for op in part["op_mappings"]
    }
    return {
        "converter": f"onnxruntime-qnn {qnn.__version__}, onnxruntime {onnxruntime.__version__}",
        "islands": islands,
        "on_cpu": on_cpu,
        "reasons": _reasons(log, trace, on_cpu),
        "knows_soc": "QNN_DEVICE_ERROR_INVALID_CONFIG" not in log,
        "loads": loads,
        "recorded_for": _sources(lost_in_dlc, op_sources, islands),
        "graph": msgspec.to_builtins(described),
        "op_sources": op_sources,
    }
