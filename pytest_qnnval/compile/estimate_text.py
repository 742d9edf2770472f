"""The estimates that qnn-profile-viewer prints with the HTP or the MCP reader."""

import re

from ..artifacts.manifest import Estimate, Traffic

_BOUNDS = ("", r" \(lower estimate\)", r" \(upper estimate\)")


def _number(label: str, text: str) -> int | None:
    match = re.search(rf"{label} ?: ?(\d{{1,18}})\b", text, re.IGNORECASE)
    return int(match[1]) if match else None


def parse_estimates(text: str) -> list[Estimate]:
    """One for each graph that has any, in order."""
    estimates = []
    for block in re.split(r"Performance Estimates ?:", " ".join(text.split()))[1:]:
        cores = []
        for core in re.split(r"(?=HTP ID ?:)", block)[1:]:
            figures = (_number(name.replace("_", " "), core) or 0 for name in Traffic.__struct_fields__[1:])
            cores.append(Traffic(_number("HTP ID", core) or 0, *figures))
        cycles, lower, upper = (_number(rf"Simulated \(Accelerator exec cycles{bound}\)", block) for bound in _BOUNDS)
        estimates.append(Estimate(cycles, lower, upper, traffic=tuple(cores)))
    return estimates
