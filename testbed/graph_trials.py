"""Putting a generated graph through `assert_close`, healthy and with a planted fault."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime

from pytest_qnnval import Model
from pytest_qnnval.artifacts.manifest import read_manifest
from pytest_qnnval.errors import BuildError, CheckFailed, UsageError

from .graphs import Graph, plant_fault

MIN_SQNR_DB = 15
REFUSED, PASSED, TRUE_ALARM, FALSE_ALARM = "did not build", "passed", "true alarm", "false alarm"


@dataclass
class Trial:
    graph: Graph
    outcome: str
    note: str = ""
    mapped: int = 0
    layers: int = 0
    is_fault_named: bool | None = None
    within_steps: int = 0
    """The layers inside an LSTM or GRU that no tensor of the model holds. `layers` does not count them."""


def _judge(qnn, binary, **arguments):
    try:
        return qnn.assert_close(binary, min_sqnr_db=MIN_SQNR_DB, **arguments)
    except CheckFailed:
        return qnn.test_run.results[-1]


def _is_really_far(qnn, graph, tensor):
    """A second opinion without twin or mapping, from an ordinary build that has the tensor as an output.

    Some faults show only if other nodes read the tensor, so it is tried both alone and beside the model's outputs.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load(graph.path))
    inputs, outputs = ([value.name for value in values] for values in (model.graph.input, model.graph.output))
    choices = ([tensor], list(dict.fromkeys([tensor, *outputs])))
    cuts = (onnx.utils.Extractor(model).extract_model(inputs, chosen) for chosen in choices)
    return any(_is_output_far(qnn, graph, cut, tensor) for cut in cuts)


def _is_output_far(qnn, graph, cut, tensor):
    read = {name for node in cut.graph.node for name in node.input}
    for value in [value for value in cut.graph.input if value.name not in read]:
        cut.graph.input.remove(value)
    onnx.save(cut, path := graph.path.with_suffix(".cut.onnx"))
    feeds = {name: values for name, values in np.load(graph.inputs).items() if name in read}
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(path, options).run([tensor], feeds)
    np.savez(inputs := path.with_suffix(".npz"), **feeds)
    observed = qnn.run(qnn.build(Model(path, inputs=inputs), layers=False))[0][tensor]
    errors = observed.astype(expected.dtype).astype(float) - expected
    return not np.sum(errors**2) <= np.sum(expected.astype(float) ** 2) * 10 ** (-MIN_SQNR_DB / 10)


def _layers_of_recurrent_nodes(binary):
    (notes,) = read_manifest(binary.path).graphs.values()
    nodes = {op.source for op in notes.ops if op.type in ("Lstm", "Gru")}
    return {layer for op in notes.ops if op.source in nodes for layer in op.outputs}


def try_graph(qnn, graph):
    """The fault is planted only in a graph that passes, where it is the only one."""
    try:
        binary = qnn.build(Model(graph.path, inputs=graph.inputs))
    except (UsageError, BuildError) as error:
        return Trial(graph, REFUSED, str(error))
    try:
        result = _judge(qnn, binary)
    except UsageError as error:
        return Trial(graph, FALSE_ALARM, str(error))
    mapped = len({layer.layer for layer in result.layers if layer.pair == "layers"})
    within_steps = len(_layers_of_recurrent_nodes(binary).intersection(result.unmapped))
    trial = Trial(graph, PASSED, "", mapped, mapped + len(result.unmapped) - within_steps, within_steps=within_steps)
    if not result:
        failing = next((layer for layer in result.layers if layer.within is False), None)
        is_true = failing and _is_really_far(qnn, graph, failing.reference)
        trial.outcome, trial.note = TRUE_ALARM if is_true else FALSE_ALARM, result.summary
        return trial
    fault = plant_fault(graph)
    faulty = _judge(qnn, binary, reference=fault.reference)
    trial.is_fault_named = not faulty and fault.is_named_by(faulty)
    trial.note = "" if trial.is_fault_named else f"the fault is in {fault.kind} {fault.node!r}, but {faulty.summary}"
    return trial
