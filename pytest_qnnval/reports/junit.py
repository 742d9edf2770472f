"""A test's entry as JUnit properties."""

from ..records.record import Entry


def properties(entry: Entry) -> list[tuple[str, object]]:
    """The names and values of a test's properties. Each pair comes once, and what is not known is left out."""
    device = entry.device
    found: list[tuple[str, object]] = [
        ("verdict", entry.verdict.value),
        ("device", device.member or device.name),
        ("soc", device.soc),
        ("emulated", None if device.emulated is None else str(device.emulated).lower()),
    ]
    for check in entry.results:
        found.append((check.kind, f"{check.verdict.value}: {check.summary}"))
        if check.binary:
            found += [("p", check.binary.p), ("build_sdk", check.binary.sdk_build), ("sha256", check.binary.sha256)]
        if check.setup:
            found.append(("runtime_sdk", check.setup.runtime_build))
        found += check.figures().items()
        found += [("warning", warning) for warning in check.warnings]
        found += [("waiver", str(use)) for use in check.waivers if use.state != "unneeded"]
    known = [(f"qnn_{name}", value) for name, value in found if value is not None]
    return list(dict.fromkeys(known))
