"""How far a twin's final outputs are from the shipped binary's."""

from typing import NamedTuple

from ...accuracy.difference import measure_difference
from ...artifacts.programs import Program
from ...records.results import TwinGap
from ...runners.executor import Key, Outputs
from .findings import mapped


class Run(NamedTuple):
    """A program, and the outputs that it gave."""

    program: Program
    outputs: Outputs


def unequal_outputs(shipped: Run, twin: Run) -> dict[str, list[Key]]:
    """For each final output that the twin has too, the tensors (one for each input) in which the two differ."""
    exposed = {spec.name: spec for spec in twin.program.graph.outputs}
    unequal: dict[str, list[Key]] = {}
    for spec in shipped.program.graph.outputs:
        if spec.name in exposed and not spec.disagreement(exposed[spec.name]):
            unequal[spec.name] = []
    for number, (ours, theirs) in enumerate(zip(shipped.outputs.hashes, twin.outputs.hashes, strict=True)):
        for name, keys in unequal.items():
            if ours[name] != theirs[name]:
                keys.append((number, name))
    return unequal


def twin_gaps(shipped: Run, twin: Run) -> dict[str, TwinGap]:
    """Whether each final output is equal in the twin and, if not, its worst SQNR.

    A gap has a size only if both runs pulled that output for an input on which it differs.
    """
    specs = {spec.name: spec for spec in shipped.program.graph.outputs}
    ours, theirs = shipped.outputs.files, twin.outputs.files
    gaps = {}
    for name, keys in unequal_outputs(shipped, twin).items():
        pulled = [key for key in keys if key in ours and key in theirs]
        differences = [measure_difference(specs[name], mapped(ours[key]), mapped(theirs[key])) for key in pulled]
        worst_db = min((each.sqnr_db for each in differences if each), default=None)
        gaps[name] = TwinGap(equal=not keys, sqnr_db=worst_db)
    return gaps
