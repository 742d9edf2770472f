"""The selected tests that use `qnn`, and how they get from an xdist worker to the main process.

xdist sends only ids, which do not say what fixtures a test uses, so the worker leaves a file.
"""

from contextlib import suppress
from pathlib import Path

import msgspec

from ..errors import QnnvalError
from ..host.files import write_atomically
from ..records.record import Entry

Selection = list[tuple[str, Entry]]
"""For each test, pytest's id for it and its entry before it has run."""


def hand_over(selection: Selection, file: str) -> None:
    with suppress(QnnvalError):  # then the main process learns of each test from its first report
        write_atomically(Path(file), msgspec.json.encode(selection))


def take_over(file: str) -> Selection:
    return msgspec.json.decode(Path(file).read_bytes(), type=Selection)
