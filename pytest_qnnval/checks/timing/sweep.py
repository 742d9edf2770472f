"""Which build is best for this model, SoC and SDK?"""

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
from ...latency.ranking import race
from ...records.results import Point, Sweep
from ...runners.executor import NO_TURNS
from ..accuracy.pairs import Placement, baseline_hashes
from ..context import Context
from ..inputs import read_inputs
from ..provenance import facts_of, setup_of
from .arguments import positive
from .option_search import OptionSearch
from .sweep_choice import conclude
from .sweep_journal import Finding, Journal, bytes_of, open_journal
from .sweep_points import check_point, note_build, take_comparisons, time_points
from .sweep_space import Space


def sweep_recipes(
    context: Context,
    model: Model,
    p: Any,
    max_ddr_mb: Any,
    plan: Any,
    graph: str | None = None,
    max_memory_mb: Any = None,
    **options: Any,
) -> list[Recipe]:
    """All that `run_sweep` may build with these arguments, the baseline first."""
    space = Space.read(context, model, graph, p, options)
    screened = [space.recipe(point, layers=False) for point in space.points() if space.axes]
    return [space.recipe(), *map(space.recipe, space.points()), *screened]


def run_sweep(
    context: Context,
    model: Model,
    p: Any,
    max_ddr_mb: Any,
    plan: Mapping[str, Any] | None,
    graph: str | None = None,
    max_memory_mb: Any = None,
    **options: Any,
) -> Sweep:
    """`options` are the values to try for `vtcm_mb`, `o` and `hvx_threads`."""
    space, wanted, backend = Space.read(context, model, graph, p, options), read_plan(plan), context.backend(model)
    if not backend.compiles:
        raise UsageError(f"P points are a setting of the HTP compiler, and {model.name} runs on {backend.title}.")
    if wanted.launches:
        raise UsageError("A sweep's rounds are fixed, so its plan cannot set launches.")
    result = Sweep(
        verdict=Verdict.PASS,
        summary="",
        source="estimated" if context.is_estimated else "measured",
        max_ddr_mb=positive(context, max_ddr_mb, "max_ddr_mb"),
        max_memory_mb=positive(context, max_memory_mb, "max_memory_mb"),
        searched=list(space.axes),
    )
    baseline = backend.load(backend.build(space.recipe()), with_twins=True)
    input_sets, executor = read_inputs(context, None, baseline), context.executor(baseline)
    if executor.queue:
        result.source = "estimated"
        result.warnings.append(f"The builds are ranked by estimates, because {NO_TURNS}.")
    hashes = in_parallel(
        lambda program: baseline_hashes(Placement(executor, program), input_sets, context.folders.scratch),
        (*baseline.twins, baseline.shipped),
        executor.parallel_runs,
    )
    if space.axes:
        OptionSearch(context, space, baseline, input_sets, result).run(wanted)
    else:
        identity = key_of(executor.environment(), bytes_of(baseline), baseline.manifest, digest_of(input_sets), hashes)
        # Golden tensors belong to one run's results, so a sweep that keeps them runs every point itself.
        shelf = context.settings.cache.root / "unfinished-sweeps"
        with nullcontext(Journal()) if context.keep_golden else open_journal(shelf, identity) as journal:
            programs = _check_every_p(context, space, baseline, input_sets, journal, result)
            if result.source == "measured":
                _time(context, baseline, programs, input_sets, wanted, result)
    result.binary, result.setup = facts_of(baseline), setup_of(executor, input_sets)
    conclude(context, space, baseline, result)
    if best := result.best_point:
        result.best_binary = facts_of(backend.load(backend.build(space.recipe(best)), with_twins=True))
        result.htp_config = backend.config_of(space.recipe(best), [each.name for each in baseline.shipped.info.graphs])
        result.details += [
            f"htp_context.json for {best.label}:",
            *msgspec.json.format(msgspec.json.encode(result.htp_config)).decode().splitlines(),
        ]
    return result


def _check_every_p(
    context: Context, space: Space, baseline: Build, input_sets: Sequence[InputSet], journal: Journal, result: Sweep
) -> dict[int, Program]:
    """Fill in the points, and give the shipped programs by their points' places."""
    backend, programs = baseline.backend, {0: baseline.shipped}

    def examine(p: int) -> Finding:
        point = Point(p=p, status="not checked")
        try:
            build = backend.load(backend.build(space.recipe(point), workers=1), with_twins=True)
        except BuildError as error:
            return Finding(Point(p=p, status="does not build", note=str(error)))
        programs[1 + space.p.index(p)] = build.shipped
        if finding := journal.recall(p, build):
            finding.point.resumed = True
        else:
            # Towards the end cores fall idle, so the last points run their two pairs side by side.
            workers = None if len(space.p) - space.p.index(p) < cores() else 1
            finding = Finding(point, check_point(context, point, baseline, build, input_sets, workers))
            if point.status != "does not run":  # its cause may be a timeout or a fault that has since passed
                journal.keep(build, finding)
        note_build(finding.point, build, result)
        return finding

    findings = in_parallel(examine, space.p, cores())
    result.points = [note_build(Point(p=0, status="baseline"), baseline, result), *(each.point for each in findings)]
    take_comparisons([finding.comparison for finding in findings if finding.comparison], result)
    return programs


def _time(
    context: Context,
    baseline: Build,
    programs: Mapping[int, Program],
    input_sets: Sequence[InputSet],
    plan: Plan,
    result: Sweep,
) -> None:
    challengers = [place for place, point in enumerate(result.points) if place and point.is_ranked]
    eligible = [place for place in challengers if not result.points[place].over_limit]
    time_points(
        context, baseline, programs, input_sets, plan, result, lambda launch: race(launch, challengers, eligible)
    )
