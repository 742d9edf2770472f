"""Differences between SDK releases that someone has accepted, within limits and for a reason."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ..accuracy.closeness import Distance, Thresholds
from ..accuracy.difference import Difference
from ..config.sdk import release_of, short_version
from ..config.tables import convert, read_toml, refuse_unknown_keys
from ..errors import UsageError, Verdict
from ..wording import counted
from .record import Record
from .result import TOLERANCES
from .results import Change, Divergence, Result, Waiver, WaiverUse
from .sdk_change import SdkChange
from .tightest_waiver import tightest_waiver

_RELEASE = r"v?(\d{1,4}\.\d{1,4}(?:\.\d{1,4})?)"
_RANGE = re.compile(rf"{_RELEASE}(?:\s*(?:\.\.|-|to)\s*{_RELEASE})?", re.IGNORECASE)


class _Releases(NamedTuple):
    """A range of SDK releases. An end such as (2, 48) stands for all of its patch releases."""

    first: tuple[int, ...]
    last: tuple[int, ...]


def _numbers(release: str) -> tuple[int, ...]:
    return tuple(map(int, release.split(".")))


def _releases(sdk: str) -> _Releases | None:
    """The range that a waiver's `sdk` names, or None if it is malformed or runs backwards."""
    match = _RANGE.fullmatch(sdk)
    if not match:
        return None
    first, last = _numbers(match[1]), _numbers(match[2] or match[1])
    return _Releases(first, last) if first[: len(last)] <= last else None


def read_waivers(path: Path | None) -> list[Waiver]:
    """The waivers in a TOML file, or none without a file. A bad one is a `UsageError`."""
    table = read_toml(path) if path else {}
    refuse_unknown_keys(table, ["waiver"], str(path))
    tables = convert(table.get("waiver", []), list[dict[str, object]], f"[[waiver]] in {path}")
    return [_read_waiver(written, f"Waiver {number} in {path}") for number, written in enumerate(tables, 1)]


def _read_waiver(written: dict[str, object], where: str) -> Waiver:
    refuse_unknown_keys(written, Waiver.__struct_fields__, where)
    if not str(written.get("reason", "")).strip():
        raise UsageError(f"{where} has no reason. Fill in why this change is acceptable.")
    stripped = {key: value.strip() for key, value in written.items() if isinstance(value, str)}
    waiver = convert(written | stripped, Waiver, where)
    if _releases(waiver.sdk) is None:
        raise UsageError(f'{where}: sdk must be a release or a range, such as "2.48..2.51", not {waiver.sdk!r}.')
    if not waiver.tolerance:
        raise UsageError(f"{where} needs a tolerance: {', '.join(TOLERANCES)}.")
    return waiver


def _covers(waiver: Waiver, build_id: str | None) -> bool:
    """Whether an SDK build is of a release that the waiver names."""
    releases, release = _releases(waiver.sdk), release_of(build_id)
    if not (releases and release):
        return False
    first, last = releases
    return first <= release[: len(first)] and release[: len(last)] <= last


def in_force(waivers: Sequence[Waiver], model: str, change: SdkChange) -> list[Waiver]:
    """The waivers that may accept what this change of SDK does to a model."""
    if change.obstacle:
        return []
    return [waiver for waiver in waivers if fnmatchcase(model, waiver.model) and _covers(waiver, change.build_id)]


def _names(waiver: Waiver, divergence: Divergence) -> bool:
    """Whether a waiver's `layers` match the name of a tensor or of its node."""
    return any(fnmatchcase(name, waiver.layers) for name in (divergence.layer, divergence.source) if name is not None)


def _tolerates(waiver: Waiver, found: Difference) -> bool:
    """Whether a difference is within a waiver's limits.

    Every limit that applies must hold, and one must apply: steps to integers, and the other units to floats.
    """
    largest = waiver.max_ulps if found.unit == "ulp" else waiver.max_steps
    thresholds = Thresholds(waiver.min_sqnr_db, waiver.min_cosine, max_steps=largest)
    held = [thresholds.met_by(Distance(found.sqnr_db, found.cosine, steps=found.largest))]
    if waiver.max_fp16_steps is not None and found.fp16_steps is not None:
        held.append(found.fp16_steps <= waiver.max_fp16_steps)
    return True in held and False not in held


