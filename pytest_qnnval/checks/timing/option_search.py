"""A sweep of VTCM, O and HVX threads with P. There are too many builds to check, so only the best are."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...backends.protocol import Build
from ...errors import BuildError
from ...host.parallel import cores, in_parallel
from ...latency.plan import Plan
from ...latency.ranking import FINALISTS, LEAST_GAIN, halving_race
from ...records.results import Comparison, Point, Sweep
from ..context import Context
from .sweep_choice import SHORTLIST
from .sweep_points import check_point, note_build, take_comparisons, time_points
from .sweep_space import Space

MOST_CHECKS, _MOST_LEAN_CHECKS = 12, 3


class OptionSearch:
    """Fills in a sweep's points. They go by their places, and the baseline's is 0."""

    def __init__(
        self, context: Context, space: Space, baseline: Build, input_sets: Sequence[InputSet], result: Sweep
    ) -> None:
        self._context, self._space, self._baseline, self._inputs = context, space, baseline, input_sets
        self._result, self._points = result, result.points
        self._programs: dict[int, Program] = {0: baseline.shipped}
        self._passed: list[Comparison] = []

    def run(self, plan: Plan) -> None:
        self._build_all()
        entrants = [place for place in self._programs if place and not self._points[place].over_limit]
        if self._result.source == "measured":
            self._measure(entrants, plan)
        else:
            estimates = {place: self._points[place].estimate for place in (0, *entrants)}
            cycles = {place: float(each.cycles) for place, each in estimates.items() if each and each.cycles}
            # Many P points have the very same estimate, and five of those would waste the board's time.
            unlike = {estimates[place]: place for place in sorted(filter(None, cycles), reverse=True)}.values()
            self._accurate(sorted(unlike, key=cycles.__getitem__)[:MOST_CHECKS], SHORTLIST)
            self._result.lean = next(iter(self._lean(cycles)), None)
        take_comparisons(self._passed, self._result)

    def _measure(self, entrants: list[int], plan: Plan) -> None:
        lean: list[int] = []

        def pick(ranked: list[int], medians: dict[int, float]) -> tuple[list[int], list[int]]:
            finalists = self._accurate(ranked[:MOST_CHECKS], FINALISTS)
            lean.extend(self._lean(medians))
            return finalists, lean

        arguments = (self._context, self._baseline, self._programs, self._inputs, plan, self._result)
        time_points(*arguments, lambda launch: halving_race(launch, entrants, pick))
        gains = {place: gain for place in lean if (gain := self._points[place].gain) is not None}
        self._result.lean = next((place for place, gain in gains.items() if gain >= -LEAST_GAIN), None)

    def _load(self, point: Point, with_twins: bool, workers: int | None = None) -> Build | None:
        backend = self._baseline.backend
        try:
            return backend.load(backend.build(self._space.recipe(point, with_twins), workers), with_twins)
        except BuildError as error:
            point.status, point.note = "does not build", str(error)
            return None

    def _build_all(self) -> None:
        """Without twins. Of builds with the same bytes, only the first goes on."""
        graph, own = self._baseline.shipped.graph, self._space.model
        defaults = {"vtcm_mb": graph.vtcm_mb, "o": graph.o, "hvx_threads": own.hvx_threads}
        first = Point(p=0, status="baseline", **{name: defaults[name] for name in self._space.axes})  # type: ignore[arg-type]
        others = [point for point in self._space.points() if point.label != first.label]
        self._points += [note_build(first, self._baseline, self._result), *others]
        firsts = {self._baseline.shipped.sha256: 0}
        builds = in_parallel(lambda point: self._load(point, False, workers=1), others, cores())
        for place, (point, build) in enumerate(zip(others, builds, strict=True), 1):
            if build is None:
                continue
            note_build(point, build, self._result)
            if (same := firsts.setdefault(build.shipped.sha256, place)) == place:
                self._programs[place] = build.shipped
            else:
                point.status, point.same_as = ("duplicate", same) if same else ("same as baseline", None)

    def _is_accurate(self, place: int) -> bool:
        point = self._points[place]
        if point.status == "not checked" and (build := self._load(point, True)):
            passed = check_point(self._context, point, self._baseline, build, self._inputs, None)
            self._passed += [passed] if passed else []
        return point.status == "bit-accurate"

    def _accurate(self, places: Iterable[int], count: int) -> list[int]:
        """The first few that are bit-accurate in every layer. No more are checked than that takes."""
        return list(islice(filter(self._is_accurate, places), count))

    def _lean(self, costs: Mapping[int, float]) -> list[int]:
        """The build, if any, with the least VTCM that seems no slower than the baseline."""
        vtcm = {place: self._points[place].vtcm_mb or 0 for place in costs}
        free = (
            each for each in costs if 0 in costs and vtcm[each] < vtcm[0] and costs[each] <= costs[0] * (1 + LEAST_GAIN)
        )
        return self._accurate(sorted(free, key=lambda place: (vtcm[place], costs[place]))[:_MOST_LEAN_CHECKS], 1)
