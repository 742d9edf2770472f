"""Differences between SDK releases that someone has accepted, within limits and for a reason."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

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


def _ends(sdk: str) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    if not (match := _RANGE.fullmatch(sdk)):
        return None
    first, last = (tuple(map(int, text.split("."))) for text in (match[1], match[2] or match[1]))
    return (first, last) if first[: len(last)] <= last else None


def read_waivers(path: Path | None) -> list[Waiver]:
    table = read_toml(path) if path else {}
    refuse_unknown_keys(table, ["waiver"], str(path))
    waivers = []
    for number, written in enumerate(
        convert(table.get("waiver", []), list[dict[str, object]], f"[[waiver]] in {path}"), 1
    ):
        where = f"Waiver {number} in {path}"
        refuse_unknown_keys(written, Waiver.__struct_fields__, where)
        if not str(written.get("reason", "")).strip():
            raise UsageError(f"{where} has no reason. Fill in why this change is acceptable.")
        waiver = convert({k: v.strip() if isinstance(v, str) else v for k, v in written.items()}, Waiver, where)
        if _ends(waiver.sdk) is None:
            raise UsageError(f'{where}: sdk must be a release or a range, such as "2.48..2.51", not {waiver.sdk!r}.')
        if not waiver.tolerance:
            raise UsageError(f"{where} needs a tolerance: {', '.join(TOLERANCES)}.")
        waivers.append(waiver)
    return waivers


def _covers(waiver: Waiver, build_id: str | None) -> bool:
    ends, release = _ends(waiver.sdk), release_of(build_id)
    return bool(ends and release and ends[0] <= release[: len(ends[0])] and release[: len(ends[1])] <= ends[1])


def in_force(waivers: Sequence[Waiver], model: str, change: SdkChange) -> list[Waiver]:
    """The waivers that may accept what this change of SDK does to a model."""
    if change.obstacle:
        return []
    return [waiver for waiver in waivers if fnmatchcase(model, waiver.model) and _covers(waiver, change.build_id)]


def _names(waiver: Waiver, divergence: Divergence) -> bool:
    return any(fnmatchcase(name, waiver.layers) for name in (divergence.layer, divergence.source) if name is not None)


def _tolerates(waiver: Waiver, found: Difference) -> bool:
    """Every limit that applies must hold, and one must apply: steps to integers, and the other units to floats."""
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
    for waiver in (waiver for waiver in waivers if fnmatchcase(model, waiver.model)):
        matching = [d for d in divergences if _names(waiver, d)]
        if obstacle and matching:
            uses.append(WaiverUse(waiver, "lapsed", f"it does not apply, because {obstacle}"))
            continue
        if not _covers(waiver, build_id):
            uses.append(WaiverUse(waiver, "lapsed", f"it does not cover SDK {short_version(build_id)}"))
            continue
        accepted = [d for d in matching if (found := measured(d)) and all(_tolerates(waiver, each) for each in found)]
        for divergence in accepted:
            divergence.waiver = waiver.reason
        if not matching:
            uses.append(WaiverUse(waiver, "unneeded", "no layer that it names has changed"))
        else:
            note = f"it accepts {len(accepted)} of {counted(len(matching), 'changed tensor')}"
            uses.append(WaiverUse(waiver, "applied" if len(accepted) == len(matching) else "exceeded", note))
    return uses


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


def unneeded_waivers(record: Record) -> list[WaiverUse]:
    """One use of each waiver that no check of the run had a change for."""
    results = [*(result for entry in record.tests for result in entry.results), *record.findings]
    uses = [use for result in results for use in result.waivers]
    needed = {use.waiver for use in uses if use.state in ("applied", "exceeded")}
    return list({use.waiver: use for use in uses if use.state == "unneeded" and use.waiver not in needed}.values())


def idle_waivers(waivers: Sequence[Waiver], record: Record) -> list[Change]:
    """A finding about the waivers that no check so much as considered, which often means a misspelt model."""
    considered = {use.waiver for entry in record.tests for check in entry.results for use in check.waivers}
    idle = [
        WaiverUse(waiver, "unneeded", "no such model was compared") for waiver in waivers if waiver not in considered
    ]
    summary = f"{counted(len(idle), 'waiver')} had nothing to apply to"
    return [Change(verdict=Verdict.NOT_JUDGED, summary=summary, waivers=idle, asserted=False)] if idle else []
