"""How far a twin's final outputs are from the shipped binary's."""

from ...accuracy.difference import measure_difference
from ...artifacts.programs import Program
from ...records.results import TwinGap
from ...runners.executor import Key, Outputs
from .findings import mapped


def unequal_outputs(shipped: Program, ours: Outputs, twin: Program, theirs: Outputs) -> dict[str, list[Key]]:
    """For each final output that the twin has too, where the two differ."""
    exposed = {spec.name: spec for spec in twin.graph.outputs}
    names = [s.name for s in shipped.graph.outputs if s.name in exposed and not s.disagreement(exposed[s.name])]
    runs = list(enumerate(zip(ours.hashes, theirs.hashes, strict=True)))
    return {name: [(number, name) for number, (a, b) in runs if a[name] != b[name]] for name in names}


def twin_gaps(shipped: Program, ours: Outputs, twin: Program, theirs: Outputs) -> dict[str, TwinGap]:
    """A gap has a size if both runs pulled that output for an input on which it differs."""
    specs, gaps = {spec.name: spec for spec in shipped.graph.outputs}, {}
    for name, keys in unequal_outputs(shipped, ours, twin, theirs).items():
        pulled = ((ours.files[key], theirs.files[key]) for key in keys if key in ours.files and key in theirs.files)
        sizes = (measure_difference(specs[name], mapped(a), mapped(b)) for a, b in pulled)
        gaps[name] = TwinGap(not keys, min((size.sqnr_db for size in sizes if size), default=None))
    return gaps
