"""The sweep: which build is best for this model, SoC and SDK?

A point is one build that is tried. Its place is its index in `Sweep.points`, where the baseline comes first. Each point
is compared with the baseline (`sweep_points.py`), the bit-accurate ones are raced (`latency/ranking.py`), and
`sweep_choice.py` names the winner. A journal keeps what was found of each, so that an interrupted sweep can resume.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import msgspec

from ...artifacts.declarations import Model, Recipe
from ...artifacts.inputs import InputSet, digest_of
from ...artifacts.programs import Program
from ...backends.protocol import Backend, Build
from ...errors import BuildError, UsageError, Verdict
from ...host.cache import key_of
from ...host.parallel import cores, in_parallel
from ...latency.plan import Plan, read_plan
from ...latency.ranking import BASELINE, Launcher, Race, race
from ...records.results import Point, Sweep
from ...runners.executor import NO_TURNS, Executor
from ..accuracy.pairs import Placement, baseline_hashes
from ..context import Context
from ..inputs import read_inputs
from ..provenance import facts_of, setup_of
from .arguments import positive
from .option_search import OptionSearch
from .sweep_choice import conclude
from .sweep_journal import Finding, Journal, open_journal, program_hashes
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
    points = space.points()
    recipes = [space.recipe(), *map(space.recipe, points)]
    if space.axes:  # a search of options first builds each point without twins
        recipes += [space.recipe(point, layers=False) for point in points]
    return recipes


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
    """Build a model at each point, check the builds against the baseline, rank them, and name the best.

    `options` are the values to try for `vtcm_mb`, `o` and `hvx_threads`.
    """
    space = Space.read(context, model, graph, p, options)
    wanted_plan = read_plan(plan)
    backend = context.backend(model)
    if not backend.compiles:
        raise UsageError(f"P points are a setting of the HTP compiler, and {model.name} runs on {backend.title}.")
    if wanted_plan.launches:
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
    input_sets = read_inputs(context, None, baseline)
    executor = context.executor(baseline)
    if executor.queue:
        result.source = "estimated"
        result.warnings.append(f"The builds are ranked by estimates, because {NO_TURNS}.")
    # The baseline runs first, since no point can be judged without it. Its hashes are cached for the comparisons.
    output_hashes = in_parallel(
        lambda program: baseline_hashes(Placement(executor, program), input_sets, context.folders.scratch),
        (*baseline.twins, baseline.shipped),
        executor.parallel_runs,
    )
    if space.axes:  # other options are searched beside P
        OptionSearch(context, space, baseline, input_sets, result).run(wanted_plan)
    else:
        with _journal(context, executor, baseline, input_sets, output_hashes) as journal:
            programs = _check_every_p(context, space, baseline, input_sets, journal, result)
            if result.source == "measured":
                _time(context, baseline, programs, input_sets, wanted_plan, result)
    result.binary, result.setup = facts_of(baseline), setup_of(executor, input_sets)
    conclude(context, space, baseline, result)
    _describe_best(backend, space, baseline, result)
    return result


def _journal(
    context: Context, executor: Executor, baseline: Build, input_sets: Sequence[InputSet], output_hashes: object
) -> AbstractContextManager[Journal]:
    """The journal of the sweep that has this device, baseline and inputs, and these outputs of the baseline."""
    identity = key_of(
        executor.environment(), program_hashes(baseline), baseline.manifest, digest_of(input_sets), output_hashes
    )
    if context.keep_golden:
        # Golden tensors belong to one run's results, so a sweep that keeps them runs every point itself.
        return nullcontext(Journal())
    return open_journal(context.settings.cache.root / "unfinished-sweeps", identity)


def _describe_best(backend: Backend, space: Space, baseline: Build, result: Sweep) -> None:
    """If there is a winner, add the facts of its binary and the HTP config that builds it."""
    best = result.best_point
    if best is None:
        return
    result.best_binary = facts_of(backend.load(backend.build(space.recipe(best)), with_twins=True))
    graph_names = [graph.name for graph in baseline.shipped.info.graphs]
    result.htp_config = backend.config_of(space.recipe(best), graph_names)
    config_text = msgspec.json.format(msgspec.json.encode(result.htp_config)).decode()
    result.details += [f"htp_context.json for {best.label}:", *config_text.splitlines()]


def _check_every_p(
    context: Context, space: Space, baseline: Build, input_sets: Sequence[InputSet], journal: Journal, result: Sweep
) -> dict[int, Program]:
    """Build and check every P point, fill in `result.points`, and return the shipped programs by their places there."""
    backend = baseline.backend
    programs = {BASELINE: baseline.shipped}

    def examine(p: int) -> Finding:
        """Build one point, and compare it with the baseline unless the journal already knows the outcome."""
        point = Point(p=p, status="not checked")
        try:
            build = backend.load(backend.build(space.recipe(point), workers=1), with_twins=True)
        except BuildError as error:
            return Finding(Point(p=p, status="does not build", note=str(error)))
        index = space.p.index(p)
        programs[1 + index] = build.shipped  # place 0 is the baseline's
        finding = journal.recall(p, build)
        if finding:
            finding.point.resumed = True
        else:
            # Towards the end cores fall idle, so the last points run their two pairs side by side.
            points_left = len(space.p) - index
            workers = None if points_left < cores() else 1
            finding = Finding(point, check_point(context, point, baseline, build, input_sets, workers))
            if point.status != "does not run":  # its cause may be a timeout or a fault that has since passed
                journal.keep(build, finding)
        note_build(finding.point, build, result)
        return finding

    findings = in_parallel(examine, space.p, cores())
    baseline_point = Point(p=0, status="baseline")
    note_build(baseline_point, baseline, result)
    result.points = [baseline_point, *(finding.point for finding in findings)]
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
    """Race the bit-accurate points. Those that are over a limit are timed too, but cannot win."""
    challengers = [place for place, point in enumerate(result.points) if place != BASELINE and point.is_ranked]
    eligible = [place for place in challengers if not result.points[place].over_limit]

    def contest(launch: Launcher) -> Race:
        return race(launch, challengers, eligible)

    time_points(context, baseline, programs, input_sets, plan, result, contest)
