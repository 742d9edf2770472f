"""The worker's run of an ONNX model on the CPU provider, as a reference."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ..artifacts.onnx_files import load_onnx
from .onnx_session import open_session


def run_reference(request: dict[str, Any]) -> dict[str, Any]:
    """Run the model as written, with the wanted tensors as further outputs, and zeros for unused inputs."""
    from onnx.helper import tensor_dtype_to_np_dtype

    path, folder, wanted = Path(request["model"]), Path(request["folder"]), request["outputs"]
    model = load_onnx(path)
    for name in set(wanted) - {value.name for value in model.graph.output}:
        model.graph.output.add().name = name
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = open_session(model, path, options, providers=["CPUExecutionProvider"])
    types = {value.name: tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type) for value in model.graph.input}
    for number in range(request["count"]):
        feeds = {name: np.zeros(shape, types[name]) for name, shape in request["unused"].items()}
        for place, name in enumerate(request["inputs"]):
            with np.load(folder / f"in-{number}-{place}.npz") as given:
                feeds[name] = given["real" if types[name].kind == "f" else "stored"].astype(types[name])
        for place, tensor in enumerate(session.run(wanted, feeds)):
            np.save(folder / f"out-{number}-{place}.npy", tensor)
    return {}
