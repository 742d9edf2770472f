"""Which P point is best for this model, SoC and SDK?"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import msgspec

from ...artifacts.declarations import Model, Recipe
from ...artifacts.inputs import InputSet, digest_of
from ...artifacts.programs import Program
from ...backends.protocol import Build
from ...errors import BuildError, UsageError, Verdict
from ...host.cache import key_of
from ...host.parallel import cores, in_parallel
from ...latency.plan import Plan, read_plan
from ...latency.ranking import CONFIRMING_ROUNDS, SCREENING_ROUNDS, race
from ...latency.steady import Series
from ...records.results import Point, Sweep
from ...records.warmup_text import warmup_warnings
from ..accuracy.bit_accuracy import judge_pair
from ..accuracy.pairs import Placement, baseline_hashes
from ..blame import BuildCrashed
from ..context import Context
from ..inputs import read_inputs
from ..provenance import facts_of, setup_of
from .arguments import positive, read_points
from .launches import MEDIAN_SAMPLES, TimedLaunches
from .sweep_choice import conclude
from .sweep_journal import Finding, Journal, bytes_of, open_journal


def sweep_recipes(context: Context, model: Model, p: Any, graph: str | None, **_: Any) -> list[Recipe]:
    """All that a sweep builds, the baseline first."""
    return [Recipe(model, point, None, True, graph) for point in (0, *read_points(context, p))]


def run_sweep(
    context: Context, model: Model, p: Any, max_ddr_mb: Any, plan: Mapping[str, Any] | None, graph: str | None = None
) -> Sweep:
    points, wanted = read_points(context, p), read_plan(plan)
    backend = context.backend(model)
    if not backend.compiles:
        raise UsageError(f"P points are a setting of the HTP compiler, and {model.name} runs on {backend.title}.")
    if wanted.launches:
        raise UsageError("A sweep's rounds are fixed, so its plan cannot set launches.")
    result = Sweep(
        verdict=Verdict.PASS,
        summary="",
        source="estimated" if context.is_estimated else "measured",
        max_ddr_mb=positive(context, max_ddr_mb, "max_ddr_mb"),
    )
    baseline = backend.load(backend.build(Recipe(model, 0, None, True, graph)), with_twins=True)
    input_sets, executor = read_inputs(context, None, baseline), context.executor(baseline)
    programs = (*baseline.twins, baseline.shipped)
    hashes = in_parallel(
        lambda program: baseline_hashes(Placement(executor, program), input_sets, context.folders.scratch),
        programs,
        executor.parallel_runs,
    )
    identity = key_of(executor.environment(), bytes_of(baseline), baseline.manifest, digest_of(input_sets), hashes)
    shipped = {0: baseline.shipped}

    def examine(p: int) -> Finding:
        try:
            build = backend.load(backend.build(Recipe(model, p, None, True, graph), workers=1), with_twins=True)
        except BuildError as error:
            return Finding(Point(p=p, status="does not build", note=str(error)))
        shipped[p] = build.shipped
        if finding := journal.recall(p, build):
            finding.point.resumed = True
            return finding
        # Towards the end cores fall idle, so the last points run their two pairs side by side.
        workers = None if len(points) - points.index(p) < cores() else 1
        finding = _examine(context, p, baseline, build, input_sets, workers)
        if finding.point.status != "does not run":  # its cause may be a timeout or a fault that has since passed
            journal.keep(build, finding)
        return finding

    # Golden tensors belong to one run's results, so a sweep that keeps them runs every point itself.
    shelf = context.settings.cache.root / "unfinished-sweeps"
    with nullcontext(Journal()) if context.keep_golden else open_journal(shelf, identity) as journal:
        _take_findings(baseline, in_parallel(examine, points, cores()), result)
        result.binary, result.setup = facts_of(baseline), setup_of(executor, input_sets)
        if result.source == "measured":
            _time(context, baseline, shipped, input_sets, wanted, result)
    conclude(context, baseline, result)
    if result.best:
        result.best_binary = facts_of(backend.load(backend.build(Recipe(model, result.best, None, True, graph)), True))
        result.htp_config = backend.config_of(
            Recipe(model, result.best, None, False), [each.name for each in baseline.shipped.info.graphs]
        )
        result.details += [
            f"htp_context.json for P={result.best}:",
            *msgspec.json.format(msgspec.json.encode(result.htp_config)).decode().splitlines(),
        ]
    return result


def _examine(
    context: Context, p: int, baseline: Build, build: Build, input_sets: Sequence[InputSet], workers: int | None
) -> Finding:
    """What is not this point's own fault, such as a baseline that disagrees with itself, ends the sweep."""
    point = Point(p=p, status="bit-accurate", estimate=build.notes.estimate, sha256=build.shipped.sha256)
    if not set(bytes_of(build)).isdisjoint(bytes_of(baseline)):
        point.status = "same as baseline"
        if build.shipped.sha256 != baseline.shipped.sha256:
            point.note = "its twin has the bytes of the baseline's, so its layers cannot be checked"
        return Finding(point)
    try:
        comparison = judge_pair(context, baseline, build, input_sets, workers=workers)
    except BuildCrashed as error:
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
    context: Context,
    baseline: Build,
    programs: Mapping[int, Program],
    input_sets: Sequence[InputSet],
    plan: Plan,
    result: Sweep,
) -> None:
    """Timings are never resumed: they only compare when they are taken in turns."""
    points = {point.p: point for point in result.points if point.is_ranked}
    launches: dict[int, list[Series]] = {p: [] for p in points}
    fixed = msgspec.structs.replace(plan, launches=SCREENING_ROUNDS + CONFIRMING_ROUNDS)
    timed = TimedLaunches(context, baseline, input_sets, "execute", fixed, lambda: programs[0])
    timed.fit([programs[0]], samples=MEDIAN_SAMPLES)
    timed.cool()

    def launch(p: int) -> Series | None:
        if points[p].status == "does not run":
            return None
        try:
            series = timed.launch(programs[p])
        except BuildCrashed as error:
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
