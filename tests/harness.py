"""Reading what a run or a command gave, and waiting for what has yet to happen."""

import time
from dataclasses import dataclass

from pytest_qnnval.records.lookup import find_record
from pytest_qnnval.records.record import read_record

PATIENCE = 240  # seconds; only a test that is failing waits this long, however slow the machine
QUICK = {"launches": 6, "samples": 20}


@dataclass
class Output:
    status: int
    out: str
    err: str

    def refusal(self, status=2):
        """The one paragraph of an error."""
        lines = [line for line in self.err.splitlines() if not line.startswith("[qnn]")]
        assert (self.status, len(lines)) == (status, 1), self
        return lines[0]


def last_record(folder):
    return read_record(find_record(folder / "qnnval-results"))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return found
