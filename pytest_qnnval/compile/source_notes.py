"""What a manifest says of the ONNX model that a graph came from."""

import msgspec

from ..artifacts.manifest import GraphNotes
from .conversion import Conversion
from .source_map import annotate


def notes_with_source(notes: GraphNotes, conversion: Conversion | None) -> GraphNotes:
    if conversion is None:
        return notes
    notes = msgspec.structs.replace(
        notes, empty_inputs=conversion.graph.empty_inputs, clipped_weights=conversion.clipped_weights
    )
    ends = {"source_inputs": conversion.graph.inputs, "source_outputs": conversion.graph.outputs}
    return msgspec.structs.replace(annotate(notes, conversion), input_uses=conversion.graph.input_uses, **ends)
