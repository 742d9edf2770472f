"""qnn-net-run's execution_metadata.yaml. Its unquoted command line is not always YAML, so it is read by line."""

import re
from dataclasses import dataclass

from ..artifacts.tensors import TensorSpec

FILE_NAME = "execution_metadata.yaml"
_KINDS = {"UFIXED_POINT": "ufixed", "SFIXED_POINT": "sfixed"}
_TENSOR = re.compile(
    r"(?m)^ *- tensor_name: (.*)\n *id: (\d{1,18})\n *datatype: QNN_DATATYPE_([A-Z_]+)_(2|4|8|16|32|64)\n"
    r" *dimensions: \[((?:\d{1,10},? ?)*+)\]"
)


@dataclass(frozen=True)
class Metadata:
    completed: int | None
    outputs: list[TensorSpec]
    mode: str | None
    """It is "synchronous" if each inference ended before the next began."""


def result_stem(tensor: str) -> str:
    """A tensor's name as it stands in the names of its files. No other character is changed."""
    return tensor.replace("/", "-")


def parse_metadata(text: str) -> Metadata:
    text = text.replace("\r\n", "\n")
    completed = re.search(r"(?m)^inferences_completed: (\d{1,18})", text)
    mode = re.search(r"(?m)^execution_mode: (\w{1,40})", text)
    outputs = [
        TensorSpec(
            name, _KINDS.get(kind, kind.lower()) + bits, tuple(map(int, re.findall(r"\d+", shape))), id=int(number)
        )
        for graph in text.split("output_tensors:")[1:]
        for name, number, kind, bits, shape in _TENSOR.findall(graph.split("- graph_name:")[0])
    ]
    return Metadata(int(completed[1]) if completed else None, outputs, mode[1] if mode else None)
