"""The worker's run of an ONNX model on the CPU provider, as a reference: whole, or each layer alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from ..native.library import NativeError
from .onnx_exact import multiply_exactly
from .onnx_functions import load_exposing
from .onnx_pieces import Wiring, reads, renamed
from .onnx_session import open_session


class _Evaluator:
    """ONNX's own evaluator in place of a session, for a model with an op that the CPU provider lacks. It is slow."""

    def __init__(self, model: Any, path: Path, lack: str) -> None:
        self._model, self._folder, self._lack = model, path.parent, lack

    def run(self, outputs: list[str], feeds: dict[str, Any]) -> list[Any]:
        from onnx.external_data_helper import load_external_data_for_model
        from onnx.reference import ReferenceEvaluator

        try:
            load_external_data_for_model(self._model, str(self._folder))
            return [np.asarray(tensor) for tensor in ReferenceEvaluator(self._model).run(outputs, feeds)]
        except Exception as error:  # each of its ops fails in its own way
            raise NativeError(f"{self._lack}. Nor can ONNX's evaluator run it: {error}") from None


def cpu_session(model: Any, path: Path, outputs: Sequence[str]) -> Any:
    """A CPU session for the model as it is written, with these tensors as further outputs. It changes the model."""
    for name in set(outputs) - {value.name for value in model.graph.output}:
        model.graph.output.add().name = name
    multiply_exactly(model.graph)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return open_session(model, path, options, providers=["CPUExecutionProvider"])
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented as lack:
        return _Evaluator(model, path, str(lack))


def input_types(model: Any) -> dict[str, Any]:
    """The NumPy type of each of a model's inputs."""
    from onnx.helper import tensor_dtype_to_np_dtype

    return {value.name: tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type) for value in model.graph.input}


def _inputs(request: dict[str, Any], types: dict[str, Any], number: int) -> dict[str, Any]:
    """Load the feeds of the inference of this number from the request's folder, with zeros for unused inputs."""
    feeds = {name: np.zeros(shape, types[name]) for name, shape in request["unused"].items()}
    for place, name in enumerate(request["inputs"]):
        with np.load(Path(request["folder"], f"in-{number}-{place}.npz")) as given:
            form = "real" if types[name].kind == "f" else "stored"
            feeds[name] = given[form].astype(types[name])
    for place in range(len(request.get("given", ()))):
        feeds[f"given#{place}"] = np.load(Path(request["folder"], f"given-{number}-{place}.npy"))
    return feeds


def _cut_to_partition(model: Any, request: dict[str, Any]) -> None:
    """If the binary takes results of the model's nodes, keep only what lies between its inputs and its outputs."""
    graph, tensors, folder = model.graph, request["inputs"], Path(request["folder"])
    declared = {value.name for value in graph.input}
    if declared.issuperset(tensors):
        return
    from onnx import helper, shape_inference

    inferred = shape_inference.infer_shapes(model.SerializeToString()).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*inferred.value_info, *inferred.output)}
    for place, name in enumerate(tensors):
        if name not in declared:
            with np.load(folder / f"in-0-{place}.npz") as given:
                kind = types.get(name) or helper.np_dtype_to_tensor_dtype(given["stored"].dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, None))
    needed = set(request["outputs"])
    kept = []
    for node in reversed(graph.node):
        node.output[:] = [f"{name}#replaced" if name in tensors else name for name in node.output]
        if not needed.isdisjoint(node.output):
            needed.update(reads(node))
            kept.append(node)
    del graph.node[:], graph.output[:], graph.value_info[:]
    graph.node.extend(reversed(kept))


def _load(request: dict[str, Any]) -> Any:
    model = load_exposing(Path(request["model"]), request["outputs"])
    _cut_to_partition(model, request)
    return model


