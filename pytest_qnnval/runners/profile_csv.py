"""The CSV that qnn-profile-viewer writes: the only form in which qnn-net-run gives a sample for each inference."""

import csv
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import InfrastructureError

_COLUMNS = ("message", "time", "unit of measurement", "timing source", "event level", "event identifier")


@dataclass
class Profile:
    """The timings of one run of qnn-net-run. The lists have an item for each inference."""

    backend_build: str | None = None
    load_us: float | None = None
    execute_us: list[float] = field(default_factory=list)
    accelerator_us: list[float] = field(default_factory=list)
    op_cycles: dict[str, int] = field(default_factory=dict)
    """Of the last inference."""


class _Event(NamedTuple):
    """The cells of one row, in the order of `_COLUMNS`."""

    message: str
    time: str
    unit: str
    source: str
    level: str
    name: str


def parse_profile(text: str) -> Profile:
    """Read the viewer's CSV. Raise `InfrastructureError` if it is damaged or has no header."""
    profile = Profile()
    header: list[str] | None = None
    lines = text.lstrip("\ufeff").splitlines()
    try:
        for number, written in enumerate(csv.reader(lines, skipinitialspace=True), 1):
            row = [cell.strip() for cell in written]
            if header is None:
                lowered = [cell.lower() for cell in row]
                if len(row) > 1 and lowered[0] == "backend version":
                    profile.backend_build = row[1]
                elif set(_COLUMNS) <= set(lowered):
                    header = lowered
            elif any(row):
                _add_event(profile, _event_in(row, header, number), number)
    except csv.Error as error:
        raise InfrastructureError(f"The profile CSV cannot be read: {error}.") from None
    if header is None:
        raise InfrastructureError(
            "The profile CSV has no header line of comma-separated columns such as 'Message, Time'."
        )
    return profile


def _event_in(row: list[str], header: list[str], line: int) -> _Event:
    if len(row) < len(header):
        raise InfrastructureError(f"Line {line} of the profile CSV is cut short.")
    # The last column is not quoted, and an op's name may hold commas.
    last = len(header) - 1
    last_cell = ",".join(row[last:]).rstrip(",")
    cells = dict(zip(header, [*row[:last], last_cell], strict=True))
    return _Event(*(cells[column] for column in _COLUMNS))


def _add_event(profile: Profile, event: _Event, line: int) -> None:
    """Put an event's time where it belongs in the profile. Events of other kinds are ignored."""
    message, unit, source, time = event.message.upper(), event.unit.upper(), event.source.upper(), event.time
    if unit not in ("US", "CYCLES"):
        return
    if not re.fullmatch(r"[0-9]{1,20}(\.[0-9]{1,20})?", time):
        raise InfrastructureError(f"Line {line} of the profile CSV has the time {time[:40]!r}, which is not a number.")
    if message == "INIT" and source == "NETRUN":
        profile.load_us = float(time)
    elif message == "EXECUTE" and source == "NETRUN":
        profile.execute_us.append(float(time))
        profile.op_cycles = {}
    elif event.name.lower() == "accelerator (execute) time" and unit == "US":
        profile.accelerator_us.append(float(time))
    elif unit == "CYCLES" and event.level.upper() == "SUB-EVENT":
        profile.op_cycles[event.name] = int(float(time))
