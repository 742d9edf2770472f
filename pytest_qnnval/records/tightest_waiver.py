"""The narrowest waiver that accepts a change, written out for the user to sign."""

import glob
import json
import math
from collections.abc import Callable, Sequence
from itertools import takewhile

from ..accuracy.difference import SQNR_LIMIT_DB, Difference
from ..config.sdk import release_of, short_version
from .divergences import Divergence

_MOST_FP16_STEPS = 1e9


def _common_start(names: Sequence[str]) -> str:
    return "".join(same[0] for same in takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False)))


def _pattern(names: Sequence[str]) -> str:
    """All that the names have in common at their start and at their end."""
    if len(set(names)) == 1:
        return glob.escape(names[0])
    start = _common_start(names)
    end = _common_start([name[len(start) :][::-1] for name in names])[::-1]
    return f"{glob.escape(start)}*{glob.escape(end)}"


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def tightest_waiver(
    model: str,
    build_id: str | None,
    unwaived: Sequence[Divergence],
    measured: Callable[[Divergence], Sequence[Difference]],
) -> list[str]:
    """Lines that show the waiver, or say why none can help. Its reason is empty, so it is refused as it stands."""
    if unlike := next((d for d in unwaived if d.problem), None):
        return [f"no waiver can accept this, because {unlike.layer!r} {unlike.problem}"]
    if not (release_of(build_id) and all(map(measured, unwaived))):
        return []
    found = [each for divergence in unwaived for each in measured(divergence)]
    floats = [each.fp16_steps for each in found if each.fp16_steps is not None]
    if max(floats, default=0) > _MOST_FP16_STEPS:
        return ["no waiver is suggested, because values change to or from NaN or infinity, or by nearly as much"]
    names = ([d.layer for d in unwaived], [d.source or d.layer for d in unwaived])
    lowest_db = min(each.sqnr_db for each in found)
    keys = {
        "model": glob.escape(model),
        "layers": max(map(_pattern, names), key=lambda pattern: ("*" not in pattern, len(pattern))),
        "sdk": short_version(build_id),
        "max_steps": max((each.largest for each in found if each.fp16_steps is None), default=None),
        "max_fp16_steps": max(floats, default=None),
        "min_sqnr_db": math.floor(lowest_db * 10) / 10 if lowest_db > -SQNR_LIMIT_DB else None,
    }
    return [
        "if the model's accuracy still holds, add this to the file that `waivers` names in devices.toml:",
        "  [[waiver]]",
        *(f"  {key} = {_toml(value)}" for key, value in keys.items() if value is not None),
        '  reason = ""  # fill in why this change is acceptable',
    ]
