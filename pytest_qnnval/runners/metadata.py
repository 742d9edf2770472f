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
    """What qnn-net-run says of one run: how many inferences it made, and its graphs' outputs."""

    completed: int | None
    outputs: list[TensorSpec]
    mode: str | None
    """It is "synchronous" if each inference ended before the next began."""


def result_stem(tensor: str) -> str:
    """A tensor's name as it stands in the names of its files. No other character is changed."""
    return tensor.replace("/", "-")


def _output_specs(text: str) -> list[TensorSpec]:
    """The output tensors of all graphs."""
    specs = []
    for section in text.split("output_tensors:")[1:]:
        of_one_graph = section.partition("- graph_name:")[0]
        for name, tensor_id, kind, bits, dimensions in _TENSOR.findall(of_one_graph):
            dtype = _KINDS.get(kind, kind.lower()) + bits
            shape = tuple(int(length) for length in re.findall(r"\d+", dimensions))
            specs.append(TensorSpec(name, dtype, shape, id=int(tensor_id)))
    return specs


def parse_metadata(text: str) -> Metadata:
    """Read the file's text. A field that it does not state is None or empty."""
    text = text.replace("\r\n", "\n")
    completed = re.search(r"(?m)^inferences_completed: (\d{1,18})", text)
    mode = re.search(r"(?m)^execution_mode: (\w{1,40})", text)
    return Metadata(
        completed=int(completed[1]) if completed else None,
        outputs=_output_specs(text),
        mode=mode[1] if mode else None,
    )
