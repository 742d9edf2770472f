"""Which build a sweep recommends, and why."""

import os
import shlex
from functools import partial
from pathlib import Path
from typing import Any

from ...backends.protocol import Build
from ...errors import UsageError, Verdict
from ...host.files import locate
from ...latency.ranking import pareto
from ...records.results import Point, Sweep
from ...wording import some
from ..context import Context
from ..provenance import caption_of
from .sweep_space import Space

SHORTLIST = 5


def _cost(point: Point, result: Sweep) -> float | None:
    return point.median_ms if result.source == "measured" else point.estimate.cycles if point.estimate else None


def _overlap(first: Point, second: Point) -> bool:
    ranges = [
        (e.cycles_lower or e.cycles or 0, e.cycles_upper or e.cycles or 0)
        for e in (first.estimate, second.estimate)
        if e
    ]
    return max(low for low, _ in ranges) <= min(high for _, high in ranges)


def _choose_by_estimate(result: Sweep, ranked: list[int]) -> str:
    """For P alone, a build whose whole range lies below the baseline's is named. A wider search is left to a board."""
    points, baseline, fastest = result.points, result.points[0], result.points[ranked[0]]
    result.shortlist = [place for place in ranked if place][:SHORTLIST]
    if result.searched:
        lead = points[result.shortlist[0]] if result.shortlist else baseline
        return (
            f"only a board can name a winner; first on the shortlist is {lead.label}{_against_baseline(lead, result)}"
        )
    result.ties = [points[place].p for place in ranked if _overlap(points[place], fastest)]
    if baseline.p in result.ties:
        return (
            f"a tie: the estimate ranges of {len(result.ties)} builds overlap, the baseline's among them, so keep P=0"
        )
    result.winner = ranked[0]
    if baseline.over_limit:
        return f"use {fastest.label}: the baseline is over {result.limit_words}"
    tied = f", tied with P={some(map(str, result.ties[1:]))}" if len(result.ties) > 1 else ""
    return f"use {fastest.label}{tied}: its estimate range lies below the baseline's"


def _choose_by_measurement(result: Sweep, ranked: list[int]) -> str:
    if result.points[0].over_limit:
        result.winner = result.winner or ranked[0]
        return f"use {result.points[result.winner].label}: the baseline is over {result.limit_words}"
    if winner := result.best_point:
        return f"use {winner.label}: {winner.gain:.1%} faster than the baseline on fresh samples"
    kind, keep = ("build", "the baseline") if result.searched else ("P point", "P=0")
    return f"a tie: no {kind} beats the baseline by more than noise, so keep {keep}"


def _against_baseline(point: Point, result: Sweep) -> str:
    if result.source == "measured":
        return f": {-(point.gain or 0):+.1%} in time"
    mine, theirs = _cost(point, result), _cost(result.points[0], result)
    return f": {mine / theirs - 1:+.1%} in cycles" if mine and theirs else ""


