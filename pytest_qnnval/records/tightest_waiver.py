"""The narrowest waiver that accepts a change, written out for the user to sign."""

import glob
import json
import math
from collections.abc import Callable, Sequence

from ..accuracy.difference import SQNR_LIMIT_DB, Difference
from ..config.sdk import release_of, short_version
from .divergences import Divergence

_MOST_FP16_STEPS = 1e9


def _common_start(names: Sequence[str]) -> str:
    start = ""
    for letters in zip(*names, strict=False):
        if len(set(letters)) > 1:
            break
        start += letters[0]
    return start


def _pattern(names: Sequence[str]) -> str:
    """A glob pattern with all that the names have in common at their start and at their end."""
    if len(set(names)) == 1:
        return glob.escape(names[0])
    start = _common_start(names)
    reversed_rests = [name.removeprefix(start)[::-1] for name in names]
    end = _common_start(reversed_rests)[::-1]
    return f"{glob.escape(start)}*{glob.escape(end)}"


def _layers_pattern(divergences: Sequence[Divergence]) -> str:
    """The narrower of the patterns for the tensors' names and for their nodes'."""
    of_tensors = _pattern([each.layer for each in divergences])
    of_nodes = _pattern([each.source or each.layer for each in divergences])
    return max(of_tensors, of_nodes, key=lambda pattern: ("*" not in pattern, len(pattern)))


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def tightest_waiver(
    model: str,
    build_id: str | None,
    unwaived: Sequence[Divergence],
    measured: Callable[[Divergence], Sequence[Difference]],
) -> list[str]:
    """Lines that show the waiver, or say why none can help. Its reason is empty, so it is refused as it stands."""
    for divergence in unwaived:
        if divergence.problem:
            return [f"no waiver can accept this, because {divergence.layer!r} {divergence.problem}"]
    if not (release_of(build_id) and all(map(measured, unwaived))):
        return []
    found: list[Difference] = []
    for divergence in unwaived:
        found += measured(divergence)
    integer_steps = [each.largest for each in found if each.fp16_steps is None]
    fp16_steps = [each.fp16_steps for each in found if each.fp16_steps is not None]
    if max(fp16_steps, default=0) > _MOST_FP16_STEPS:
        return ["no waiver is suggested, because values change to or from NaN or infinity, or by nearly as much"]
    lowest_db = min(each.sqnr_db for each in found)
    keys = {
        "model": glob.escape(model),
        "layers": _layers_pattern(unwaived),
        "sdk": short_version(build_id),
        "max_steps": max(integer_steps, default=None),
        "max_fp16_steps": max(fp16_steps, default=None),
        "min_sqnr_db": math.floor(lowest_db * 10) / 10 if lowest_db > -SQNR_LIMIT_DB else None,
    }
    return [
        "if the model's accuracy still holds, add this to the file that `waivers` names in devices.toml:",
        "  [[waiver]]",
        *(f"  {key} = {_toml(value)}" for key, value in keys.items() if value is not None),
        '  reason = ""  # fill in why this change is acceptable',
    ]
