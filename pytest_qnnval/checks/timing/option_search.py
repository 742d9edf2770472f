"""A sweep of VTCM, O and HVX threads with P. There are too many builds to check, so only the best are."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...backends.protocol import Build
from ...errors import BuildError
from ...host.parallel import cores, in_parallel
from ...latency.plan import Plan
from ...latency.ranking import BASELINE, FINALISTS, LEAST_GAIN, Launcher, Race, halving_race
from ...records.results import Comparison, Point, Sweep
from ..context import Context
from .sweep_choice import SHORTLIST
from .sweep_points import check_point, note_build, take_comparisons, time_points
from .sweep_space import Space

_MOST_CHECKS = 12
"""How many of the fastest builds may be checked in search of bit-accurate ones."""
_MOST_LEAN_CHECKS = 3
"""The same for the builds with the least VTCM."""


class OptionSearch:
    """Fills in a sweep's points: builds them all, ranks them, and checks the best for bit accuracy.

    A point goes by its place in `result.points`. The lean build is the one with the least VTCM that is no slower than
    the baseline.
    """

    def __init__(
        self, context: Context, space: Space, baseline: Build, input_sets: Sequence[InputSet], result: Sweep
    ) -> None:
        self._context = context
        self._space = space
        self._baseline = baseline
        self._inputs = input_sets
        self._result = result
        self._points = result.points
        self._programs: dict[int, Program] = {BASELINE: baseline.shipped}
        self._passed: list[Comparison] = []

    def run(self, plan: Plan) -> None:
        """Do the whole search, and leave what it finds in the result."""
        self._build_all()
        entrants = [place for place in self._programs if place != BASELINE and not self._points[place].over_limit]
        if self._result.source == "measured":
            self._rank_by_measurement(entrants, plan)
        else:
            self._rank_by_estimate(entrants)
        take_comparisons(self._passed, self._result)

    def _build_all(self) -> None:
        """Add the points, and build each without twins. Of builds with the same bytes, only the first goes on."""
        baseline_point = self._baseline_point()
        others = [point for point in self._space.points() if point.label != baseline_point.label]
        note_build(baseline_point, self._baseline, self._result)
        self._points.extend([baseline_point, *others])

        builds = in_parallel(lambda point: self._build(point, with_twins=False, workers=1), others, cores())
        place_by_hash = {self._baseline.shipped.sha256: BASELINE}
        for place, build in enumerate(builds, 1):
            if build is None:
                continue
            point = self._points[place]
            note_build(point, build, self._result)
            first_place = place_by_hash.setdefault(build.shipped.sha256, place)
            if first_place == place:
                self._programs[place] = build.shipped
            elif first_place == BASELINE:
                point.status = "same as baseline"
            else:
                point.status = "duplicate"
                point.same_as = first_place

    def _baseline_point(self) -> Point:
        """The baseline's point, with its own value of each option that is searched."""
        graph = self._baseline.shipped.graph
        own_values = {"vtcm_mb": graph.vtcm_mb, "o": graph.o, "hvx_threads": self._space.model.hvx_threads}
        searched = {name: own_values[name] for name in self._space.axes}
        return Point(p=0, status="baseline", **searched)  # type: ignore[arg-type]

    def _build(self, point: Point, with_twins: bool, workers: int | None = None) -> Build | None:
        """Build a point. If it does not build, note that in the point and return None."""
        backend = self._baseline.backend
        try:
            binary = backend.build(self._space.recipe(point, layers=with_twins), workers)
            return backend.load(binary, with_twins)
        except BuildError as error:
            point.status, point.note = "does not build", str(error)
            return None

    def _rank_by_estimate(self, entrants: list[int]) -> None:
        """Check the builds with the fewest estimated cycles until a shortlist is full, and find the lean build."""
        cycles: dict[int, float] = {}
        for place in (BASELINE, *entrants):
            estimate = self._points[place].estimate
            if estimate and estimate.cycles:
                cycles[place] = float(estimate.cycles)

        # Many P points have the very same estimate, and five of those would waste the board's time.
        # Going backwards leaves the earliest point with each estimate.
        challengers = [place for place in cycles if place != BASELINE]
        place_by_estimate = {self._points[place].estimate: place for place in reversed(challengers)}
        fastest_first = sorted(place_by_estimate.values(), key=cycles.__getitem__)
        self._first_accurate(fastest_first[:_MOST_CHECKS], SHORTLIST)
        self._result.lean = self._find_lean(cycles)

    def _rank_by_measurement(self, entrants: list[int], plan: Plan) -> None:
        """Race the builds on the device. The fastest that are bit-accurate reach the final, with the lean build."""
        lean: int | None = None

        def pick(fastest_first: list[int], medians: dict[int, float]) -> tuple[list[int], list[int]]:
            nonlocal lean
            finalists = self._first_accurate(fastest_first[:_MOST_CHECKS], FINALISTS)
            lean = self._find_lean(medians)
            guests = [] if lean is None else [lean]
            return finalists, guests

        def contest(launch: Launcher) -> Race:
            return halving_race(launch, entrants, pick)

        time_points(self._context, self._baseline, self._programs, self._inputs, plan, self._result, contest)
        # The screening only made it seem no slower. The final's fresh launches have to bear that out.
        gain = None if lean is None else self._points[lean].gain
        if gain is not None and gain >= -LEAST_GAIN:
            self._result.lean = lean

    def _find_lean(self, costs: Mapping[int, float]) -> int | None:
        """The bit-accurate build, if any, with the least VTCM that seems no slower than the baseline."""
        if BASELINE not in costs:
            return None
        vtcm_mb = {place: self._points[place].vtcm_mb or 0 for place in costs}
        highest_cost = costs[BASELINE] * (1 + LEAST_GAIN)
        leaner = [place for place in costs if vtcm_mb[place] < vtcm_mb[BASELINE] and costs[place] <= highest_cost]
        leaner.sort(key=lambda place: (vtcm_mb[place], costs[place]))
        found = self._first_accurate(leaner[:_MOST_LEAN_CHECKS], 1)
        return found[0] if found else None

    def _first_accurate(self, places: Iterable[int], count: int) -> list[int]:
        """The first `count` points that are bit-accurate in every layer. No more are checked than that takes."""
        return list(islice(filter(self._is_accurate, places), count))

    def _is_accurate(self, place: int) -> bool:
        """Whether a point is bit-accurate. One that has not been checked is built with twins and checked now."""
        point = self._points[place]
        if point.status == "not checked":
            build = self._build(point, with_twins=True)
            if build is None:
                return False
            passed = check_point(self._context, point, self._baseline, build, self._inputs, workers=None)
            if passed is not None:
                self._passed.append(passed)
        return point.status == "bit-accurate"
