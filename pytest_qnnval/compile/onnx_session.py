"""An ONNX Runtime session for a model that was changed in memory. Only the worker imports this."""

import functools
from pathlib import Path
from typing import Any

import onnxruntime


@functools.cache
def has_cpu_kernel(domain: str, op_type: str, opset: int) -> bool:
    """Whether ONNX Runtime's CPU provider has an op in this opset."""
    return any(first <= opset <= last for first, last in _cpu_kernels().get((domain, op_type), ()))


@functools.cache
def _cpu_kernels() -> dict[tuple[str, str], list[tuple[int, int]]]:
    """The ranges of opsets in which the CPU provider has each op."""
    kernels: dict[tuple[str, str], list[tuple[int, int]]] = {}
    for kernel in onnxruntime.capi.onnxruntime_pybind11_state.get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            kernels.setdefault((kernel.domain, kernel.op_name), []).append(kernel.version_range)
    return kernels


def open_session(model: Any, path: Path, options: Any, log_level: int = 3, salt: int = 0, **arguments: Any) -> Any:
    """Open a session for a model in memory, whose external data lies beside `path`.

    The QNN provider names its graph by a hash of the model's folder, so `salt` spells that in another way.
    """
    options.log_severity_level = log_level
    options.intra_op_num_threads = 1
    folder = str(path.parent) + "/." * salt
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, **arguments)
