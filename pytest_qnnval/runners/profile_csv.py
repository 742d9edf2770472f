"""The CSV that qnn-profile-viewer writes: the only form in which qnn-net-run gives a sample for each inference."""

import csv
import re
from dataclasses import dataclass, field

from ..errors import InfrastructureError

_COLUMNS = ("message", "time", "unit of measurement", "timing source", "event level", "event identifier")


@dataclass
class Profile:
    backend_build: str | None = None
    load_us: float | None = None
    execute_us: list[float] = field(default_factory=list)
    accelerator_us: list[float] = field(default_factory=list)
    op_cycles: dict[str, int] = field(default_factory=dict)
    """Of the last inference."""


def parse_profile(text: str) -> Profile:
    profile = Profile()
    header: list[str] | None = None
    try:
        for number, written in enumerate(csv.reader(text.lstrip("\ufeff").splitlines(), skipinitialspace=True), 1):
            row = [cell.strip() for cell in written]
            if header is None:
                if len(row) > 1 and row[0].lower() == "backend version":
                    profile.backend_build = row[1]
                elif set(_COLUMNS) <= {cell.lower() for cell in row}:
                    header = [cell.lower() for cell in row]
            elif any(row):
                if len(row) < len(header):
                    raise InfrastructureError(f"Line {number} of the profile CSV is cut short.")
                # The last column is not quoted, and an op's name may hold commas.
                cells = dict(
                    zip(header, [*row[: len(header) - 1], ",".join(row[len(header) - 1 :]).rstrip(",")], strict=True)
                )
                _take(profile, number, *(cells[column] for column in _COLUMNS))
    except csv.Error as error:
        raise InfrastructureError(f"The profile CSV cannot be read: {error}.") from None
    if header is None:
        raise InfrastructureError(
            "The profile CSV has no header line of comma-separated columns such as 'Message, Time'."
        )
    return profile


def _take(profile: Profile, line: int, message: str, time: str, unit: str, source: str, level: str, name: str) -> None:
    message, unit, source, level = message.upper(), unit.upper(), source.upper(), level.upper()
    if unit not in ("US", "CYCLES"):
        return
    if not re.fullmatch(r"[0-9]{1,20}(\.[0-9]{1,20})?", time):
        raise InfrastructureError(f"Line {line} of the profile CSV has the time {time[:40]!r}, which is not a number.")
    if (message, source) == ("INIT", "NETRUN"):
        profile.load_us = float(time)
    elif (message, source) == ("EXECUTE", "NETRUN"):
        profile.execute_us.append(float(time))
        profile.op_cycles = {}
    elif name.lower() == "accelerator (execute) time" and unit == "US":
        profile.accelerator_us.append(float(time))
    elif unit == "CYCLES" and level == "SUB-EVENT":
        profile.op_cycles[name] = int(float(time))
