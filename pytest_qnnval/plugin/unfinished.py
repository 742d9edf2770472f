"""How an xdist worker leaves the entry of a test that is under way, for the main process to find if it is lost."""

from contextlib import suppress
from pathlib import Path

import msgspec

from ..errors import QnnvalError
from ..host.cache import key_of
from ..host.files import write_atomically
from ..records.record import Entry
from ..session.session import scratch_of


def _file(run_folder: Path, nodeid: str) -> Path:
    return scratch_of(run_folder) / "unfinished" / key_of(ascii(nodeid))


def leave(run_folder: Path, nodeid: str, entry: Entry) -> None:
    """In a worker, write a test's entry as it stands into the run's scratch folder."""
    with suppress(QnnvalError):  # the test's next report carries the same
        write_atomically(_file(run_folder, nodeid), msgspec.json.encode(entry))


def latest(run_folder: Path, nodeid: str, reported: Entry) -> Entry:
    """The entry that a worker left, if it holds more than the one last reported, and otherwise that one."""
    file = _file(run_folder, nodeid)
    if not file.exists():
        return reported
    left = msgspec.json.decode(file.read_bytes(), type=Entry)
    return left if len(left.results) > len(reported.results) else reported