def apply_waivers(
    waivers: Sequence[Waiver],
    model: str,
    build_id: str | None,
    divergences: Sequence[Divergence],
    measured: Callable[[Divergence], Sequence[Difference]],
    obstacle: str | None = None,
) -> list[WaiverUse]:
    """Mark the divergences that are waived. `measured` gives one's difference for each input, if they are known.

    `build_id` and `obstacle` are those of the `SdkChange` between the two sides.
    """
    uses = []
    for waiver in waivers:
        if not fnmatchcase(model, waiver.model):
            continue
        matching = [divergence for divergence in divergences if _names(waiver, divergence)]
        if obstacle and matching:
            uses.append(WaiverUse(waiver, "lapsed", f"it does not apply, because {obstacle}"))
        elif not _covers(waiver, build_id):
            uses.append(WaiverUse(waiver, "lapsed", f"it does not cover SDK {short_version(build_id)}"))
        elif not matching:
            uses.append(WaiverUse(waiver, "unneeded", "no layer that it names has changed"))
        else:
            uses.append(_apply(waiver, matching, measured))
    return uses


def _apply(
    waiver: Waiver, matching: Sequence[Divergence], measured: Callable[[Divergence], Sequence[Difference]]
) -> WaiverUse:
    """Mark each divergence whose size is known, and is within the waiver's limits for every input."""
    accepted = 0
    for divergence in matching:
        differences = measured(divergence)
        if differences and all(_tolerates(waiver, each) for each in differences):
            divergence.waiver = waiver.reason
            accepted += 1
    note = f"it accepts {accepted} of {counted(len(matching), 'changed tensor')}"
    return WaiverUse(waiver, "applied" if accepted == len(matching) else "exceeded", note)


def waive(
    result: Result,
    waivers: Sequence[Waiver],
    model: str,
    change: SdkChange,
    divergences: Sequence[Divergence],
    measured: Callable[[Divergence], Sequence[Difference]],
) -> list[str]:
    """Apply the waivers to a result's divergences. Gives lines with the waiver that would accept the others."""
    result.waivers = apply_waivers(waivers, model, change.build_id, divergences, measured, change.obstacle)
    unwaived = [divergence for divergence in divergences if not divergence.waiver]
    if change.caveat and len(unwaived) < len(divergences):
        result.warnings.append(change.caveat)
    if not unwaived:
        return []
    if change.obstacle:
        return [f"no waiver can accept this, because {change.obstacle}"]
    return tightest_waiver(model, change.build_id, unwaived, measured)


def _uses_in_tests(record: Record) -> list[WaiverUse]:
    uses = []
    for entry in record.tests:
        for result in entry.results:
            uses += result.waivers
    return uses


def unneeded_waivers(record: Record) -> list[WaiverUse]:
    """One use of each waiver that no check of the run had a change for."""
    uses = _uses_in_tests(record)
    for finding in record.findings:
        uses += finding.waivers
    needed = {use.waiver for use in uses if use.state in ("applied", "exceeded")}
    unneeded = {use.waiver: use for use in uses if use.state == "unneeded" and use.waiver not in needed}
    return list(unneeded.values())


def idle_waivers(waivers: Sequence[Waiver], record: Record) -> list[Change]:
    """A finding about the waivers that no check so much as considered, which often means a misspelt model."""
    considered = {use.waiver for use in _uses_in_tests(record)}
    idle = [waiver for waiver in waivers if waiver not in considered]
    if not idle:
        return []
    uses = [WaiverUse(waiver, "unneeded", "no such model was compared") for waiver in idle]
    summary = f"{counted(len(idle), 'waiver')} had nothing to apply to"
    return [Change(verdict=Verdict.NOT_JUDGED, summary=summary, waivers=uses, asserted=False)]
