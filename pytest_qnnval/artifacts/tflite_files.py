"""Reading a TFLite model's inputs and outputs. The benchmark tool has to be told them, and does not report them."""

from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..host.digests import file_digest
from .info import BinaryInfo, GraphInfo
from .programs import Program
from .tensors import Quantization, TensorSpec

_NO_QNN_BACKEND = 0


def _spec(tensor: Any, type_names: dict[int, str]) -> TensorSpec:
    name = tensor.Name().decode()
    dtype = type_names[tensor.Type()].lower().replace("bool", "bool8")
    if dtype.rstrip("0123456789") not in ("int", "uint", "float", "bfloat", "bool"):
        raise UsageError(f"The tensor {name!r} has the type {dtype}, which is not supported.")
    shape = tuple(tensor.Shape(axis) for axis in range(tensor.ShapeLength()))
    stated = tensor.Quantization()
    if not (stated and stated.ScaleLength() == 1 and "int" in dtype):
        return TensorSpec(name, dtype, shape)
    offset = -stated.ZeroPoint(0) if stated.ZeroPointLength() else 0
    fixed_point = dtype.replace("uint", "ufixed").replace("int", "sfixed")
    return TensorSpec(name, fixed_point, shape, Quantization(scales=(stated.Scale(0),), offsets=(offset,)))


def read_tflite(path: Path, name: str) -> GraphInfo:
    """The inputs and outputs of a TFLite model's main subgraph, as a graph called `name`."""
    try:
        import tflite
    except ImportError:
        raise UsageError(f"Reading {path} needs the tflite package. Run: pip install tflite") from None
    data = path.read_bytes()
    if data[4:8] != b"TFL3":
        raise UsageError(f"{path} is not a TFLite model.")
    type_names = {number: key for key, number in vars(tflite.TensorType).items() if key.isupper()}
    try:
        main = tflite.Model.GetRootAs(data).Subgraphs(0)
        inputs = tuple(_spec(main.Tensors(main.Inputs(n)), type_names) for n in range(main.InputsLength()))
        outputs = tuple(_spec(main.Tensors(main.Outputs(n)), type_names) for n in range(main.OutputsLength()))
    except UsageError:
        raise
    except Exception as error:  # the reader does not validate, and fails in whatever way the bytes lead it to
        raise UsageError(f"{path} is a truncated or damaged TFLite model ({error}).") from None
    return GraphInfo(name, inputs, outputs)


def tflite_program(path: Path, graph: GraphInfo) -> Program:
    """The program that runs a TFLite model through the delegate."""
    return Program(
        path=path,
        sha256=file_digest(path),
        info=BinaryInfo(_NO_QNN_BACKEND, (graph,)),
        graph=graph,
        label=graph.name,
        library=None,
        is_context=False,
        model=graph.name,
    )
