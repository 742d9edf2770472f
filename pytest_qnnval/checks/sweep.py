"""Which P point is best for this model, SoC and SDK?"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import msgspec

from ..artifacts.builds import Build, Program
from ..artifacts.declarations import Model, Recipe
from ..artifacts.inputs import Sample, digest_of
from ..errors import BuildError, CheckFailed, LaunchError, UsageError, Verdict
from ..host.cache import key_of
from ..host.parallel import cores, in_parallel
from ..latency.plan import Plan, read_plan
from ..latency.ranking import CONFIRMING_ROUNDS, SCREENING_ROUNDS, race
from ..latency.steady import Series
from ..records.results import Point, Sweep
from .bit_accuracy import judge_pair
from .context import Context, facts_of, setup_of
from .latency_text import warmup_warnings
from .pairs import Run, baseline_hashes
from .sitting import MEDIAN_SAMPLES, Sitting
from .sweep_journal import Finding, Journal, bytes_of, environment_of, open_journal
from .sweep_text import conclude
from .timing_arguments import positive, read_points


def run_sweep(context: Context, model: Model, p: Any, max_ddr_mb: Any, plan: Mapping[str, Any] | None) -> Sweep:
    points, wanted = read_points(context, p), read_plan(plan)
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
    identity = key_of(environment_of(executor), bytes_of(baseline), baseline.manifest, digest_of(samples), hashes)
    shipped = {0: baseline.shipped}

    def examine(p: int) -> Finding:
        try:
            build = context.load(context.builder().build(Recipe(model, p, None, True), workers=1), with_twins=True)
        except BuildError as error:
            return Finding(Point(p=p, status="does not build", note=str(error)))
        shipped[p] = build.shipped
        if finding := journal.recall(p, build):
            finding.point.resumed = True
            return finding
        # Towards the end cores fall idle, so the last points run their two pairs side by side.
        workers = None if len(points) - points.index(p) < cores() else 1
        finding = _examine(context, p, baseline, build, samples, workers)
        if finding.point.status != "does not run":  # its cause may be a timeout or a fault that has since passed
            journal.keep(build, finding)
        return finding

    # Golden tensors belong to one run's results, so a sweep that keeps them runs every point itself.
    shelf = context.settings.cache.root / "unfinished-sweeps"
    with nullcontext(Journal()) if context.keep_golden else open_journal(shelf, identity) as journal:
        _take_findings(baseline, in_parallel(examine, points, cores()), result)
        result.binary, result.setup = facts_of(baseline), setup_of(executor, samples)
        if result.source == "measured":
            _time(context, shipped, samples, wanted, result)
    conclude(context, baseline, result)
    if result.best:
        result.htp_config = context.builder().config_of(
            Recipe(model, result.best, None, False), [baseline.shipped.graph.name]
        )
        result.details += [
            f"htp_context.json for P={result.best}:",
            *msgspec.json.format(msgspec.json.encode(result.htp_config)).decode().splitlines(),
        ]
    return result


def _examine(
    context: Context, p: int, baseline: Build, build: Build, samples: Sequence[Sample], workers: int | None
) -> Finding:
    """What is not this point's own fault, such as a baseline that disagrees with itself, ends the sweep."""
    point = Point(p=p, status="bit-accurate", estimate=build.notes.estimate, sha256=build.shipped.sha256)
    if not set(bytes_of(build)).isdisjoint(bytes_of(baseline)):
        point.status = "same as baseline"
        if build.shipped.sha256 != baseline.shipped.sha256:
            point.note = "its twin has the bytes of the baseline's, so its layers cannot be checked"
        return Finding(point)
    try:
        comparison = judge_pair(context, baseline, build, samples, workers=workers)
    except CheckFailed as error:
        if not isinstance(error.__context__, LaunchError):  # only a blamed crash or hang arises from one
            raise
        point.status, point.note = "does not run", str(error)
        return Finding(point)
    if not comparison:
        point.status, point.note = "differs", comparison.summary
    return Finding(point, comparison if comparison else None)


def _take_findings(baseline: Build, findings: Sequence[Finding], result: Sweep) -> None:
    result.points = [Point(p=0, status="baseline", estimate=baseline.notes.estimate), *(f.point for f in findings)]
    for point in result.points:
        traffic = point.estimate.ddr_mb if point.estimate else None
        point.over_limit = bool(result.max_ddr_mb and traffic and traffic > result.max_ddr_mb)
    passed = [finding.comparison for finding in findings if finding.comparison]
    result.accuracy = passed[0] if passed else None
    for reason in dict.fromkeys(reason for comparison in passed for reason in comparison.hollow):
        result.mark_hollow(reason)
    warnings = dict.fromkeys(warning for comparison in passed for warning in comparison.warnings)
    result.warnings += [warning for warning in warnings if warning not in result.hollow]


def _time(
    context: Context, programs: Mapping[int, Program], samples: Sequence[Sample], plan: Plan, result: Sweep
) -> None:
    """Timings are never resumed: they only compare within one sitting."""
    points = {point.p: point for point in result.points if point.is_ranked}
    launches: dict[int, list[Series]] = {p: [] for p in points}
    fixed = msgspec.structs.replace(plan, launches=SCREENING_ROUNDS + CONFIRMING_ROUNDS)
    sitting = Sitting(context, samples, "execute", fixed, lambda: programs[0])
    sitting.fit([programs[0]], samples=MEDIAN_SAMPLES)
    sitting.cool()

    def launch(p: int) -> Series | None:
        if points[p].status == "does not run":
            return None
        try:
            series = sitting.launch(programs[p])
        except CheckFailed as error:
            if not p:
                raise
            points[p].status, points[p].note = "does not run", str(error)
            return None
        launches[p].append(series)
        points[p].launch_medians_us.append(series.median_us)
        return series

    challengers = [p for p in points if p]
    outcome = race(launch, challengers, [p for p in challengers if not points[p].over_limit])
    for p, median_us in outcome.screened.items():
        points[p].median_ms, points[p].gain = median_us / 1e3, outcome.gains.get(p)
    for p in outcome.slow_starters:
        points[p].note = "it is faster only after a long warm-up, so it cannot win"
    for p in outcome.gains:
        result.warnings += warmup_warnings(launches[p], programs[p].label)
    result.best = outcome.winner
