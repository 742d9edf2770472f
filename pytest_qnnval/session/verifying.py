"""Whether the files that are about to ship are those that passed. It needs no SDK or device."""

from pathlib import Path

from ..artifacts.packages import read_package
from ..records.evidence import Evidence
from ..records.lookup import Stored
from ..records.other_runs import other_runs_of
from ..records.standing import Standing, caveats_of_run, objection_to_run, standing_of
from . import gate


class SignOff:
    """The judge of files against one record and the other runs of its results folder."""

    def __init__(self, stored: Stored) -> None:
        self.evidence = Evidence(stored.record)
        self.others = other_runs_of(stored)
        self.caveats = caveats_of_run(stored.record, self.others)
        """Warnings about the run as a whole."""

    def standing_of(self, path: Path, require_hardware: bool = False) -> Standing:
        """What the record shows of a file. It may ship only if the standing has no objections."""
        record = self.evidence.record
        standing = standing_of(self.evidence, self.others, read_package(path, self.evidence.knows))
        if require_hardware:
            standing.objections += gate.objections_to_sign_off(record, standing)
        of_run = objection_to_run(record)
        if of_run:
            standing.objections.insert(0, of_run)
        return standing
