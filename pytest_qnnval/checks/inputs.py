"""Which inputs a check runs on."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..accuracy.locate import copies_of
from ..artifacts.clipping import bounds_of
from ..artifacts.declarations import Inputs
from ..artifacts.inputs import InputSet, prepare_inputs
from ..artifacts.interface import Ends
from ..artifacts.manifest import InputUse
from ..backends.protocol import Build
from ..errors import UsageError
from .context import Context


def outputs_of(build: Build) -> Ends:
    return Ends(build.shipped.graph.outputs, build.notes.source_outputs, build.notes.sources)


def _uses(build: Build) -> dict[str, InputUse]:
    """What the manifest says or, for a model that was not ONNX, what a twin shows of the Quantize ops at its head."""
    if build.notes.input_uses:
        return build.notes.input_uses
    layers = {spec.name: spec for twin in build.twins for spec in twin.graph.outputs if spec.quantization}
    uses = {}
    for spec in build.shipped.graph.inputs if layers else ():
        copies = copies_of(build.notes.ops, spec.name)
        users = [op for op in build.notes.ops if copies.intersection(op.inputs) and not copies.issuperset(op.outputs)]
        if len(users) == 1 and users[0].type == "Quantize" and users[0].outputs[0] in layers:
            low, high = bounds_of(layers[users[0].outputs[0]])
            uses[spec.name] = InputUse(quantized_to=(float(np.min(low)), float(np.max(high))))
    return uses


def _for_graph(source: Any, build: Build) -> Any:
    """Inputs may be given by the name of the graph that they are for."""
    tensors = {*(spec.name for spec in build.shipped.graph.inputs), *build.notes.source_inputs}
    if not isinstance(source, Mapping) or not tensors.isdisjoint(source):
        return source
    if set(build.backend.graph_names(build.binary)).isdisjoint(source):
        return source
    for name in (build.binary.graph, build.shipped.graph.name):
        if name in source:
            return source[name]
    raise UsageError(f"The inputs are given by graph, and there are none for {build.shipped.graph.name!r}.")


def read_inputs(
    context: Context, given: Inputs | InputSet | None, *builds: Build, default: str | None = None
) -> list[InputSet]:
    """Those given to the check, else those of the first build that has any, else the default."""
    if isinstance(given, InputSet):
        return [given]
    return list(stream_inputs(context, context.folders.scratch / "inputs", given, *builds, default=default))


def timing_inputs(context: Context, given: Inputs | None, *builds: Build) -> list[InputSet]:
    """For a check that does not judge values, and so has no need of random data that spans a range."""
    return [each.plain or each for each in read_inputs(context, given, *builds, default="random")]


def stream_inputs(
    context: Context, folder: Path, given: Inputs | None, *builds: Build, default: str | None = None
) -> Iterator[InputSet]:
    """What `read_inputs` gives, written into `folder` one at a time."""
    source = next((s for s in (given, *(build.binary.inputs for build in builds), default) if s is not None), None)
    if source is None:
        raise UsageError(
            f"There are no inputs for {builds[0].shipped.label}. Give inputs to the check, the Model or the "
            'Binary; "random" is seeded random data.'
        )
    if given is None and isinstance(source, Iterator):
        raise UsageError(
            f"The inputs of {builds[0].model_name} are an iterator, which only its first check could read. Give it to "
            "the check itself, or give the Model or Binary a list."
        )
    # A binary without a manifest has the interface of the one that it is paired with.
    known = next((build for build in builds if build.notes.source_inputs), builds[0])
    notes = known.notes
    ends = Ends(builds[0].shipped.graph.inputs, notes.source_inputs, notes.sources, _uses(known), notes.empty_inputs)
    return prepare_inputs(_for_graph(source, builds[0]), ends, context.site.folders, folder)
