"""Checking and timing the single points of a sweep."""

from collections.abc import Callable, Mapping, Sequence

import msgspec

from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...backends.protocol import Build
from ...latency.plan import Plan
from ...latency.ranking import BASELINE, CONFIRMING_ROUNDS, SCREENING_ROUNDS, Launcher, Race
from ...latency.steady import Series
from ...records.results import Comparison, Point, Sweep
from ...records.warmup_text import warmup_warnings
from ..accuracy.bit_accuracy import judge_pair
from ..blame import BuildCrashed
from ..context import Context
from ..hollow import distinct_hollow_reasons, distinct_warnings
from ..provenance import sizes_of_build
from .launches import MEDIAN_SAMPLES, TimedLaunches
from .sweep_journal import program_hashes


def note_build(point: Point, build: Build, result: Sweep) -> None:
    """Put a build's hash, estimate and sizes in its point, and mark the point if it is over a limit of the sweep."""
    point.estimate, point.sha256 = build.notes.estimate, build.shipped.sha256
    point.size_bytes = build.shipped.path.stat().st_size if build.shipped.path.exists() else None
    traffic = point.estimate.ddr_mb if point.estimate else None
    point.over_limit = bool(result.max_ddr_mb and traffic and traffic > result.max_ddr_mb)
    point.sizes = sizes_of_build(build)
    if result.max_memory_mb is not None:
        memory = point.sizes.memory_mb if point.sizes else None
        if memory is None or memory > result.max_memory_mb:
            point.over_limit = True


def check_point(
    context: Context, point: Point, baseline: Build, build: Build, input_sets: Sequence[InputSet], workers: int | None
) -> Comparison | None:
    """Give a point its status, and return its comparison if that passed.

    What is not this point's own fault, such as a baseline that disagrees with itself, ends the sweep.
    """
    shared_binaries = set(program_hashes(build)) & set(program_hashes(baseline))
    if shared_binaries:
        point.status = "same as baseline"
        if build.shipped.sha256 != baseline.shipped.sha256:
            point.note = "its twin has the bytes of the baseline's, so its layers cannot be checked"
        return None
    try:
        comparison = judge_pair(context, baseline, build, input_sets, workers=workers, only_p_differs=not point.options)
    except BuildCrashed as error:
        point.status, point.note = "does not run", str(error)
        return None
    if not comparison:  # a result is false unless it passed
        point.status, point.note = "differs", comparison.summary
        return None
    point.status, point.note = "bit-accurate", ""
    return comparison


def take_comparisons(passed: Sequence[Comparison], result: Sweep) -> None:
    """Give a sweep the first of its passed comparisons, and the warnings and hollow reasons of them all."""
    result.accuracy = passed[0] if passed else None
    for reason in distinct_hollow_reasons(passed):
        result.mark_hollow(reason)
    result.warnings += [warning for warning in distinct_warnings(passed) if warning not in result.hollow]


def time_points(
    context: Context,
    baseline: Build,
    programs: Mapping[int, Program],
    input_sets: Sequence[InputSet],
    plan: Plan,
    result: Sweep,
    contest: Callable[[Launcher], Race],
) -> None:
    """Let `contest` race the programs on the device, and put the times, gains and winner in the result.

    `programs` go by their points' places. Timings are never resumed: they only compare when taken in turns.
    """
    points = result.points
    launches: dict[int, list[Series]] = {place: [] for place in programs}
    plan = msgspec.structs.replace(plan, launches=SCREENING_ROUNDS + CONFIRMING_ROUNDS)
    timed = TimedLaunches(context, baseline, input_sets, timer="execute", plan=plan, baseline=lambda: baseline.shipped)
    timed.fit([baseline.shipped], samples=MEDIAN_SAMPLES)
    timed.cool()

    def launch(place: int) -> Series | None:
        if points[place].status == "does not run":
            return None
        try:
            series = timed.launch(programs[place])
        except BuildCrashed as error:
            if place == BASELINE:
                raise
            points[place].status, points[place].note = "does not run", str(error)
            return None
        launches[place].append(series)
        points[place].launch_medians_us.append(series.median_us)
        return series

    outcome = contest(launch)
    for place, median_us in outcome.screened.items():
        points[place].median_ms = median_us / 1e3
        points[place].gain = outcome.gains.get(place)
    for place in outcome.slow_starters:
        points[place].note = "it is faster only after a long warm-up, so it cannot win"
    for place in outcome.gains:
        result.warnings += warmup_warnings(launches[place], programs[place].label)
    result.winner = outcome.winner
