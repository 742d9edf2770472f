"""An ONNX Runtime session for a model that was changed in memory. Only the worker imports this."""

from pathlib import Path
from typing import Any

import onnxruntime


def open_session(model: Any, path: Path, options: Any, log_level: int = 3, **arguments: Any) -> Any:
    options.log_severity_level = log_level
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
    return onnxruntime.InferenceSession(model.SerializeToString(), options, **arguments)
