"""Which P point is best for this model, SoC and SDK?"""

import math
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ..artifacts.builds import Build
from ..artifacts.declarations import Model, Recipe
from ..artifacts.inputs import Sample, digest_of
from ..compile.options import check_p
from ..compile.parallel import cores, in_parallel
from ..config.cache import Cache, key_of
from ..config.per_device import for_device
from ..errors import BuildError, CheckFailed, LaunchError, UsageError, Verdict
from ..latency.plan import Plan, read_plan
from ..latency.ranking import CONFIRMING_ROUNDS, SCREENING_ROUNDS, race
from ..records.results import Comparison, Point, Sweep
from .bit_accuracy import judge_pair
from .context import Context, facts_of, setup_of
from .latency import positive
from .pairs import Run, baseline_hashes
from .sitting import MEDIAN_SAMPLES, Sitting
from .sweep_text import conclude


class _Finding(msgspec.Struct):
    point: Point
    comparison: Comparison | None = None


def _points(context: Context, written: Any) -> list[int]:
    valid = context.settings.p_points
    written = for_device(written, context.target.config, "p")
    listed = valid if written is None else written if isinstance(written, Sequence | set) else [written]
    points = [p for p in dict.fromkeys(check_p(p, valid) for p in listed) if p]
    if not points:
        raise UsageError("A sweep needs at least one non-zero P point.")
    return points


def run_sweep(context: Context, model: Model, p: Any, max_ddr_mb: Any, plan: Mapping[str, Any] | None) -> Sweep:
    points, wanted = _points(context, p), read_plan(plan)
    if context.target.config.backend == "cpu":
        raise UsageError("P points are a setting of the HTP compiler, and this device has the CPU backend.")
    if wanted.launches:
        raise UsageError("A sweep's rounds are fixed, so its plan cannot set launches.")
    result = Sweep(
        verdict=Verdict.PASS,
        summary="",
        source="estimated" if context.is_estimated else "measured",
        max_ddr_mb=positive(context, max_ddr_mb, "max_ddr_mb"),
    )
    baseline = context.load(context.build(Recipe(model, 0, None, True)), with_twins=True)
    samples, executor = context.samples(None, baseline), context.executor()
    programs = (*baseline.twins, baseline.shipped)
    hashes = in_parallel(
        lambda program: baseline_hashes(Run(executor, program), samples, context.scratch),
        programs,
        executor.parallel_runs,
    )
    device = (
        context.target.config.name,
        context.target.facts.identity,
        executor.runner.name,
        executor.runtime.build_id,
    )
    identity = key_of(device, baseline.manifest, digest_of(samples), hashes)
    journal = context.settings.cache.root / "unfinished-sweeps" / identity

    def examine(p: int) -> _Finding:
        # Towards the end cores fall idle, so the last points run their two pairs side by side.
        workers = None if len(points) - points.index(p) < cores() else 1
        return _examine(context, model, p, baseline, samples, journal, workers)

    findings = in_parallel(examine, points, cores())
    result.points = [Point(p=0, status="baseline", estimate=baseline.notes.estimate), *(f.point for f in findings)]
    result.accuracy = next((finding.comparison for finding in findings if finding.comparison), None)
    result.binary, result.setup = facts_of(baseline), setup_of(executor, samples)
    for point in result.points:
        traffic = point.estimate.ddr_mb if point.estimate else None
        point.over_limit = bool(result.max_ddr_mb and traffic and traffic > result.max_ddr_mb)
    if result.source == "measured":
        _time(context, model, samples, wanted, result)
    conclude(context, baseline, result)
    if result.best:
        result.htp_config = context.builder().config_of(
            Recipe(model, result.best, None, False), [baseline.shipped.graph.name]
        )
        result.details += [
            f"htp_context.json for P={result.best}:",
            *msgspec.json.format(msgspec.json.encode(result.htp_config)).decode().splitlines(),
        ]
    shutil.rmtree(journal, ignore_errors=True)
    return result


def _examine(
    context: Context,
    model: Model,
    p: int,
    baseline: Build,
    samples: Sequence[Sample],
    journal: Path,
    workers: int | None,
) -> _Finding:
    """Each point's finding is kept until the sweep ends, so that an interrupted one resumes.

    A point that failed to build or run is tried again: the cause may have been a deadline that has since been raised.
    """
    is_fresh = False

    def examine(folder: Path) -> _Finding:
        nonlocal is_fresh
        is_fresh = True
        try:
            build = context.load(context.builder().build(Recipe(model, p, None, True), workers=1), with_twins=True)
        except BuildError as error:
            return _Finding(Point(p=p, status="does not build", note=str(error)))
        point = Point(p=p, status="bit-accurate", estimate=build.notes.estimate, sha256=build.shipped.sha256)
        if build.shipped.sha256 == baseline.shipped.sha256:
            point.status = "same as baseline"
            return _Finding(point)
        try:
            comparison = judge_pair(context, baseline, build, samples, workers=workers)
        except (CheckFailed, UsageError) as error:
            point.status, point.note = "does not run", str(error)
            return _Finding(point)
        if not comparison:
            point.status, point.note = "differs", comparison.summary
        return _Finding(point, comparison if comparison else None)

    def is_settled(folder: Path, kept: _Finding) -> bool:
        return kept.point.status not in ("does not build", "does not run")

    finding = Cache(journal).entry("points", str(p), _Finding, examine, is_settled)[1]
    finding.point.resumed = not is_fresh
    return finding


def _time(context: Context, model: Model, samples: Sequence[Sample], plan: Plan, result: Sweep) -> None:
    """Timings are never resumed: they only compare within one sitting."""
    points = {point.p: point for point in result.points if point.is_ranked}
    programs = {p: context.load(context.builder().build(Recipe(model, p, None, False))).shipped for p in points}
    sitting = Sitting(
        context, samples, "execute", msgspec.structs.replace(plan, launches=SCREENING_ROUNDS + CONFIRMING_ROUNDS)
    )
    sitting.fit([programs[0]], samples=MEDIAN_SAMPLES)
    sitting.cool()

    def launch(p: int) -> float:
        if points[p].status == "does not run":
            return math.inf
        try:
            points[p].launch_medians_us.append(sitting.launch(programs[p]).median_us)
        except LaunchError as error:
            if not p:
                raise
            points[p].status, points[p].note = "does not run", str(error)
            return math.inf
        return points[p].launch_medians_us[-1]

    challengers = [p for p in points if p]
    outcome = race(launch, challengers, [p for p in challengers if not points[p].over_limit])
    for p, median_us in outcome.screened.items():
        points[p].median_ms, points[p].gain = median_us / 1e3, outcome.gains.get(p)
    result.best = outcome.winner