def _take_as_given(graph: Any, request: dict[str, Any]) -> None:
    """Have inputs of the graph stand in for the results of some nodes."""
    from onnx import helper

    for place, name in enumerate(request.get("given", ())):
        first = np.load(Path(request["folder"], f"given-0-{place}.npy"))
        kind = helper.np_dtype_to_tensor_dtype(first.dtype)
        graph.input.append(helper.make_tensor_value_info(f"given#{place}", kind, first.shape))
        for node in graph.node:
            node.output[:] = [f"{name}#own" if each == name else each for each in node.output]
        graph.node.insert(0, helper.make_node("Identity", [f"given#{place}"], [name]))


class LoadedReference:
    """A session for a request's model. It also serves requests that differ only in the values of their inputs."""

    def __init__(self, request: dict[str, Any]) -> None:
        model = _load(request)
        _take_as_given(model.graph, request)
        self._session = cpu_session(model, Path(request["model"]), request["outputs"])
        self._types = input_types(model)

    def run(self, request: dict[str, Any]) -> dict[str, Any]:
        """Run each of the request's inferences, and save its outputs in the request's folder."""
        for number in range(request["count"]):
            tensors = self._session.run(request["outputs"], _inputs(request, self._types, number))
            for place, tensor in enumerate(tensors):
                np.save(Path(request["folder"], f"out-{number}-{place}.npy"), tensor)
        return {"is_evaluated": isinstance(self._session, _Evaluator)}


def run_reference(request: dict[str, Any]) -> dict[str, Any]:
    """Load the request's model and run it whole."""
    return LoadedReference(request).run(request)


def _own_nodes(wiring: Wiring, tensor: str, given: dict[str, str], number: int) -> tuple[list[Any], str]:
    """Copies of the nodes that compute one layer's tensor from given ones, and the name of their result.

    `given` has the input that stands in for each tensor at hand. The layer's `number` keeps the copies' names apart.
    """
    originals, _ = wiring.piece(tensor, lambda name: name in given or name not in wiring.dependent)
    names = dict(given)
    for node in originals:
        names |= {name: f"{name}#{number}" for name in node.output if name}
    copies = [renamed(node, lambda name: names.get(name, name)) for node in originals]
    for node in copies:
        node.name = ""
    return copies, names.get(tensor, tensor)


def _side_by_side(graph: Any, layers: list[dict[str, Any]]) -> list[str]:
    """Rewire a graph so that each layer has nodes of its own, which read the device's values of earlier layers.

    Gives the tensor that then stands for each layer.
    """
    wiring = Wiring(graph)
    # The nodes that make constants are shared by all layers.
    nodes = [node for node in wiring.nodes if wiring.dependent.isdisjoint(node.output)]
    held = [wiring.holding(layer["names"]) for layer in layers]
    earlier: dict[str, str] = {}
    results = []
    for number, layer in enumerate(layers):
        given = dict(earlier)
        for feeder in layer["fed_by"]:
            given |= dict.fromkeys(held[feeder], f"device#{feeder}")
        own, result = _own_nodes(wiring, held[number][0], given, number)
        nodes += own
        results.append(result)
        for name in held[number]:
            earlier.setdefault(name, f"device#{number}")
    del graph.node[:], graph.output[:], graph.value_info[:]
    graph.node.extend(nodes)
    return results


def run_alone(request: dict[str, Any]) -> dict[str, Any]:
    """Compute each layer from the device's own values of the layers that feed it."""
    from onnx import helper

    path, folder, layers = Path(request["model"]), Path(request["pieces"]), request["layers"]
    model = _load(request)
    results = _side_by_side(model.graph, layers)
    types = input_types(model)
    for place in range(len(layers)):
        first = np.load(folder / f"device-0-{place}.npy", mmap_mode="r")
        kind = helper.np_dtype_to_tensor_dtype(first.dtype)
        model.graph.input.append(helper.make_tensor_value_info(f"device#{place}", kind, first.shape))
    session = cpu_session(model, path, results)
    for number in range(request["count"]):
        feeds = {f"device#{place}": np.load(folder / f"device-{number}-{place}.npy") for place in range(len(layers))}
        feeds |= _inputs(request, types, number)
        for place, tensor in enumerate(session.run(results, feeds)):
            np.save(folder / f"alone-{number}-{place}.npy", tensor)
    return {}