def _from_here(context: Context, written: Any) -> Any:
    """A test's path may be relative to its own file, and a command's is relative to the working folder."""
    try:
        path = locate(written, context.site.folders, "file")
    except UsageError:  # "random"
        return written
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _settling_command(context: Context, space: Space, result: Sweep) -> str:
    """The sweep, on a board, of the values that the shortlist holds."""
    model, points = space.model, [result.points[place] for place in (*result.shortlist, *filter(None, [result.lean]))]
    values = {name: sorted({getattr(point, name) for point in points}) for name in ("p", *space.axes)}
    if len(model._paths) > 1 or any(getattr(model, name, None) for name in space.axes):
        # On the command line, a list of values takes the place of the model's own.
        arguments = {**values, "graph": space.graph, "max_ddr_mb": result.max_ddr_mb}
        arguments["max_memory_mb"] = result.max_memory_mb
        return (
            f"qnn.sweep(model, {', '.join(f'{key}={value!r}' for key, value in arguments.items() if value)}) on a board"
        )
    inputs = model.inputs if isinstance(model.inputs, list | tuple) else [model.inputs]
    are_paths, from_here = all(isinstance(each, str | os.PathLike) for each in inputs), partial(_from_here, context)
    given = {
        "inputs": list(map(from_here, inputs)) if are_paths else ["INPUTS"],
        "name": [model.name] * (model.name != model.path.stem),
        "dims": [f"{axis}={size}" for axis, size in model.dims.items()],
        "encodings": [file and from_here(file) for file in model._encodings],
        "op-packages": model.op_packages,
        "htp-config": [model.htp_config and from_here(model.htp_config)],
        "graph": [space.graph],
        "vtcm-mb": [model.vtcm_mb],
        "hvx-threads": [model.hvx_threads],
        "max-ddr-mb": [result.max_ddr_mb],
        "max-memory-mb": [result.max_memory_mb],
    }
    for name, listed in values.items():
        given[name.replace("_", "-")] = [",".join(map(str, listed)) + "," * (len(listed) == 1 and name != "p")]
    options = (word for name, each in given.items() for value in each if value for word in (f"--{name}", str(value)))
    flags = ["--no-encodings"] if False in model._encodings else []
    return shlex.join(["qnnval", "sweep", str(from_here(model.path)), *options, *flags, "--device", "BOARD"])


def _advice(context: Context, space: Space, result: Sweep) -> list[str]:
    lines = []
    if result.shortlist and result.winner is None:
        points = (result.points[place] for place in result.shortlist)
        lines += ["shortlist for a board, all bit-accurate, against the baseline:"]
        lines += [f"  {rank}. {each.label}{_against_baseline(each, result)}" for rank, each in enumerate(points, 1)]
        lines += [f"to settle it: {_settling_command(context, space, result)}"]
    if result.lean is not None:
        lean = result.points[result.lean]
        lines += [
            f"least VTCM at no cost, which leaves more to other graphs: {lean.label}{_against_baseline(lean, result)}"
        ]
    return lines


def _limits(result: Sweep) -> str:
    limits = []
    if result.max_ddr_mb:
        limits.append(f"{result.max_ddr_mb:g} MB of DDR traffic")
    if result.max_memory_mb:
        limits.append(f"{result.max_memory_mb:g} MB of memory")
    return " and ".join(limits)


def conclude(context: Context, space: Space, baseline: Build, result: Sweep) -> None:
    points = result.points
    known = {place: cost for place, point in enumerate(points) if (cost := _cost(point, result)) is not None}
    costs = {place: cost for place, cost in known.items() if points[place].is_ranked}
    traffic = {place: each.ddr_mb for place in costs if (each := points[place].estimate) and each.ddr_mb}
    for place in pareto({place: (costs[place], traffic[place]) for place in traffic}):
        points[place].pareto = True
    ranked = sorted((place for place in costs if not points[place].over_limit), key=costs.__getitem__)
    is_all_over = all(point.over_limit for point in points if point.sha256)
    is_usable = any(point.status == "bit-accurate" for point in points)
    if not (is_usable or (result.searched and (is_all_over or not costs))):
        result.verdict, conclusion = Verdict.FAIL, f"no {'other build' if result.searched else 'P point'} is usable"
    elif not costs or (result.max_ddr_mb and not traffic):
        result.winner, result.verdict = None, Verdict.NOT_JUDGED
        conclusion = "the compiler gives no estimates for this SoC, so nothing is chosen"
    elif result.max_memory_mb and not any(point.sizes and point.sizes.memory_mb for point in points):
        result.winner, result.verdict = None, Verdict.NOT_JUDGED
        conclusion = "these binaries do not state their memory, so nothing is chosen"
    elif not ranked:
        result.verdict, conclusion = Verdict.FAIL, f"no build is within {_limits(result)}"
    else:
        conclusion = (_choose_by_estimate if result.source == "estimated" else _choose_by_measurement)(result, ranked)
    result.best = None if result.winner is None else points[result.winner].p
    result.describe(caption_of(context, baseline), conclusion)
    result.details += _advice(context, space, result)
