"""What a manifest says of the ONNX model that a graph came from."""

import msgspec

from ..artifacts.manifest import GraphNotes
from .conversion import Conversion
from .source_map import annotate


def notes_with_source(notes: GraphNotes, conversion: Conversion | None) -> GraphNotes:
    """A graph's notes with its ops and layers traced to the ONNX model, and that model's inputs and outputs added."""
    if conversion is None:
        return notes
    graph = conversion.graph
    return msgspec.structs.replace(
        annotate(notes, conversion),
        empty_inputs=graph.empty_inputs,
        source_inputs=graph.inputs,
        source_outputs=graph.outputs,
        input_uses=graph.input_uses,
        clipped_weights=conversion.clipped_weights,
    )
