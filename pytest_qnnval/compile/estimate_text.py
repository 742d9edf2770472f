"""The estimates that qnn-profile-viewer prints with the HTP or the MCP reader."""

import re

from ..artifacts.manifest import Estimate, Traffic


def _number(label: str, text: str) -> int | None:
    match = re.search(rf"{label} ?: ?(\d{{1,18}})\b", text, re.IGNORECASE)
    return int(match[1]) if match else None


def _traffic(text: str) -> Traffic:
    """One core's figures. The viewer labels each as `Traffic` names it, with spaces."""
    sizes = {}
    for field in Traffic.__struct_fields__:
        if field != "core":
            sizes[field] = _number(field.replace("_", " "), text) or 0
    return Traffic(core=_number("HTP ID", text) or 0, **sizes)


def parse_estimates(text: str) -> list[Estimate]:
    """The estimate of each graph that has any, in order."""
    estimates = []
    for block in re.split(r"Performance Estimates ?:", " ".join(text.split()))[1:]:
        cores = re.split(r"(?=HTP ID ?:)", block)[1:]
        estimate = Estimate(
            cycles=_number(r"Simulated \(Accelerator exec cycles\)", block),
            cycles_lower=_number(r"Simulated \(Accelerator exec cycles \(lower estimate\)\)", block),
            cycles_upper=_number(r"Simulated \(Accelerator exec cycles \(upper estimate\)\)", block),
            traffic=tuple(map(_traffic, cores)),
        )
        estimates.append(estimate)
    return estimates
