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
from .source_graph import SourceGraph, describe_graph

_Nodes = list[tuple[str, str]]
"""The name and type of each of some nodes."""
_VERBOSE, _ERRORS = 0, 3
_STRANDED = re.compile(r"Node '(.*)' OpType:(\w+) with domain:com\.ms\.internal\.nhwc was inserted")


class _Written(NamedTuple):
    """How the provider divided a model as it wrote it out."""

    islands: list[_Nodes]
    on_cpu: _Nodes
    lost_in_dlc: list[str]
    """The QNN ops for whose sake the islands were written as recordings."""
    loads: bool = True
    """False if a refused op cannot stay on the CPU either."""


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
    """Give every node a name of its own, since the converter's trace goes by node name."""
    taken = set()
    for number, node in enumerate(graph.node):
        if not node.name or node.name in taken:
            node.name = f"{node.name or node.op_type}#{number}"
        taken.add(node.name)


def _dlc_writer() -> Path:
    """The path of the SDK's backend that writes DLCs."""
    import onnxruntime_qnn as qnn

    backend = Path(qnn.get_qnn_htp_path())
    return backend.with_name(backend.name.replace("Htp", "Ir"))


def _register_provider() -> None:
    import onnxruntime_qnn as qnn

    onnxruntime.set_default_logger_severity(_VERBOSE)  # the provider never logs more than it may when it is loaded
    onnxruntime.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    onnxruntime.set_default_logger_severity(_ERRORS)


def _session_options(soc_model: int | None, folder: Path, writer: Path) -> Any:
    """Options with which the provider writes its graphs, through the backend `writer`, and its trace into `folder`."""
    import onnxruntime_qnn as qnn

    provider_options = {
        "backend_path": qnn.get_qnn_htp_path(),
        "qnn_ir_backend_path": str(writer),
        "dump_qnn_ir_dlc": "1",
        "dump_qnn_ir_dlc_dir": str(folder),
        "offload_graph_io_quantization": "0",
        "enable_framework_op_trace": "1",
        "framework_op_trace_dir": str(folder),
    }
    if soc_model:
        provider_options["soc_model"] = str(soc_model)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == qnn.get_ep_name()]
    options.add_provider_for_devices(devices, provider_options)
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
            options = _session_options(soc_model, folder, recorder.library)
            islands, on_cpu = _partition(model, path, options, qnn.get_ep_name())
        if recorder.lost_in_dlc:
            return _Written(islands, on_cpu, recorder.lost_in_dlc)
    options = _session_options(soc_model, folder, _dlc_writer())
    islands, on_cpu = _partition(model, path, options, qnn.get_ep_name(), salt)
    return _Written(islands, on_cpu, lost_in_dlc=[])


def _expand_as_the_runtime_did(expander: Expander, model: Any, written: _Written) -> bool:
    """Expand the ops, such as Mish, that neither provider has. False if there are none.

    ONNX Runtime does so only once it has partitioned the rest, which splits the model at each and loses their names.
    """
    placed = {name for name, _ in itertools.chain(written.on_cpu, *written.islands)}
    placed |= {name.rpartition("_token_")[0] for name in placed}
    gone = set()
    for node in model.graph.node:
        if node.name in placed or node.op_type == "Constant":
            continue
        if not has_cpu_kernel(node.domain, node.op_type, opset_of(model, node.domain)):
            gone.add(node.name)
    return expander.expand(lambda node: node.name in gone)


def _stranded(error: Exception, graph: Any) -> _Written | None:
    """The outcome if an error is about an op that was refused only after it was made NHWC, and else None.

    Such an op cannot go back to the CPU, so nothing loads.
    """
    match = _STRANDED.search(str(error))
    if not match:
        return None
    rewritten, kind = match.groups()
    name = source_node(rewritten, [node.name for node in graph.node]) or rewritten
    return _Written(islands=[], on_cpu=[(name, kind)], lost_in_dlc=[], loads=False)


def _op_sources(trace: dict[str, Any]) -> dict[str, list[str]]:
    """The names of the nodes that went into each QNN op, by the provider's trace."""
    op_sources = {}
    for part in trace.get("subgraph_traces", ()):
        for op in part["op_mappings"]:
            op_sources[op["dst_name"]] = [source["name"] for source in op["sources"] if source["type"] == "OP"]
    return op_sources


def _nodes_behind(ops: list[str], op_sources: dict[str, list[str]], islands: list[_Nodes]) -> _Nodes:
    """The nodes that QNN ops were made of, without Q and DQ nodes."""
    names: set[str] = set()
    for op in ops:
        names.update(op_sources.get(op, ()))
    nodes = itertools.chain.from_iterable(islands)
    return [(name, kind) for name, kind in nodes if name in names and not kind.endswith("uantizeLinear")]


def _reasons(log: str, trace: dict[str, Any], nodes: _Nodes) -> dict[str, str]:
    """Why each of these nodes was refused: the backend's reason where it gave one, and else the provider's."""
    stated = {node["node_name"]: node["reason"].strip().rstrip(".") for node in trace.get("unsupported_nodes", ())}
    names = {name for name, _ in nodes}
    reasons = {}
    for rewritten, why in (stated | reasons_in(log)).items():
        name = rewritten if rewritten in names else source_node(rewritten, names)
        if name and why:
            reasons[name] = why
    return reasons


def _report(written: _Written, described: SourceGraph, folder: Path, log: str) -> dict[str, Any]:
    """The fields of a `Conversion`, from the outcome, the trace in `folder` and the verbose log."""
    import onnxruntime_qnn as qnn

    trace_file = folder / "qnn_op_trace.json"
    trace = json.loads(trace_file.read_bytes()) if trace_file.exists() else {}
    op_sources = _op_sources(trace)
    return {
        "converter": f"onnxruntime-qnn {qnn.__version__}, onnxruntime {onnxruntime.__version__}",
        "islands": written.islands,
        "on_cpu": written.on_cpu,
        "reasons": _reasons(log, trace, written.on_cpu),
        "knows_soc": "QNN_DEVICE_ERROR_INVALID_CONFIG" not in log,
        "loads": written.loads,
        "recorded_for": _nodes_behind(written.lost_in_dlc, op_sources, written.islands),
        "graph": msgspec.to_builtins(described),
        "op_sources": op_sources,
    }


def convert(request: dict[str, Any]) -> dict[str, Any]:
    """Convert the request's `model` into its `folder`, for the fields of a `Fitting`. Replies with a `Conversion`."""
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
    _register_provider()
    try:
        written = _write(model, path, soc_model, folder, request["salt"])
        while _expand_as_the_runtime_did(expander, model, written):
            described = msgspec.structs.replace(described, nodes=describe_graph(model).nodes)
            written = _write(model, path, soc_model, folder, request["salt"])
    except Exception as error:  # ONNX Runtime's errors share no base class
        stranded = _stranded(error, graph)
        if stranded is None:
            raise
        written = stranded
    log = _verbose_log(model, path, soc_model) if written.on_cpu else ""
    return _report(written, described, folder, log)
