"""ONNX's own tests of its operators, as models with one input, and what the QNN provider itself makes of them."""

import functools
import hashlib
import importlib
import re
import warnings
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import onnxruntime_qnn
from onnx import compose, numpy_helper
from onnx.backend.test.case import node as node_cases

from pytest_qnnval import CheckFailed, Model

MIN_SQNR_DB = 25
P_POINT = 6
RIGHT, WRONG, REFUSED, FOLDED = "runs rightly", "runs wrongly", "refused", "left nothing to run"
PROVIDER_VERSIONS = f"onnxruntime-qnn {onnxruntime_qnn.__version__}, onnxruntime {onnxruntime.__version__}"
_SA8650 = {"soc_model": "52", "htp_arch": "73"}  # the SoC of the default emulator


@dataclass(frozen=True)
class OperatorCase:
    name: str
    model: bytes
    inputs: dict
    expected: list

    @property
    def opsets(self):
        return frozenset((each.domain, each.version) for each in onnx.ModelProto.FromString(self.model).opset_import)

    @property
    def digest(self):
        """Stands for the model and its data, so it is the same for cases that differ only in name."""
        digest = hashlib.sha256(self.model)
        for values in (*self.inputs.values(), *self.expected):
            digest.update(numpy_helper.from_array(values).SerializeToString())
        return digest.hexdigest()


def _as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _with_one_input(test):
    """Keep a test's first input, and make the others constants. None if it has a sequence or an optional value."""
    model = onnx.ModelProto()
    model.CopyFrom(test.model)
    graph = model.graph
    if not all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)):
        return None
    given, expected = test.data_sets[0]
    inputs = {value.name: _as_array(data) for value, data in zip(graph.input, given, strict=True)}
    for value in graph.input[1:]:
        graph.initializer.append(numpy_helper.from_array(inputs.pop(value.name), value.name))
    del graph.input[1:]
    graph.name = "case"
    return OperatorCase(test.name, model.SerializeToString(), inputs, [_as_array(data) for data in expected])


def collect(modules=None):
    """The cases by name, with None for one that is not of tensors. `modules` are ONNX's, such as "relu", or all."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if modules is None:
            node_cases.collect_testcases()
        for module in modules or ():
            importlib.import_module(f"{node_cases.__name__}.{module}")  # which adds its cases to the list
    return {test.name: _with_one_input(test) for test in node_cases._NodeTestCases}


@functools.cache
def provider_devices():
    onnxruntime.set_default_logger_severity(4)
    onnxruntime.register_execution_provider_library(onnxruntime_qnn.get_ep_name(), onnxruntime_qnn.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == onnxruntime_qnn.get_ep_name()]


def _is_close(observed, expected):
    if observed.shape != expected.shape:
        return False
    if expected.dtype.kind == "O":
        return np.array_equal(observed, expected)
    observed, expected = observed.astype(float), expected.astype(float)
    finite = np.isfinite(expected)
    if not np.array_equal(observed[~finite], expected[~finite], equal_nan=True):
        return False
    noise = np.sum((observed[finite] - expected[finite]) ** 2)
    return bool(noise <= np.sum(expected[finite] ** 2) * 10 ** (-MIN_SQNR_DB / 10))


def ask_provider(case):
    """Run a case on the HTP with no CPU fallback, and nothing of this project. It may crash the process."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices(
        provider_devices(), {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), **_SA8650}
    )
    try:
        session = onnxruntime.InferenceSession(case.model, options, enable_fallback=False)
        observed = session.run(None, case.inputs)
    except Exception:  # ONNX Runtime's errors share no base class
        return REFUSED
    if not session.get_provider_graph_assignment_info():  # ONNX Runtime made a constant of each output
        return FOLDED
    return RIGHT if all(map(_is_close, observed, case.expected)) else WRONG


def try_case(qnn, case, folder):
    """Build a case at a P point, and check it against its source and its baseline. Raises what the user would see."""
    path = folder / f"{case.name}.onnx"
    path.write_bytes(case.model)
    binary = qnn.build(Model(path, inputs=case.inputs), p=P_POINT)
    closeness = qnn.assert_close(binary, min_sqnr_db=MIN_SQNR_DB)
    qnn.assert_bit_accurate(binary)
    return closeness


def _side_by_side(cases):
    """One case that holds them all, with case0_, case1_ and so on before their names, and the outputs of each."""
    parts, inputs = [], {}
    for number, case in enumerate(cases):
        parts.append(compose.add_prefix(onnx.ModelProto.FromString(case.model), f"case{number}_"))
        inputs |= {f"case{number}_{name}": values for name, values in case.inputs.items()}
    outputs = [{value.name for value in part.graph.output} for part in parts]
    for part in parts[1:]:
        parts[0].graph.MergeFrom(part.graph)
    return OperatorCase("together", parts[0].SerializeToString(), inputs, []), outputs


def try_together(qnn, cases, folder):
    """The cases that passed in one model with the others, and those that are suspect. Of the rest nothing is known."""
    merged, outputs = _side_by_side(cases)
    try:
        closeness = try_case(qnn, merged, folder)
    except Exception as error:  # a traceback is a failure too
        named = str(error)
        if isinstance(error, CheckFailed):
            layers = getattr(qnn.test_run.results[-1], "layers", ())
            named = " ".join(layer.reference for layer in layers if layer.within is False) or named
        numbers = {int(number) for number in re.findall(r"case(\d+)_", named)}
        return [], [cases[number] for number in sorted(numbers)]
    judged = {layer.reference for layer in closeness.layers if layer.pair == "outputs" and layer.within}
    passed = [case for case, names in zip(cases, outputs, strict=True) if names <= judged]
    return passed, [case for case, names in zip(cases, outputs, strict=True) if not names <= judged]
